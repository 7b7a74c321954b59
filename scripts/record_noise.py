"""Record the noise model on the real vocabularies: data/recorded/noise.json.

    python scripts/record_noise.py WALLE.jsonl

WALLE.jsonl has a line {"id", "schema"} for each test schema of MoonshotAI/walle. Only counts are
stored. Calls that are invalid under our tag with no warning are printed.
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial

import pandas as pd

from tooldecode.base import paths
from tooldecode.base.files import read_records
from tooldecode.base.machine import hardware, versions
from tooldecode.base.types import Json, Tool
from tooldecode.formats import FORMATS, wire_format
from tooldecode.grammar.vocab import load_vocabulary
from tooldecode.runs.workloads import load_workload
from tooldecode.studies.limits.noise import RECORDED, count_outcomes, noise_trials

BFCL = "bfcl:simple_python,multiple,parallel,live_simple,live_multiple"
BFCL_TOOLS, ATTEMPTS = 100, 18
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


def share(tools: list[Tool], format: str) -> list[Tool]:
    """Each tool meets one format with JSON arguments and one with elements."""
    has_elements = {name: bool(wire_format(name).outline.elements) for name in FORMATS}
    family = [name for name in FORMATS if has_elements[name] == has_elements[format]]
    return tools[family.index(format) :: len(family)]


def try_format(sources: dict[str, list[Tool]], format: str) -> pd.DataFrame:
    vocabulary = load_vocabulary(wire_format(format).vocabulary or "kimi")
    return pd.concat(
        noise_trials(format, share(tools, format), vocabulary, ATTEMPTS).assign(source=source)
        for source, tools in sources.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("walle")
    walle = [row for _, row in read_records(parser.parse_args().walle)]
    sources = {
        "walle": [
            walle_tool(row["id"], row["schema"]) for row in walle if row["id"] not in UNFINISHABLE
        ],
        "BFCL": [case.tools[0] for case in load_workload(BFCL, BFCL_TOOLS)],
    }
    with ProcessPoolExecutor(min(len(FORMATS), os.cpu_count() or 1)) as pool:
        trials = pd.concat(pool.map(partial(try_format, sources), FORMATS))
    surprises = trials.query("tag == 'ours' and outcome == 'invalid'")
    for row in surprises.drop_duplicates(["format", "tool", "cause"]).itertuples():
        print(row.format, row.tool, row.cause, repr(row.text))

    facts = [
        "Recorded: noise on the Kimi K2.6 and DeepSeek V4 vocabularies, no model",
        f"{len(sources['walle'])} schemas of MoonshotAI/walle and {BFCL_TOOLS} BFCL tools",
        *(f"{name} {number}" for name, number in versions("xgrammar", "jsonschema").items()),
        hardware(),
        f"{datetime.now(UTC):%Y-%m-%d}",
    ]
    counts = count_outcomes(trials, ["source", "format"]).to_dict("records")
    rows = ",\n".join(map(json.dumps, counts))
    text = f'{{"provenance": {json.dumps(" · ".join(facts))}, "counts": [\n{rows}\n]}}\n'
    paths.packaged(RECORDED).write_text(text, encoding="utf-8")
    print(pd.crosstab(trials.outcome, trials.tag))


if __name__ == "__main__":
    main()
