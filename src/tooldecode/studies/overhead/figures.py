"""Mask times along one reply, and their spread. Each function returns what it drew."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tooldecode.display.style import CONDITION_NAMES, LIGHT, label, look

_FILL = "Time to fill one mask (µs)"


def plot_one_call(steps: pd.DataFrame, ax: Axes) -> list[Line2D]:
    """Mask time along one reply, with the tokens under the axis and argument values shaded."""
    lines = [
        ax.plot(own["position"], own["fill_us"], **_named_look(grammar))[0]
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
        own, style = data[data["grammar"] == grammar], _named_look(grammar)
        y = [rows.index(row) + (number - (len(grammars) - 1) / 2) * 0.26 for row in own[by]]
        ax.hlines(y, own["median_us"], own["p99_us"], color=style["color"])
        ax.plot(own["worst_us"], y, "|", color=style["color"])
        marks += ax.plot(own["median_us"], y, linestyle="", **style)
    for stripe in range(1, len(rows), 2):
        ax.axhspan(stripe - 0.5, stripe + 0.5, color=LIGHT, alpha=0.35, linewidth=0)
    ax.set_yticks(range(len(rows)), [label(row) for row in rows])
    ax.set(xscale="log", xlabel=_FILL, ylim=(len(rows) - 0.5, -1.2))
    ax.grid(axis="x")
    ax.legend(ncols=3, loc="upper left", borderaxespad=0, columnspacing=0.3, handletextpad=0)
    return marks


def _named_look(grammar: Any) -> dict[str, Any]:
    return look(grammar) | {"label": label(CONDITION_NAMES.get(grammar, grammar))}
