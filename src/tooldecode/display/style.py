"""The one look of every figure."""

import unicodedata
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, rcsetup

from tooldecode.base.escape import visible

# Okabe and Ito's colour-blind safe palette.
PALETTE = {
    "blue": "#0072B2",
    "orange": "#E69F00",
    "green": "#009E73",
    "red": "#D55E00",
    "purple": "#CC79A7",
    "sky": "#56B4E9",
    "yellow": "#F0E442",
}
INK, GREY, LIGHT = "#222222", "#6B6B6B", "#DDDDDD"

CONDITION_NAMES = {
    "free": "free",
    "function": "names only",
    "parameter": "stock tag",
    "custom": "our tag",
    "as-served": "as served",
}
_SAME = {"stock": "parameter", "ours": "custom"}  # as tables of tags spell them
CONDITION_NAMES |= {alias: CONDITION_NAMES[stored] for alias, stored in _SAME.items()}
CONDITION_COLOURS = {
    "free": PALETTE["red"],
    "function": PALETTE["orange"],
    "parameter": PALETTE["blue"],
    "custom": PALETTE["green"],
    "as-served": PALETTE["purple"],
}
CONDITION_MARKERS = {
    "free": "o",
    "function": "s",
    "parameter": "D",
    "custom": "^",
    "as-served": "v",
}

FONT = "DejaVu Sans"  # ships with Matplotlib, so a figure is the same on every machine


def styled(font_size: float = 10) -> AbstractContextManager[None]:
    """The house style for figures made inside the block. Lines and marks scale with the font."""
    scale = font_size / 10
    settings: dict[Any, Any] = {
        "font.family": "sans-serif",
        "font.sans-serif": [FONT, "Verdana"],
        "font.size": font_size,
        "text.color": INK,
        "text.parse_math": False,
        "text.usetex": False,
        "figure.facecolor": "white",
        "axes.facecolor": "white",
        "axes.prop_cycle": rcsetup.cycler(color=list(PALETTE.values())),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.linewidth": 0.8 * scale,
        "axes.labelcolor": INK,
        "axes.labelpad": 4 * scale,
        "axes.titlesize": "medium",
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.titlepad": 6 * scale,
        "axes.axisbelow": True,
        "grid.color": LIGHT,
        "grid.linewidth": 0.6 * scale,
        "lines.linewidth": 1.6 * scale,
        "lines.markersize": 5.5 * scale,
        "lines.markeredgewidth": scale,
        "patch.linewidth": 0.8 * scale,
        "legend.frameon": False,
        "legend.fontsize": "small",
        "savefig.bbox": None,
        "svg.fonttype": "none",  # real text
        "svg.hashsalt": "tooldecode",  # the same ids in every export
        "pdf.fonttype": 42,  # embedded TrueType, as publishers ask
    }
    for axis in ("xtick", "ytick"):
        settings |= {
            f"{axis}.color": GREY,
            f"{axis}.labelcolor": INK,
            f"{axis}.major.size": 3 * scale,
            f"{axis}.major.width": 0.8 * scale,
            f"{axis}.major.pad": 3 * scale,
            f"{axis}.minor.size": 1.5 * scale,
            f"{axis}.minor.width": 0.5 * scale,
        }
    return mpl.rc_context(settings)


def look(condition: Any, spare: Iterator[tuple[str, str]] | None = None) -> dict[str, Any]:
    """A condition's colour and marker. Anything else takes the next `spare` pair, or is grey."""
    stored = (_SAME | {"plug-in": "as-served"}).get(condition, condition)
    if stored in CONDITION_COLOURS:
        return {"color": CONDITION_COLOURS[stored], "marker": CONDITION_MARKERS[stored]}
    return dict(zip(("color", "marker"), next(spare) if spare else ("#8C8C8C", "o"), strict=True))


def label(text: object) -> str:
    """Text for Matplotlib that is drawn as it reads: no mathematics, no missing glyphs."""
    drawn = "".join(map(_drawable, visible(str(text))))
    return drawn.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else drawn


@cache
def _drawable(character: str) -> str:
    font = font_manager.get_font(font_manager.findfont(FONT))
    for spelling in (character, unicodedata.normalize("NFKC", character)):
        if all(part == "\n" or font.get_char_index(ord(part)) for part in spelling):
            return spelling
    return character.encode("unicode_escape").decode()
