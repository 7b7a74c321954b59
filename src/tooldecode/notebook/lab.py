"""A notebook's one handle: its profile, its computed prose, and its figures and tables."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from IPython.display import HTML, DisplayHandle, Image, Markdown, display

from tooldecode import paths
from tooldecode.analysis.provenance import footer
from tooldecode.experiments.profiles import Profile, load_profile
from tooldecode.machine import hardware, versions
from tooldecode.views import tables
from tooldecode.views.export import Draw, Plot

# Set by `tooldecode notebooks`, whose --profile outranks a notebook's parameters cell.
CHOSEN_PROFILE = "TOOLDECODE_CHOSEN_PROFILE"


class Lab:
    """`profile` is a shipped profile's name or a TOML path; None takes the default."""

    def __init__(self, profile: str | None = None) -> None:
        self.profile = load_profile(os.environ.get(CHOSEN_PROFILE) or profile)
        self.folder = paths.workspace() / "figures" / self.profile.name

    @property
    def quick(self) -> bool:
        """A profile with very few requests is for trying things, so every sweep shrinks too."""
        return self.profile.workload.quick

    def local_profile(self, reason: str) -> Profile:
        """The profile if it decodes locally. Otherwise a shipped one that does, said aloud."""
        if self.profile.engine == "local":
            return self.profile
        borrowed = load_profile("tiny" if self.quick else "cpu")
        self.say(f"{reason}, so this part runs on the local engine, as profile `{borrowed.name}`.")
        return borrowed

    def say(self, markdown: str) -> None:
        """Show prose whose numbers come from code. Pass model output through `views.escape`."""
        display(Markdown(markdown))

    def opening(self) -> "Opening":
        """Keep a place near the top for the answer that the last cell works out."""
        handle = DisplayHandle()
        handle.display(Markdown("*The answer appears here once every cell has run.*"))
        return Opening(handle)

    def provenance(self, *facts: str, libraries: Sequence[str] = ()) -> str:
        """A figure's footer for work done here and now: `facts`, versions, hardware and date."""
        installed = [f"{name} {version}" for name, version in versions(*libraries).items()]
        return footer(*facts, *installed, hardware(), f"{datetime.now(UTC):%Y-%m-%d}")

    def figure(self, name: str, draw: Draw, data: pd.DataFrame, **details: Any) -> None:
        """Show `draw(data, ax)` and export it. `details` are the other fields of `Plot`."""
        plot = Plot(draw, data, **details)
        png = plot.save(self.folder, name)
        display(Image(png.read_bytes(), format="png", width=700, alt=plot.title))
        self.say(plot.caption)

    def table(self, name: str, frame: pd.DataFrame, caption: str = "") -> None:
        """Show `frame` and export it as Markdown, LaTeX and CSV."""
        tables.save_table(frame, self.folder, name, caption)
        display(HTML(tables.to_html(frame, caption)))


class Opening:
    def __init__(self, handle: DisplayHandle) -> None:
        self._handle = handle

    def say(self, markdown: str) -> None:
        self._handle.update(Markdown(markdown))
