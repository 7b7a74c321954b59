"""The displays of the schema accuracy notebook, other than plain rates."""

import re

import pandas as pd
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from tooldecode.base.types import Completion
from tooldecode.display.parts import Panels, bars, panels
from tooldecode.display.style import CONDITION_COLOURS, CONDITION_MARKERS, GREY, INK, PALETTE, label
from tooldecode.display.tokens import chips
from tooldecode.scoring.verdict import FAILURES, message_of, tool_calls_of

_AXIS_LABELS = {
    "turns": "Turns",
    "output tokens": "Output tokens",
    "context growth": "Tokens added to the context",
}


def twin_chips(broken: Completion, valid: Completion) -> HTML:
    """Two replies to one request, with the first token at which they differ marked."""
    has_tokens = all("tokens" in (reply.trace or {}) for reply in (broken, valid))
    both = [
        (reply.trace or {})["tokens"] if has_tokens else _words(reply) for reply in (broken, valid)
    ]
    differs = (n for n, (a, b) in enumerate(zip(*both, strict=False)) if a != b)
    fork = next(differs, min(map(len, both)))
    where = (
        "the token where they part" if has_tokens else "where they part (cut by word, not token)"
    )
    rows = []
    for reply, tokens, colour in zip((broken, valid), both, ("red", "green"), strict=True):
        kinds = [where if n == fork else None for n in range(len(tokens))]
        rows.append(chips(tokens, kinds, {where: PALETTE[colour]}, title=reply.condition).data)
    return HTML("".join(map(str, rows)))


def _words(reply: Completion) -> list[str]:
    message = message_of(reply)
    functions = [call["function"] for call in tool_calls_of(message)]
    parsed = [message.get("content") or "", *(f"{f['name']}({f['arguments']})" for f in functions)]
    return re.findall(r"<[^<>\s]+>| ?\w+|.", reply.text or "".join(parsed), re.DOTALL)


def plot_failures(data: pd.DataFrame, axes: Panels) -> list[Rectangle]:
    """From `summarise` by `run` and `condition`: a grid of counts, in a panel for each run."""
    kinds = [*FAILURES, "errors"]
    most = max(int(data[kinds].to_numpy().max()), 1)
    cells = []
    for name, rows, ax in panels(data, "run", axes):
        for x, row in enumerate(rows.to_dict("records")):
            for y, kind in enumerate(kinds):
                count = row[kind]
                tint = to_rgba(CONDITION_COLOURS[row["condition"]], 0.15 + 0.55 * count / most)
                cell = Rectangle(
                    (x - 0.47, y - 0.44),
                    0.94,
                    0.88,
                    color=tint if count else "#F5F5F5",
                    linewidth=0,
                )
                ax.add_patch(cell)
                cells.append(cell)
                ax.text(
                    x, y, str(count), ha="center", va="center", color=INK if count else "#AAAAAA"
                )
        heads = [f"{row['condition']}\nof {row['attempted']}" for row in rows.to_dict("records")]
        ax.set_xticks(range(len(rows)), heads, size="small")
        ax.set_yticks(range(len(kinds)), [*FAILURES, "request failed"])
        ax.set(xlim=(-0.5, len(rows) - 0.5), ylim=(len(kinds) - 0.5, -0.5))
        ax.set_xlabel("Replies, of those that attempted a call")
        ax.set_title(label(name))
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    return cells


def plot_retry_costs(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """From `retry_costs`: a panel for each cost."""
    drawn = []
    for cost, rows, ax in panels(data, "cost", axes):
        records = rows.to_dict("records")
        names = ["{condition}, {executable}/{attempted}".format_map(row) for row in records]
        digits = 2 if cost == "turns" else 0
        notes = [f"{v:.{digits}f}" if pd.notna(v) else "not measured" for v in rows["value"]]
        colours = rows["condition"].map(CONDITION_COLOURS)
        drawn.append(bars(ax, rows, "value", names, colours, notes))
        ax.set_xlabel(f"{_AXIS_LABELS[cost]} for each executable call")
    return drawn


def plot_clean_sessions(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    """From `clean_sessions`: a curve and its interval for each condition."""
    lines = []
    below = 2.0
    curves = sorted(data.groupby("condition"), key=lambda curve: -curve[1]["chance"].iloc[-1])
    for rank, (condition, rows) in enumerate(curves, start=1):
        colour, last = CONDITION_COLOURS[str(condition)], rows.iloc[-1]
        ax.fill_between(
            rows["calls"], rows["low"], rows["high"], color=colour, alpha=0.15, linewidth=0
        )
        marker = CONDITION_MARKERS[str(condition)]
        lines += ax.plot(
            rows["calls"], rows["chance"], color=colour, marker=marker, markevery=7, clip_on=False
        )
        below = max(min(last["chance"], below - 0.08), 0.02 + 0.08 * (len(curves) - rank))
        text = f"{condition}, from {last['k']}/{last['n']}"
        ax.annotate(
            text,
            (last["calls"], below),
            (0.8, 0),
            textcoords="offset fontsize",
            va="center",
            color=colour,
        )
    if not curves:
        ax.text(0.5, 0.5, "No call was attempted", ha="center", color=GREY, transform=ax.transAxes)
        ax.set_xticks([])
    ax.margins(x=0)
    ax.set(ylim=(0, 1), xlabel="Tool calls in the session", ylabel="Chance that none fails")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y")
    return lines
