"""From timings of masks and requests to the tables behind notebook 04."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from tooldecode.scoring.stats import ALPHA

MEASURES = ("first token, new tools", "first token, known tools", "each later token")


def spread(steps: pd.DataFrame, *by: str) -> pd.DataFrame:
    """The mean, median, 99th percentile and worst time to fill a mask, in microseconds."""
    times = steps.groupby(["format", *by, "grammar"], sort=False, observed=True)["fill_us"]
    table = times.agg(tokens="size", mean_us="mean", median_us="median", worst_us="max")
    table.insert(3, "p99_us", times.quantile(0.99))
    return table.reset_index()


def largest_batches(steps: pd.DataFrame, speeds: Sequence[int], share: float) -> pd.DataFrame:
    """How many sequences one thread can mask within `share` of a decoding step.

    `speeds` are tokens a second for each sequence. A sequence costs one fill and one accept a
    step, and in a batch the sequences are at different points, so the mean is what counts.
    """
    cost = steps.assign(token_us=steps["fill_us"] + steps["accept_us"])
    means = cost.groupby(["format", "schema", "grammar"], sort=False)["token_us"].mean()
    table = means.reset_index().merge(pd.DataFrame({"speed": speeds}), how="cross")
    return table.assign(batch=(share * 1e6 / table["speed"] // table["token_us"]).astype(int))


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
