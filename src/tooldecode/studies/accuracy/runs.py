"""The runs that notebook 03 draws, and what to call them."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tooldecode.base.escape import code
from tooldecode.base.paths import packaged, workspace
from tooldecode.display.comparison import named_runs
from tooldecode.runs.provenance import (
    STAND_IN,
    engine_name,
    listed,
    model_name,
    origin,
)
from tooldecode.runs.store import Run, load_run
from tooldecode.runs.workloads import BFCL_PREFIX


def h100_runs() -> dict[str, Run]:
    """The recordings, with BFCL's stock tag from the server's flag and not from `strict`."""
    folder, runs = packaged("data/recorded/h100"), {}
    for temperature in (1, 0):
        run = load_run(folder / f"bfcl-t{temperature}")
        flagged = load_run(folder / f"parameter-t{temperature}-a").completions
        stock = {each.case_id: replace(each, condition="parameter") for each in flagged}
        replies = [stock[c.case_id] if c.condition == "parameter" else c for c in run.completions]
        runs[run_name(BFCL_PREFIX, temperature)] = replace(run, completions=replies)
    return runs | {run_name("Real agent tools", t): load_run(folder / f"mcp-t{t}") for t in (1, 0)}


def run_name(source: str, temperature: float | None) -> str:
    workload = "BFCL" if source.startswith(BFCL_PREFIX) else Path(source).name
    workload = "Agent workload" if source == "agent" else workload
    if temperature is None:
        return f"{workload}, each request's temperature"
    return f"{workload}, " + (f"temperature {temperature:g}" if temperature else "greedy")


def by_model(runs: Iterable[Run | str | Path]) -> dict[str, Run]:
    """Each run under a heading that says what it is and where it came from."""
    headed: dict[str, Run] = {}
    for run in named_runs(runs).values():
        model = model_name(run) + " as a stand-in" * bool(run.settings.get("stand_in"))
        heading = f"{model}, {engine_name(run)} ({origin(run).lower()})"
        headed[f"{heading} {len(headed) + 1}" if heading in headed else heading] = run
    return headed


def who_answered(runs: Iterable[Run]) -> str:
    return listed(code(model_name(r)) + STAND_IN * bool(r.settings.get("stand_in")) for r in runs)


def folder_of(run: Run) -> str:
    return os.path.relpath(run.path, workspace())
