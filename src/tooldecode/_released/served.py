"""Tables of the experiments on vLLM: live on a vLLM profile, and otherwise as recorded."""

import json
from pathlib import Path

import pandas as pd

from tooldecode.base.types import Json
from tooldecode.runs.profiles import Profile
from tooldecode.runs.provenance import engine_facts, footer, run_provenance, target_facts
from tooldecode.runs.served import live_folder, recorded
from tooldecode.runs.store import Run, load_run
from tooldecode.scoring.scores import counts, score
from tooldecode.studies.overhead import served_latency as latency
from tooldecode.studies.speculation import served as speculation


def served_speculation(profile: Profile) -> tuple[pd.DataFrame, str]:
    """A row for each method and condition, and where they came from.

    vLLM counts a draft token only if the grammar let it reach verification, which flatters
    `of_verified`. `of_output` and `tokens_per_pass` have no such bias.
    """
    folder, methods = recorded("speculation"), ["ngram", "draft_model"]
    if live := profile.engine == "vllm":
        folder = live_folder(profile, "speculation")
        methods = list(speculation.speculation_methods(profile))
        for method in methods:
            speculation.measure_speculation(profile, method, folder)
    runs = {
        (method, condition): load_run(folder / method / condition)
        for method in methods
        for condition in speculation.CONDITIONS
    }
    rows = [
        {"method": method, "condition": condition} | _speculation_row(run)
        for (method, condition), run in runs.items()
    ]
    return pd.DataFrame(rows), run_provenance(list(runs.values()), _how(live, "speculation"))


def served_latency(profile: Profile) -> tuple[pd.DataFrame, str]:
    """A row for each request, condition and round, and where they came from."""
    if live := profile.engine == "vllm":
        latency.measure_latency(profile, live_folder(profile, "latency"))
    return read_latency(live_folder(profile, "latency") if live else recorded("latency"), live)


def read_latency(folder: Path, live: bool = False) -> tuple[pd.DataFrame, str]:
    """`cold` rows compiled their grammar, and time the first token only."""
    stored = json.loads((folder / latency.TIMINGS).read_text())
    table = pd.DataFrame(stored["rows"])
    table["cold"] = table["round"] == 0
    table["same_text"] = table["same_text"].eq(True)
    later_tokens = (table["tokens"] - 1).where(table["tokens"] > 1)
    table["token_ms"] = (table["total_ms"] - table["first_token_ms"]) / later_tokens
    server = f"vLLM {stored['vllm']}", stored["hardware"], stored["date"]
    return table, footer(_how(live, "latency"), target_facts(stored), *server)


def served_noise() -> tuple[pd.DataFrame, str]:
    """The recorded noise: a row for each format and tag, and where they came from."""
    runs = [load_run(folder) for folder in sorted(recorded("noise").glob("*/*/"), reverse=True)]
    rows = []
    for run in runs:
        scores = score(run)
        ended = scores["completion_tokens"] < run.settings["sampling"]["max_tokens"]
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


def _speculation_row(run: Run) -> Json:
    moved = json.loads((run.path / speculation.COUNTERS).read_text())
    scores = score(run)
    totals = counts(scores)
    drafts, verified, accepted = (
        moved.get(f"{name}_total", 0) for name in ("drafts", "draft_tokens", "accepted_tokens")
    )
    output = int(scores["completion_tokens"].sum())
    prefix = "accepted_tokens_per_pos_total"
    positions = sorted(int(name.removeprefix(prefix)) for name in moved if name.startswith(prefix))
    return (
        {name: totals[name] for name in ("requests", "errors", "attempted", "valid")}
        | {"truncated": totals["failures"].get("truncated", 0)}
        | {"drafts": drafts, "verified": verified, "accepted": accepted, "output_tokens": output}
        | {
            "of_verified": _share(accepted, verified),
            "of_output": _share(accepted, output),
            # Each pass yields one token of the model's own, besides the drafts that it accepts.
            "tokens_per_pass": _share(output, output - accepted),
        }
        | {f"accepted_at_{n + 1}": moved[f"{prefix}{n}"] for n in positions}
    )


def _share(part: int, whole: int) -> float:
    return part / whole if whole > 0 else float("nan")


def _how(live: bool, experiment: str) -> str:
    return "Measured live" if live else f"Recorded by scripts/record_vllm.py {experiment}"
