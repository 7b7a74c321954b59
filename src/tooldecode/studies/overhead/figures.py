"""The figures of notebook 04. Each function draws one panel and returns what it drew."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D

from tooldecode.display.parts import name_rows
from tooldecode.display.style import CONDITION_COLOURS, CONDITION_MARKERS, GREY, INK, LIGHT, label

# The stock tag is the `parameter` condition, and keeps its colour.
_COLOURS = CONDITION_COLOURS | {"stock": CONDITION_COLOURS["parameter"], "llguidance": GREY}
_MARKERS = CONDITION_MARKERS | {"stock": CONDITION_MARKERS["parameter"], "llguidance": "o"}
_FILL = "Time to fill one mask (µs)"


def plot_one_call(steps: pd.DataFrame, ax: Axes) -> list[Line2D]:
    """Mask time along one reply, with the tokens under the axis and argument values shaded."""
    lines = [
        ax.plot(own["position"], own["fill_us"], label=grammar, **_look(str(grammar)))[0]
        for grammar, own in steps.groupby("grammar", sort=False)
    ]
    tokens = steps.drop_duplicates("position")
    for position in tokens.loc[tokens["phase"] == "values", "position"]:
        ax.axvspan(position - 0.5, position + 0.5, color=LIGHT, alpha=0.6, linewidth=0)
    shown = tokens.iloc[:: math.ceil(len(tokens) / 48)]
    names = [label(_short(token)) for token in shown["token"]]
    ax.set_xticks(shown["position"], names, rotation=90, fontsize="x-small")
    ax.set(yscale="log", ylabel=_FILL, xlabel="The token that the mask is for")
    ax.margins(x=0.02)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return lines


def _short(token: str) -> str:
    token = token.strip(" ").replace("\n", "\\n")
    return token if len(token) <= 13 else f"{token[:2]}…{token[-10:]}"


def plot_spread(data: pd.DataFrame, ax: Axes, by: str) -> list[Line2D]:
    """A mark at the median, a bar out to the 99th percentile, and a tick at the worst."""
    rows, grammars = list(data[by].unique()), list(data["grammar"].unique())
    marks = []
    for number, grammar in enumerate(grammars):
        own, look = data[data["grammar"] == grammar], _look(grammar)
        y = [rows.index(row) + (number - (len(grammars) - 1) / 2) * 0.26 for row in own[by]]
        ax.hlines(y, own["median_us"], own["p99_us"], color=look["color"])
        ax.plot(own["worst_us"], y, "|", color=look["color"])
        marks += ax.plot(own["median_us"], y, linestyle="", label=grammar, **look)
    for stripe in range(1, len(rows), 2):
        ax.axhspan(stripe - 0.5, stripe + 0.5, color=LIGHT, alpha=0.35, linewidth=0)
    ax.set_yticks(range(len(rows)), [label(row) for row in rows])
    ax.set(xscale="log", xlabel=_FILL, ylim=(len(rows) - 0.5, -1.2))
    ax.grid(axis="x")
    ax.legend(ncols=3, loc="upper left", borderaxespad=0, columnspacing=0.3, handletextpad=0)
    return marks


def plot_scaling(
    data: pd.DataFrame, ax: Axes, x: str, y: dict[str, str], xlabel: str, ylabel: str
) -> list[Line2D]:
    """A line for each grammar and each column in `y`, which maps columns to a word for labels."""
    lines = []
    for (column, word), dashes in zip(y.items(), ("-", ":"), strict=False):
        for grammar, own in data.dropna(subset=column).groupby("grammar", sort=False):
            name = f"{grammar} {word}".strip()
            lines += ax.plot(own[x], own[column], ls=dashes, label=name, **_look(str(grammar)))
    ax.set(xscale="log", yscale="log", xlabel=xlabel, ylabel=ylabel)
    ax.set_xticks(sorted(data[x].unique()))
    ax.grid(axis="y")
    _label_line_ends(ax, lines)
    return lines


def _label_line_ends(ax: Axes, lines: list[Line2D]) -> None:
    """Names to the right of a logarithmic plot, pushed apart where they would collide."""
    low, high = ax.get_ylim()
    ends = {line: np.asarray(line.get_ydata())[-1] for line in lines}
    height = 1.1
    for line in sorted(ends, key=ends.__getitem__, reverse=True):
        height = min(math.log(ends[line] / low) / math.log(high / low), height - 0.075)
        name = label(line.get_label())
        style: dict[str, Any] = {"color": line.get_color(), "fontsize": "small", "va": "center"}
        ax.text(1.01, height, name, transform=ax.transAxes, **style)


def plot_added_latency(data: pd.DataFrame, ax: Axes) -> list[Artist]:
    """Milliseconds added to `free`, with intervals, for each engine and condition."""
    drawn: list[Artist] = []
    rows = data.to_dict("records")
    for y, row in enumerate(rows):
        look = _look(row["condition"])
        ax.hlines(y, row["low"], row["high"], color=look["color"])
        drawn += ax.plot(row["added_ms"], y, **look)
    names = ["{engine}, {condition}".format_map(row) for row in rows]
    notes = [
        "{added_ms:+,.1f} on {free_ms:,.0f} ms, n = {requests}".format_map(row) for row in rows
    ]
    name_rows(ax, range(len(rows)), names, notes)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel("Time added to free decoding (ms)")
    return drawn


def plot_largest_batches(data: pd.DataFrame, ax: Axes) -> Artist:
    """A grid of schema and grammar against decoding speed."""
    rows = data.assign(row=data["schema"] + ", " + data["grammar"])
    grid = rows.pivot(index="row", columns="speed", values="batch").loc[rows["row"].unique()]
    cells = ax.pcolormesh(
        grid.clip(lower=0.5), cmap="YlOrBr_r", norm=LogNorm(0.25, 256), edgecolors="white"
    )
    for y, batches in enumerate(grid.to_numpy()):
        for x, batch in enumerate(batches):
            colour = "white" if batch < 4 else INK
            ax.text(x + 0.5, y + 0.5, f"{batch:,}", ha="center", va="center", color=colour)
    ax.set_xticks([x + 0.5 for x in range(grid.shape[1])], grid.columns)
    ax.set_yticks([y + 0.5 for y in range(len(grid))], [label(row) for row in grid.index])
    ax.set(xlabel="Tokens a second for each sequence", ylim=(len(grid), 0))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return cells


def _look(name: str) -> dict[str, Any]:
    return {"color": _COLOURS.get(name, INK), "marker": _MARKERS.get(name, "x")}
