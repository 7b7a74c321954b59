"""Figures and displays for wire formats and for stepping through a grammar."""

import ipywidgets
import pandas as pd
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer

from tooldecode.display.parts import Panels, panels
from tooldecode.display.style import GREY, INK, LIGHT, PALETTE, label
from tooldecode.display.tokens import chips, printable

PHASE_COLOURS = {
    "free text": GREY,
    "markers": PALETTE["purple"],
    "name": PALETTE["orange"],
    "keys": PALETTE["sky"],
    "values": PALETTE["green"],
}
_PHASE_MARKS = dict(zip(PHASE_COLOURS, "oDs^v", strict=True))


def phase_chips(tokens: pd.DataFrame, title: str = "") -> HTML:
    """The rows of `tokens_of`, coloured by phase."""
    return chips(list(tokens.token), list(tokens.phase), PHASE_COLOURS, list(tokens.id), title)


def plot_token_costs(data: pd.DataFrame, axes: Panels) -> list[BarContainer]:
    """A panel for each `call`, with a bar for each `format`: its `content`, then its `framing`."""
    drawn: list[BarContainer] = []
    for call, rows, ax in panels(data, "call", axes):
        names = [label(name) for name in rows.format]
        content = ax.barh(names, rows.content, color=LIGHT, label="content")
        framing = ax.barh(
            names, rows.framing, left=rows.content, color=PHASE_COLOURS["markers"], label="framing"
        )
        ax.bar_label(framing, list(map(str, rows.content + rows.framing)), padding=2, size="small")
        ax.set(title=label(call), xlabel="Tokens", ylim=(len(rows) - 0.4, -0.6))
        ax.set_xlim(0, 1.2 * (data.content + data.framing).max())
        if not drawn:
            ax.legend(loc="center right", bbox_to_anchor=(1, 0.62), handlelength=1, borderpad=0)
        drawn += [content, framing]
    return drawn


def plot_allowed(data: pd.DataFrame, ax: Axes) -> list[PathCollection]:
    """A row for each `token`, marked at the number of tokens `allowed` there."""
    data = data.reset_index(drop=True)
    ax.hlines(data.index, 0.7, data.allowed, color=LIGHT, zorder=1)
    drawn = [
        ax.scatter(
            rows.allowed,
            rows.index,
            color=PHASE_COLOURS[str(phase)],
            marker=_PHASE_MARKS[str(phase)],
            label=phase,
        )
        for phase, rows in data.groupby("phase", sort=False)
    ]
    for row, allowed in enumerate(data.allowed):
        ax.text(allowed * 1.3, row, f"{allowed:,}", va="center", size="x-small", color=INK)
    ax.set_yticks(data.index, [label(token) for token in data.token], size="small")
    ax.set(xscale="log", xlim=(0.7, data.allowed.max() * 6), ylim=(len(data) - 0.3, -0.7))
    ax.set_xlabel("Tokens that the mask allowed (log scale)")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, columnspacing=0.6, handletextpad=0)
    return drawn


def step_html(steps: pd.DataFrame, at: int) -> HTML:
    """One row of `step_through`: the reply so far, and what could have come next."""
    step, written = steps.iloc[at], steps.iloc[: at + 1]
    kinds = [*written.phase[:-1], "refused" if step.refused else "this step"]
    colours = PHASE_COLOURS | {"this step": PALETTE["yellow"], "refused": PALETTE["red"]}
    so_far = chips(list(written.token), kinds, colours, title=f"Token {at + 1}: {step.phase}")
    title = f"The mask allowed {step.allowed:,}"
    title += ", among them:" if step.allowed > len(step.examples) else ":"
    return HTML(f"{so_far.data}{chips(step.examples, title=title).data}")


def stepper(steps: pd.DataFrame) -> ipywidgets.VBox:
    """A slider over `step_html`. It needs a running kernel."""
    slider = ipywidgets.IntSlider(
        value=1, min=1, max=len(steps), description="Token", layout={"width": "90%"}
    )
    panel = ipywidgets.HTML(step_html(steps, 0).data)

    def show(change: dict[str, int]) -> None:
        panel.value = step_html(steps, change["new"] - 1).data

    slider.observe(show, names="value")
    return ipywidgets.VBox([slider, panel])


def mask_sizes(steps: pd.DataFrame) -> pd.DataFrame:
    """The rows of `step_through` as plain text and numbers, for `plot_allowed`."""
    return steps.assign(token=steps.token.map(printable))[["token", "id", "phase", "allowed"]]
