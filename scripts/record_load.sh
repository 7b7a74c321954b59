#!/bin/sh
# Remake data/recorded/load.json: `bench load`, with the tag of release 0.1.0 as a fifth condition.
set -eu
cd "$(dirname "$0")/.."
old=$(mktemp -d)
trap 'rm -r "$old"' EXIT
git archive dd029a9 src | tar -x -C "$old"
python -c 'import json; from tooldecode.studies.overhead import load_plan
print(json.dumps(load_plan().tools))' |
    PYTHONPATH="$old/src" python -c 'import json, sys; from tooldecode import structural_tag
print(structural_tag("hermes", json.load(sys.stdin)).model_dump_json())' >"$old/tag of 0.1.0.json"
tooldecode bench load --tag "$old/tag of 0.1.0.json" --rounds 5 --json "$@" >"$old/load.json"
mv "$old/load.json" data/recorded/load.json
