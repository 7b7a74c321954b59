"""Record the noise model on the real vocabularies: data/recorded/noise.json.

    python scripts/record_noise.py WALLE.jsonl [--profile cpu-vllm]

WALLE.jsonl has a line {"id", "schema"} for each test schema of MoonshotAI/walle. The profile's
vLLM lends its parsers. Only counts are stored. Calls that break our tag's promise are printed.
"""

import argparse
import json
from datetime import UTC, datetime

import pandas as pd

from tooldecode.base import paths
from tooldecode.base.files import read_records
from tooldecode.base.machine import hardware, versions
from tooldecode.base.types import Json, Tool
from tooldecode.engines.parsers import VllmParsers
from tooldecode.formats import FORMATS, wire_format
from tooldecode.grammar.vocab import load_vocabulary
from tooldecode.runs.profiles import load_profile
from tooldecode.runs.workloads import load_workload
from tooldecode.studies.limits import github_tools
from tooldecode.studies.limits.noise import RECORDED, count_outcomes, noise_trials
from tooldecode.studies.limits.round_trip import ARRIVALS, ROUTES

BFCL = "bfcl:simple_python,multiple,parallel,live_simple,live_multiple"
BFCL_TOOLS = 60
SHARES = 4  # a format meets every fourth tool
ATTEMPTS = dict.fromkeys(FORMATS, 10) | dict.fromkeys(["qwen_xml", "glm", "harmony"], 24)
UNFINISHABLE = {"TestRangeConstraints:3"}  # a string of at least 999,999,999,999 characters


def walle_tool(name: str, schema: Json) -> Tool:
    """Wrapped as Moonshot's verifier sends it: one required `value`, `$defs` at the root."""
    value = json.loads(json.dumps(schema).replace('"$ref": "#"', '"$ref": "#/$defs/whole"'))
    definitions = value.pop("$defs", {})
    value.pop("$id", None)  # it would make each `$ref` look for the definitions where they were
    if "#/$defs/whole" in json.dumps([value, definitions]):
        definitions["whole"] = value
    parameters = {"type": "object", "properties": {"value": value}, "required": ["value"]}
    if definitions:
        parameters["$defs"] = definitions
    function = {"name": name.replace(":", "_"), "parameters": parameters}
    return {"type": "function", "function": function}


def read_sources(walle_file: str) -> dict[str, list[Tool]]:
    walle = [row for _, row in read_records(walle_file) if row["id"] not in UNFINISHABLE]
    return {
        "walle": [walle_tool(row["id"], row["schema"]) for row in walle],
        "BFCL": [case.tools[0] for case in load_workload(BFCL, BFCL_TOOLS)],
        "GitHub": github_tools(),
    }


def try_format(sources: dict[str, list[Tool]], format: str, parsers: VllmParsers) -> pd.DataFrame:
    vocabulary = load_vocabulary(wire_format(format).vocabulary or "deepseek")
    share = slice(FORMATS.index(format) % SHARES, None, SHARES)
    trials = pd.concat(
        noise_trials(format, tools[share], vocabulary, ATTEMPTS[format], parsers=parsers).assign(
            source=source, vocabulary=vocabulary.name
        )
        for source, tools in sources.items()
    )
    broken = (trials.outcome == "invalid") | (trials[[*ROUTES]] == ARRIVALS[-1]).any(axis=1)
    for row in trials[broken & (trials.tag == "ours")].drop_duplicates(["tool", "cause"]).values:
        print(list(row), flush=True)
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("walle")
    parser.add_argument("--profile", default="cpu-vllm")
    args = parser.parse_args()
    sources = read_sources(args.walle)
    with VllmParsers(load_profile(args.profile).vllm) as parsers:
        trials = pd.concat(try_format(sources, format, parsers) for format in FORMATS)

    facts = [
        "Recorded: noise, no model",
        "tools: " + ", ".join(f"{len(tools)} of {source}" for source, tools in sources.items()),
        f"parsers of vLLM {parsers.version}",
        *(f"{name} {number}" for name, number in versions("xgrammar", "jsonschema").items()),
        hardware(),
        f"{datetime.now(UTC):%Y-%m-%d}",
    ]
    counts = count_outcomes(trials, ["source", "format", "vocabulary"]).to_dict("records")
    rows = ",\n".join(map(json.dumps, counts))
    text = f'{{"provenance": {json.dumps(" · ".join(facts))}, "counts": [\n{rows}\n]}}\n'
    paths.packaged(RECORDED).write_text(text, encoding="utf-8")
    print(pd.crosstab(trials.outcome, trials.tag))


if __name__ == "__main__":
    main()
