"""Figures and displays of speculative decoding."""

from typing import TYPE_CHECKING

import pandas as pd
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tooldecode.base.types import Json
from tooldecode.display.parts import Panels, bars, panels, percent_axis
from tooldecode.display.style import CONDITION_COLOURS, GREY, INK, PALETTE, label
from tooldecode.display.tokens import chips
from tooldecode.runs.provenance import passes_provenance

if TYPE_CHECKING:
    from tooldecode.engines.local.decoding import Output, Pass
    from tooldecode.engines.local.model import Model

# Apart from the conditions' colours, which mean the same in every notebook.
_DRAFTERS = {
    "ngram": (GREY, "o"),
    "draft_model": (PALETTE["sky"], "s"),
    "grammar": (PALETTE["purple"], "D"),
    "combined": (INK, "^"),
}
_FATES = {
    "accepted": PALETTE["green"],
    "rejected": PALETTE["orange"],
    "forbidden": PALETTE["red"],
    "the model's own": PALETTE["blue"],
}


def pass_chips(model: "Model", output: "Output", step: "Pass") -> HTML:
    """One pass of a filtered drafter: what was guessed, above what was written."""
    draft, position = step.draft, step.position
    before = output.tokens[max(0, position - 6) : position]
    written = output.tokens[position : position + step.accepted + 1]
    fates = ["accepted"] * step.accepted + ["rejected"] * (draft.sent - step.accepted)
    fates += ["forbidden"] * (len(draft.tokens) - draft.sent)
    rows = {
        "Drafted": (draft.tokens, fates),
        "Written": (written, [*fates[: step.accepted], "the model's own"][: len(written)]),
    }
    shown = [
        chips(
            [model.pieces[token] for token in [*before, *tokens]],
            [None] * len(before) + list[str | None](kinds),
            _FATES,
            title=title,
        ).data
        for title, (tokens, kinds) in rows.items()
    ]
    return HTML("".join(map(str, shown)))


def benchmark_table(result: Json) -> pd.DataFrame:
    """`analysis.speculation.benchmark`'s result, a row for each drafter."""
    rows = {
        name: {
            "tokens/pass": f"{row['tokens_per_pass']:.1f}",
            "speed-up": "{:.2f} ({:.2f} to {:.2f})".format(
                row["speedup"], *row["speedup_interval"]
            ),
            "over n-gram": f"{row['over_ngram']:.2f}" if row["over_ngram"] else "",
            "over free": f"{row['over_unconstrained']:.2f}",
            "identical": f"{result['requests'] - len(row['differing'])}/{result['requests']}",
            "tokens/pass*": f"{row['tokens_per_pass_with_whole_markers']:.1f}",
        }
        for name, row in result["drafters"].items()
    }
    return pd.DataFrame(rows).T.rename_axis("drafter")


def benchmark_text(result: Json) -> str:
    return "\n".join(
        [
            passes_provenance(result["measured_on"], f"{result['requests']} requests"),
            f"No drafter: {result['baseline_tokens_per_second']:.1f} tokens/s under our tag, "
            f"{result['unconstrained_tokens_per_second']:.1f} free.",
            benchmark_table(result).to_string(),
            "* Estimated, had each marker been one token. Intervals are 95%, by bootstrap.",
        ]
    )


def plot_acceptance(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """A panel for each `measure`, with a bar for each `arm` in its `condition`'s colour."""
    drawn = []
    for measure, rows, ax in panels(data, "measure", axes):
        is_share = measure.startswith("Accepted")
        note = "{value:.0%}  {k}/{n}" if is_share else "{value:.1f}  {k}/{n}"
        notes = [note.format_map(row) for row in rows.to_dict("records")]
        colours = rows["condition"].map(CONDITION_COLOURS)
        drawn.append(bars(ax, rows, "value", rows["arm"], colours, notes))
        if is_share:
            percent_axis(ax)
        ax.set_title(measure)
    return drawn


def plot_phases(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """A panel for each `arm`, with a bar for each `phase`."""
    drawn = []
    for arm, rows, ax in panels(data, "arm", axes):
        notes = [f"{k}/{n}" for k, n in zip(rows["k"], rows["n"], strict=True)]
        drawn.append(bars(ax, rows, "value", rows["phase"], [CONDITION_COLOURS["custom"]], notes))
        percent_axis(ax)
        ax.set(title=label(arm), xlabel="Tokens from a draft")
    return drawn


def plot_speedups(data: pd.DataFrame, ax: Axes) -> BarContainer:
    """A bar for each `arm`'s `speedup`."""
    texts = [
        f"{speedup:.1f}×  {tokens:.1f}/pass"
        for speedup, tokens in zip(data["speedup"], data["tokens_per_pass"], strict=True)
    ]
    colours = [
        CONDITION_COLOURS["free" if "no grammar" in arm else "custom"] for arm in data["arm"]
    ]
    drawn = bars(ax, data, "speedup", data["arm"], colours, texts)
    ax.axvline(1, color=GREY, linestyle=":")
    ax.set_xlabel("Decoding speed, against no drafter")
    return drawn


def plot_positions(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    """The share of drafts that held up to each `position`, a line for each `arm`."""
    lines = _lines(ax, data, "position", "value")
    ax.set(xlabel="Position in the draft", ylabel="Drafts accepted this far", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return lines


def plot_lengths(data: pd.DataFrame, ax: Axes) -> list[Line2D]:
    """`speedup` against draft `length`, a line for each `arm`."""
    lines = _lines(ax, data, "length", "speedup")
    ax.axhline(1, color=GREY, linestyle=":")
    ax.set(xlabel="Longest draft (tokens)", ylabel="Speed, against no drafter", ylim=(0, None))
    return lines


def _lines(ax: Axes, data: pd.DataFrame, x: str, y: str) -> list[Line2D]:
    lines = []
    for arm, rows in data.groupby("arm", sort=False):
        colour, marker = _DRAFTERS[str(arm).partition(",")[0]]
        ax.fill_between(rows[x], rows["low"], rows["high"], color=colour, alpha=0.13, linewidth=0)
        lines += ax.plot(rows[x], rows[y], color=colour, marker=marker, label=label(arm))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2)
    return lines
