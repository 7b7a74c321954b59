"""Figures for the limits of the guarantee: keywords, noise, and the mask against the model."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.ticker import PercentFormatter

from tooldecode.display.parts import Panels, panels
from tooldecode.display.style import CONDITION_COLOURS, INK, PALETTE, label
from tooldecode.display.tokens import printable
from tooldecode.scoring.scores import rate

TAG_CONDITIONS = {"stock": "parameter", "ours": "custom"}
_STATUS_LOOKS = {
    "enforced": ("#BBBBBB", "."),
    "leaks": (PALETTE["red"], "v"),
    "leaks, audit warns": (PALETTE["orange"], "P"),
    "blocks": (PALETTE["blue"], "s"),
    "both": (INK, "X"),
}


def plot_keyword_map(data: pd.DataFrame, ax: Axes) -> list[PathCollection]:
    """Keywords down, and formats across once for each tag, marked by `status`."""
    keywords, formats, tags = (list(data[name].unique()) for name in ("keyword", "format", "tag"))
    block = len(formats) + 1
    x = data.tag.map(tags.index) * block + data.format.map(formats.index)
    y = data.keyword.map(keywords.index)
    status = data.status.mask(data.warned & (data.status == "leaks"), "leaks, audit warns")
    drawn = [
        ax.scatter(x[chosen], y[chosen], color=colour, marker=mark, label=name, linewidths=0)
        for name, (colour, mark) in _STATUS_LOOKS.items()
        if (chosen := status == name).any()
    ]
    for n, tag in enumerate(tags):
        ax.text(n * block + (len(formats) - 1) / 2, -1, tag, ha="center", weight="bold")
    places = [n * block + column for n in range(len(tags)) for column in range(len(formats))]
    ax.set_xticks(places, formats * len(tags), rotation=90, size="small")
    ax.set_yticks(range(len(keywords)), [label(keyword) for keyword in keywords], size="small")
    ax.set(ylim=(len(keywords) - 0.4, -2), xlim=(-0.7, places[-1] + 0.7))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(axis="y", alpha=0.5)
    legend = {"ncols": 5, "columnspacing": 0.5, "handletextpad": 0, "handlelength": 1.5}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), **legend)
    return drawn


def noise_rates(counts: pd.DataFrame, by: str) -> pd.DataFrame:
    """For `plot_rates`: valid calls, of those that finished, for each tag in each group."""
    finished = counts[~counts.outcome.isin(["unfinished", "no grammar"])]
    rows = []
    for group, both in finished.groupby(by, sort=False):
        for tag, condition in TAG_CONDITIONS.items():
            own = both[both.tag == tag]
            valid = own.calls[own.outcome.isin(["valid", "quotes a marker"])].sum()
            names = {"group": group, "label": tag, "condition": condition}
            rows.append(names | rate(valid, own.calls.sum()))
    return pd.DataFrame(rows).assign(measure="Valid, of the calls that finished")


def plot_removed_mass(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """A panel for each `arm`, and in it a bar for each token of one reply."""
    drawn = []
    for arm, rows, ax in panels(data, "arm", axes):
        rows = rows.reset_index(drop=True)
        colour = CONDITION_COLOURS[rows.condition[0]]
        drawn.append(ax.bar(rows.index, rows.removed_mass, color=colour))
        overruled = rows[rows.overruled]
        ax.scatter(overruled.index, overruled.removed_mass + 0.1, marker="v", color=INK)
        ticks = [label(printable(token)) for token in rows.token]
        ax.set_xticks(rows.index, ticks, rotation=90, size="x-small")
        ax.set(title=label(arm), ylim=(0, 1.2), yticks=[0, 0.5, 1], ylabel="Removed")
        ax.set_xlim(-0.7, data.groupby("arm").size().max() - 0.3)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.tick_params(axis="x", length=0)
    return drawn
