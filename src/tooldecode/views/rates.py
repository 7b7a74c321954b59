"""Rates as bars, each with its interval and its counts."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from tooldecode.analysis.scoring import percent, rate
from tooldecode.views.style import CONDITION_COLOURS, GREY, INK, LIGHT, label

MEASURES = {
    "accuracy": "Schema accuracy: valid, of attempted",
    "correct": "Correct, of all requests",
}
IN_WORDS = {  # for titles, which must make sense away from the notebook
    "free": "without a grammar",
    "function": "with only the name held",
    "parameter": "with the stock tag",
    "custom": "with our tag",
    "as-served": "as served",
}
_HEADING_GAP = 0.35  # of a row


def rate_table(
    summary: pd.DataFrame, group: str, measures: Sequence[str] = ("accuracy",)
) -> pd.DataFrame:
    """`summarise`'s rows in the shape that `plot_rates` and `plot_measures` draw."""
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


def plot_rates(data: pd.DataFrame, ax: Axes) -> list[Rectangle]:
    """A bar for each row of `k`, `n`, `rate`, `low` and `high`.

    A row is named by its `label`, or else by its `condition`, which also gives its colour.
    Optional columns: `group` (a heading), `measure` (the axis label), `cut_off` (replies that hit
    the token limit, drawn hatched) and `errors`.
    """
    ticks: dict[float, str] = {}
    headings, bars, y = [], [], 0.0
    group = None
    for row in data.to_dict("records"):
        if row.get("group", group) != group:
            group = row["group"]
            y += _HEADING_GAP if ticks else 0
            headings.append((y, group))
            y += 1
        ticks[y] = label(row.get("label") or row["condition"])
        bars.append(_bar(row, y, ax))
        y += 1
    for place, heading in headings:
        ax.text(0, place + 0.1, label(heading), va="center", weight="bold", in_layout=False)
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set(xlim=(0, 1.005), ylim=(max(y, 1) - 0.4, -0.6), xticks=[0, 0.5, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    if "measure" in data:
        hatched = "cut_off" in data and data["cut_off"].any()
        note = "\n(hatched: cut off by the token limit)" if hatched else ""
        ax.set_xlabel(label(data["measure"].iloc[0]) + note)
    return bars


def plot_measures(data: pd.DataFrame, axes: Axes | Sequence[Axes]) -> list[list[Rectangle]]:
    """`plot_rates` in a panel for each `measure`."""
    panels = [axes] if isinstance(axes, Axes) else axes
    measures = data.groupby("measure", sort=False)
    return [plot_rates(rows, ax) for (_, rows), ax in zip(measures, panels, strict=True)]


def _bar(row: dict, y: float, ax: Axes) -> Rectangle:
    colour = CONDITION_COLOURS.get(row.get("condition", ""), "#A0A0A0")
    share = row["rate"] if row["n"] else 0
    ax.axhline(y, color=LIGHT, linewidth=0.5, zorder=0)  # leads the eye to the counts
    (bar,) = ax.barh(y, share, height=0.72, color=colour)
    text = f"{row['k']}/{row['n']}"
    if row["n"]:
        text = f"{percent(share)}%  {text}"
        if row.get("cut_off"):
            cut = row["cut_off"] / row["n"]
            ax.barh(y, cut, 0.72, share, fill=False, hatch="/////", edgecolor=colour, linewidth=0)
        ax.hlines(y, row["low"], row["high"], color=INK, linewidth=bar.get_linewidth() * 1.3)
    if row.get("errors"):
        text += f", {row['errors']} errors"
    beside = {
        "xycoords": ("axes fraction", "data"),
        "xytext": (0.6, 0),
        "textcoords": "offset fontsize",
    }
    ax.annotate(text, (1, y), va="center", size="small", color=INK if row["n"] else GREY, **beside)  # type: ignore[arg-type]
    return bar
