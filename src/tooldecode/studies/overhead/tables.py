"""From timings to the tables behind notebook 04."""

from collections.abc import Sequence

import pandas as pd

from tooldecode.base.paths import packaged
from tooldecode.runs.provenance import run_provenance
from tooldecode.runs.store import load_run


def spread(steps: pd.DataFrame, *by: str) -> pd.DataFrame:
    """The mean, median, 99th percentile and worst time to fill a mask, in microseconds."""
    times = steps.groupby(["format", *by, "grammar"], sort=False, observed=True)["fill_us"]
    table = times.agg(tokens="size", mean_us="mean", median_us="median", worst_us="max")
    table.insert(3, "p99_us", times.quantile(0.99))
    return table.reset_index()


def mean_steps(batches: pd.DataFrame) -> pd.DataFrame:
    """From `time_batches`: the mean times of a step, for each format, tag and batch size."""
    means = batches.groupby(["format", "grammar", "batch"], sort=False).mean(numeric_only=True)
    return means.reset_index().rename(columns={"grammar": "condition"})


def batches_within(steps: pd.DataFrame, speeds: Sequence[float], share: float) -> pd.DataFrame:
    """From `mean_steps`: the largest batch measured that fills within `share` of a step.

    Every smaller one must too, so that no measurement contradicts the limit.
    """
    rows = []
    for key, own in steps.groupby(["format", "schema", "condition"], sort=False):
        slowest = own.set_index("batch")["fill_ms"].sort_index().cummax()
        for speed in speeds:
            rows.append(
                (*key, speed, max(slowest[slowest <= 1e3 * share / speed].index, default=0))
            )
    return pd.DataFrame(rows, columns=["format", "schema", "condition", "speed", "batch"])


def h100_load() -> tuple[pd.DataFrame, str]:
    """The recorded load test's output tokens a second, also as a share of free, and its footer."""
    cells = pd.read_json(packaged("data/recorded/h100/load.jsonl.gz"), lines=True)
    keys = ["plan", "workload", "c", "stream"]
    speeds = cells.pivot_table("tok_s", keys, "condition")[["free", "stock", "ours"]]
    table = speeds.reset_index().melt(keys, value_name="tokens_per_second")
    table["of_free"] = table["tokens_per_second"] / table.groupby(keys)[
        "tokens_per_second"
    ].transform("first")
    run = load_run(packaged("data/recorded/h100/bfcl-t0"))
    return table.rename(columns={"c": "concurrency"}), run_provenance([run], "Recorded")
