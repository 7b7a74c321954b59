"""The figures of the upgrade notebook. A server takes the colour of the level that it enforces."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from tooldecode.display.parts import Panels, bars, panels, percent_axis
from tooldecode.display.style import CONDITION_COLOURS, INK
from tooldecode.studies.upgrade.tables import SITES

_CONDITIONS = {"none": "free", "function": "function", "parameter": "parameter"}
_SITE_NAMES = {
    "name": "The tool's name",
    "arguments": "Keys and enum values",
    "free text": "Free text (control)",
}


def plot_server_rates(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """From `server_rates`: a panel for each measure."""
    drawn = []
    for measure, rows, ax in panels(data, "measure", axes):
        notes = [f"{k}/{n}" for k, n in zip(rows["k"], rows["n"], strict=True)]
        drawn.append(bars(ax, rows, "rate", rows["server"], _colours(rows["level"]), notes))
        percent_axis(ax)
        ax.set(title=measure[0].upper() + measure[1:], xlabel="Share of replies")
    return drawn


def plot_probe_masks(data: pd.DataFrame, axes: Sequence[Axes]) -> list[BarContainer]:
    """From `probe_masks`: a panel for each site, a bar to its most masked token, a dot for each."""
    levels = data.groupby("server", sort=False)["level"].first()
    drawn = []
    for site, ax in zip(SITES, axes, strict=True):
        here = data[data["site"] == site]
        tokens = [here.loc[here["server"] == server, "masked"] for server in levels.index]
        rows = pd.DataFrame({"most": [max(counts, default=0) for counts in tokens]})
        notes = [f"{(c > 0).sum()}/{len(c)}" if len(c) else "not read" for c in tokens]
        drawn.append(bars(ax, rows, "most", levels.index, _colours(levels), notes))
        for y, counts in enumerate(tokens):
            ax.plot(counts, [y] * len(counts), ".", color=INK, clip_on=False, in_layout=False)
        ax.set(xlim=(-1, 20), xticks=(0, 10, 20), xlabel="Masked, of 20 listed")
        ax.set_title(_SITE_NAMES[site])
    return drawn


def _colours(levels: pd.Series) -> list[str]:
    return [CONDITION_COLOURS[_CONDITIONS.get(level, "as-served")] for level in levels]
