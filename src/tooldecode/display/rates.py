"""Rates as bars, each with its interval and its counts."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from tooldecode.display.parts import BAR_HEIGHT, bars, percent_axis
from tooldecode.display.style import CONDITION_COLOURS, CONDITION_NAMES, label
from tooldecode.scoring.scores import percent, rate

MEASURES = {
    "accuracy": "Schema accuracy: valid, of attempted",
    "correct": "Correct, of all requests",
}
IN_WORDS = {  # for titles, which must make sense away from the notebook
    "free": "without a grammar",
    "function": "with only the names held",
    "parameter": "with the stock tag",
    "custom": "with our tag",
    "as-served": "as served",
}
_HEADING_GAP = 0.35  # of a row


def rate_table(
    summary: pd.DataFrame, group: str, measures: Sequence[str] = ("accuracy",)
) -> pd.DataFrame:
    """`summarise`'s rows in the shape that `plot_rates` draws."""
    counted = {"accuracy": ("valid", "attempted"), "correct": ("correct", "with_answer")}
    rows = []
    for measure in measures:
        k, n = counted[measure]
        for row in summary.to_dict("records"):
            names = {
                "measure": MEASURES[measure],
                "group": row[group],
                "condition": row["condition"],
            }
            cut_off = row["truncated"] if measure == "accuracy" else 0
            rows.append(
                names | rate(row[k], row[n]) | {"cut_off": cut_off, "errors": row["errors"]}
            )
    return pd.DataFrame(rows)


def plot_rates(data: pd.DataFrame, ax: Axes) -> BarContainer:
    """A bar for each row of `k`, `n`, `rate`, `low` and `high`.

    A row is named by its `label`, or else by its `condition`, which also gives its colour.
    Optional columns: `group` (a heading), `measure` (the axis label), `cut_off` (replies that hit
    the token limit, drawn hatched) and `errors`.
    """
    rows = data.to_dict("records")
    places: list[float] = []
    group = None
    for row in rows:
        y = places[-1] + 1 if places else 0
        if row.get("group", group) != group:
            group = row["group"]
            y += _HEADING_GAP if places else 0
            ax.text(0, y + 0.1, label(group), va="center", weight="bold", in_layout=False)
            y += 1
        places.append(y)
    names = [
        row.get("label") or CONDITION_NAMES.get(row["condition"], row["condition"]) for row in rows
    ]
    colours = [CONDITION_COLOURS.get(row.get("condition", ""), "#A0A0A0") for row in rows]
    drawn = bars(ax, data, "rate", names, colours, map(_counts, rows), places)
    note = ""
    for row, y, colour in zip(rows, places, colours, strict=True):
        if row.get("cut_off"):
            cut, note = row["cut_off"] / row["n"], "\n(hatched: cut off by the token limit)"
            ax.barh(y, cut, BAR_HEIGHT, row["rate"], fill=False, hatch="/////", ec=colour, lw=0)
    percent_axis(ax)
    if "measure" in data:
        ax.set_xlabel(label(data["measure"].iloc[0]) + note)
    return drawn


def height(table: pd.DataFrame) -> float:
    """For `lab.figure`: room for the rows and headings of `plot_rates`."""
    return 0.1 + 0.032 * (len(table) + (1 + _HEADING_GAP) * table["group"].nunique())


def _counts(row: dict) -> str:
    share = f"{percent(row['rate'])}%  " if row["n"] else ""
    errors = f", errors: {row['errors']}" if row.get("errors") else ""
    return f"{share}{row['k']}/{row['n']}{errors}"
