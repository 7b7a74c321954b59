"""What many figures are made of: panels, and bars with their intervals and counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.ticker import PercentFormatter

from tooldecode.display.style import INK, LIGHT, label

Panels = Axes | Sequence[Axes]  # a figure of one panel gives its axes bare
BAR_HEIGHT = 0.72  # of a row


def panels(data: pd.DataFrame, by: str, axes: Panels) -> Iterator[tuple[str, pd.DataFrame, Axes]]:
    """Each value of the column `by`, with its rows and the axes to draw them on."""
    each = [axes] if isinstance(axes, Axes) else axes
    for (name, rows), ax in zip(data.groupby(by, sort=False), each, strict=True):
        yield str(name), rows, ax


def panel_for_each(
    by: str, draw: Callable[..., object], /, **options: Any
) -> Callable[[pd.DataFrame, Panels], list[object]]:
    """Repeat `draw` over the values of the column `by`, one titled panel each."""

    def draw_all(data: pd.DataFrame, axes: Panels) -> list[object]:
        drawn = []
        for name, rows, ax in panels(data, by, axes):
            drawn.append(draw(rows, ax, **options))
            ax.set_title(label(name))
        return drawn

    return draw_all


def bars(
    ax: Axes,
    rows: pd.DataFrame,
    value: str,
    names: Iterable[object],
    colours: Iterable[str],
    notes: Iterable[str],
    places: Sequence[float] | None = None,
) -> BarContainer:
    """A bar from zero for each row's `value`, a line from `low` to `high`, and a note beside it."""
    places = range(len(rows)) if places is None else places
    drawn = ax.barh(places, rows[value].fillna(0), BAR_HEIGHT, color=list(colours))
    for y, bar, row in zip(places, drawn, rows.to_dict("records"), strict=True):
        width = bar.get_linewidth()  # which follows the size of the figure
        ax.axhline(y, color=LIGHT, linewidth=0.6 * width, zorder=0)  # leads the eye to the note
        if "low" in row and pd.notna(row[value]):
            ax.hlines(y, row["low"], row["high"], color=INK, linewidth=1.3 * width)
    name_rows(ax, places, names, notes)
    ax.set_xlim(0, None)
    ax.spines["left"].set_visible(False)
    return drawn


def name_rows(
    ax: Axes, places: Sequence[float], names: Iterable[object], notes: Iterable[str]
) -> None:
    """Rows read downwards, with a name on the left and a note on the right."""
    ax.set_yticks(places, [label(name) for name in names])
    ax.set_ylim(max(places, default=0) + 0.6, -0.6)
    ax.tick_params(axis="y", length=0)
    beside: dict[str, Any] = {
        "xycoords": ("axes fraction", "data"),
        "textcoords": "offset fontsize",
    }
    for y, note in zip(places, notes, strict=True):
        ax.annotate(note, (1, y), (0.6, 0), va="center", size="small", **beside)


def percent_axis(ax: Axes) -> None:
    ax.set(xlim=(0, 1.005), xticks=[0, 0.5, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
