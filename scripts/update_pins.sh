#!/usr/bin/env bash
# Regenerate pins/ from pyproject.toml. Needs uv. Pass --upgrade to move to the newest releases.
set -euo pipefail
cd "$(dirname "$0")/.."

compile() {
  uv pip compile pyproject.toml --extra test --universal --python-version 3.11 --quiet \
    --no-annotate --custom-compile-command scripts/update_pins.sh "$@"
}

# The torch release that the CPU results were measured with. On a GPU, vLLM chooses.
compile --output-file pins/cpu.txt --constraints <(echo "torch==2.13.0") "$@"
compile --output-file pins/gpu.txt --extra gpu "$@"
