"""From timings of masks and requests to the tables behind notebook 04."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from tooldecode.base.paths import packaged
from tooldecode.runs.provenance import run_provenance
from tooldecode.runs.store import load_run
from tooldecode.scoring.stats import ALPHA

MEASURES = ("first token, new tools", "first token, known tools", "each later token")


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


def added_latency(rows: pd.DataFrame) -> pd.DataFrame:
    """What each condition adds to `free`, in milliseconds, with a 95% Student's t interval.

    Rounds are paired with `free` and averaged for each request; the requests are the sample.
    Later tokens are compared only where both wrote the same text.
    """
    cold = rows["cold"].astype(bool)
    selections = (
        (rows[cold], "first_token_ms"),
        (rows[~cold], "first_token_ms"),
        (rows[rows["same_text"]], "token_ms"),
    )
    table = []
    for measure, (selected, column) in zip(MEASURES, selections, strict=True):
        times = selected.pivot(index=["case_id", "round"], columns="condition", values=column)
        for condition in times.columns.drop("free", errors="ignore")[::-1]:
            pairs = times[["free", condition]].dropna().groupby("case_id").mean()
            added = pairs[condition] - pairs["free"]
            error = added.std() / max(len(added), 1) ** 0.5
            reach = special.stdtrit(len(added) - 1, 1 - ALPHA / 2) * error
            table.append(
                {"measure": measure, "condition": condition, "requests": len(added)}
                | {"free_ms": pairs["free"].mean(), "added_ms": added.mean()}
                | {"low": added.mean() - reach, "high": added.mean() + reach}
            )
    return pd.DataFrame(table)
