"""Release 0.1's function for each figure, drawn by the function for its kind of plot."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D

from tooldecode.display.parts import Panels, panels
from tooldecode.display.plots import plot_bars, plot_grid, plot_lines, plot_points
from tooldecode.display.rates import plot_rates
from tooldecode.display.style import label
from tooldecode.scoring.verdict import FAILURES


def plot_failures(data: pd.DataFrame, axes: Panels) -> Sequence[Artist]:
    kinds = [kind for kind in [*FAILURES, "errors"] if kind in data]
    counts = data.melt(["run", "condition", "attempted"], kinds, "kind")
    counts["kind"] = counts["kind"].replace("errors", "request failed")
    heads, xlabel = "{condition}\nof {attempted}", "Replies, of those that attempted a call"
    shades = 0, max(counts["value"].max(), 1)
    return [
        plot_grid(rows, ax, "{kind}", heads, shades=shades, title=label(run), xlabel=xlabel)
        for run, rows, ax in panels(counts, "run", axes)
    ]


def plot_measures(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    return [plot_rates(rows, ax) for _, rows, ax in panels(data, "measure", axes)]


def plot_retry_costs(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    name = "{condition}, {executable}/{attempted}"
    return [
        plot_bars(rows, ax, name=name, xlabel=f"{cost.capitalize()} for each executable call")
        for cost, rows, ax in panels(data, "cost", axes)
    ]


def plot_clean_sessions(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    ax.set(xlabel="Tool calls in the session", ylabel="Chance that none fails")
    return plot_lines(data, ax, "calls", "chance", "{condition}, from {k}/{n}", percent=True)


def plot_scaling(
    data: pd.DataFrame, ax: Axes, x: str, y: dict[str, str], xlabel: str, ylabel: str
) -> list[Line2D]:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return plot_lines(data.assign(condition=data["grammar"]), ax, x, y, xscale="log", yscale="log")


def plot_added_latency(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    ax.set_xlabel("Time added to free decoding (ms)")
    note = "{added_ms:+,.1f} on {free_ms:,.0f} ms, n = {requests}"
    return plot_points(data, ax, "added_ms", "{engine}, {condition}", note)


def plot_largest_batches(data: pd.DataFrame, ax: Axes) -> Artist:
    ax.set_xlabel("Tokens a second for each sequence")
    rows = data.assign(condition=data["grammar"])
    return plot_grid(rows, ax, "{schema}, {condition}", "{speed}", "batch", None, (256, 0.5), True)


def plot_acceptance(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    drawn = []
    for measure, rows, ax in panels(data, "measure", axes):
        is_share = measure.startswith("Accepted")
        note = "{value:.0%}  {k}/{n}" if is_share else "{value:.1f}  {k}/{n}"
        drawn.append(plot_bars(rows, ax, name="{arm}", note=note, percent=is_share, title=measure))
    return drawn


def plot_phases(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    drawn = []
    for arm, rows, ax in panels(data.assign(condition="custom"), "arm", axes):
        drawn.append(plot_bars(rows, ax, name="{phase}", note="{k}/{n}", percent=True))
        ax.set(title=label(arm), xlabel="Tokens from a draft")
    return drawn


def plot_speedups(data: pd.DataFrame, ax: Axes) -> BarContainer:
    ax.set_xlabel("Decoding speed, against no drafter")
    rows = data.assign(condition=["free" if "no grammar" in a else "custom" for a in data["arm"]])
    return plot_bars(rows, ax, "speedup", "{arm}", "{value:.1f}×  {tokens_per_pass:.1f}/pass", 1)


def plot_positions(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    ax.set(xlabel="Position in the draft", ylabel="Drafts accepted this far")
    return plot_lines(data, ax, "position", name="{arm}", percent=True)


def plot_lengths(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    ax.set(xlabel="Longest draft (tokens)", ylabel="Speed, against no drafter")
    return plot_lines(data, ax, "length", "speedup", "{arm}", reference=1, ylim=(0, None))
