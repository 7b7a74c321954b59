"""The figures of the upgrade notebook. A server takes the colour of the level that it enforces."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.ticker import PercentFormatter

from tooldecode.analysis.served_upgrade import SITES
from tooldecode.views.style import CONDITION_COLOURS, GREY, INK, label

_CONDITIONS = {"none": "free", "function": "function", "parameter": "parameter"}
_SITE_NAMES = {
    "name": "The tool's name",
    "arguments": "Keys and enum values",
    "free text": "Free text (control)",
}


def plot_server_rates(data: pd.DataFrame, axes: Sequence[Axes]) -> list[BarContainer]:
    """From `server_rates`: a panel for each measure."""
    drawn = []
    for (measure, rows), ax in zip(data.groupby("measure", sort=False), axes, strict=True):
        places = range(len(rows))
        drawn.append(ax.barh(places, rows["rate"].fillna(0), 0.65, color=_colours(rows["level"])))
        ax.hlines(places, rows["low"], rows["high"], color=INK, linewidth=1)
        for y, (k, n) in enumerate(zip(rows["k"], rows["n"], strict=True)):
            _note(ax, f"{k}/{n}", 1, y)
        _name_rows(ax, rows["server"])
        name = str(measure)
        ax.set(xlim=(0, 1), xticks=(0, 0.5, 1), xlabel="Share of replies")
        ax.set_title(name[0].upper() + name[1:])
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return drawn


def plot_probe_masks(data: pd.DataFrame, axes: Sequence[Axes]) -> list[BarContainer]:
    """From `probe_masks`: a panel for each site, a bar to its most masked token, a dot for each."""
    levels = data.groupby("server", sort=False)["level"].first()
    drawn = []
    for site, ax in zip(SITES, axes, strict=True):
        here = data[data["site"] == site]
        tokens = [here.loc[here["server"] == server, "masked"] for server in levels.index]
        most = [max(counts, default=0) for counts in tokens]
        drawn.append(ax.barh(range(len(most)), most, 0.65, color=_colours(levels)))
        for y, counts in enumerate(tokens):
            ax.plot(counts, [y] * len(counts), ".", color=INK, clip_on=False, in_layout=False)
            read = f"{(counts > 0).sum()}/{len(counts)}" if len(counts) else "not read"
            _note(ax, read, 20, y)
        _name_rows(ax, pd.Series(levels.index))
        ax.set(xlim=(0, 20), xticks=(0, 10, 20), xlabel="Masked, of 20 listed")
        ax.set_title(_SITE_NAMES[site])
    return drawn


def _colours(levels: pd.Series) -> list[str]:
    return [CONDITION_COLOURS[_CONDITIONS.get(level, "as-served")] for level in levels]


def _note(ax: Axes, text: str, x: float, y: float) -> None:
    ax.annotate(
        text, (x, y), (0.5, 0), textcoords="offset fontsize", va="center", size="small", color=GREY
    )


def _name_rows(ax: Axes, names: pd.Series) -> None:
    ax.set_yticks(range(len(names)), [label(name) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
