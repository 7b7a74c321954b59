"""Tables of the experiments on vLLM: live on a vLLM profile, and otherwise as recorded."""

import pandas as pd

from tooldecode.runs.provenance import engine_facts, footer
from tooldecode.runs.served import recorded
from tooldecode.runs.store import load_run
from tooldecode.scoring.scores import score


def served_noise() -> tuple[pd.DataFrame, str]:
    """The recorded noise: a row for each format and tag, and where they came from."""
    runs = [load_run(folder) for folder in sorted(recorded("noise").glob("*/*/"), reverse=True)]
    rows = []
    for run in runs:
        scores = score(run)
        ended = scores["completion_tokens"] < run.settings["sampling"]["max_tokens"]
        # A tag answers for the schema, and noise in a string may look like anyone's markup.
        scores["valid"] |= (scores["failure"] == "leaked_marker") & scores["k2vv_valid"]
        finished = scores["attempted"] & ended.fillna(False)
        flags = {
            "errors": scores["error"],
            "attempted": scores["attempted"],
            "finished": finished,
            "valid": finished & scores["valid"],
            "invalid_reported_as_calls": scores["finish_tool_calls"] & ~scores["valid"],
        }
        tag = "ours" if run.conditions == ["custom"] else "stock"
        rows.append(
            {"format": run.settings["format"], "tag": tag, "requests": len(scores)}
            | {name: int(flag.sum()) for name, flag in flags.items()}
        )
    model = "one layer of random weights on the real vocabularies"
    return pd.DataFrame(rows), footer(_how(False, "noise"), model, engine_facts(runs))


def _how(live: bool, experiment: str) -> str:
    return "Measured live" if live else f"Recorded by scripts/record_vllm.py {experiment}"
