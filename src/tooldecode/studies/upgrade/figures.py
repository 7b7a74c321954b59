"""What the probe saw. A server takes the colour of the level that it enforces."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from tooldecode.display.parts import bars
from tooldecode.display.style import CONDITION_COLOURS, INK
from tooldecode.studies.upgrade.tables import SITES, condition_of

_SITE_NAMES = {
    "name": "The tool's name",
    "arguments": "Keys and enum values",
    "free text": "Free text (control)",
}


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
    return [CONDITION_COLOURS[condition_of(level)] for level in levels]
