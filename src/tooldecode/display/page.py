"""What a notebook shows and exports: its computed prose, its figures and its tables."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, DisplayHandle, Image, Markdown, display

from tooldecode.base import escape, paths
from tooldecode.base.machine import hardware, versions
from tooldecode.display import ledger, tables
from tooldecode.display.export import Draw, Plot
from tooldecode.display.models import models_named
from tooldecode.runs.profiles import Profile
from tooldecode.runs.provenance import footer

NOTEBOOK = "JPY_SESSION_NAME"  # the notebook's path, as JupyterLab gives it to a kernel
FOLDER_LOG = "TOOLDECODE_FOLDER_LOG"  # a file that tells `tooldecode notebooks` which profile ran
ROLE = "tooldecode"  # the key in an output's metadata by which the report knows what it is

# Kept for the kernel, so that a second Lab in one notebook does not clear the first one's files.
_cleared: set[Path] = set()


class Page:
    profile: Profile  # the Lab's

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._is_notebook = False
        if log := os.environ.get(FOLDER_LOG):
            with Path(log).open("a", encoding="utf-8") as file:
                print(folder, file=file)

    def say(self, markdown: str) -> None:
        """Show prose whose numbers come from code. Pass model output through `markdown`."""
        display(Markdown(markdown))

    def opening(self) -> "Opening":
        """Begin a run, and keep a place for the answer that the last cell works out."""
        _cleared.discard(self.folder)
        self._is_notebook = True
        handle = DisplayHandle()
        waiting = Markdown("*The answer appears here once every cell has run.*")
        handle.display(waiting, metadata={ROLE: "aside"})
        return Opening(handle)

    def provenance(self, *facts: str, libraries: Sequence[str] = ()) -> str:
        """A figure's footer for work done here and now: `facts`, versions, hardware and date."""
        installed = [f"{name} {version}" for name, version in versions(*libraries).items()]
        return footer(*facts, *installed, hardware(), f"{datetime.now(UTC):%Y-%m-%d}")

    def figure(self, name: str, draw: Draw, data: pd.DataFrame, **details: Any) -> None:
        """Show `draw(data, ax)` and export it. `details` are the other fields of `Plot`."""
        model = models_named(details.get("provenance", ""), self.profile.model)
        details.setdefault("model", model)
        plot = Plot(draw, data, **details)
        files = plot.export(self.folder, name)
        show(plot, files[0])
        self._exported(name, files)

    def table(self, name: str, frame: pd.DataFrame, caption: str = "") -> None:
        """Show `frame` and export it as Markdown, LaTeX and CSV."""
        files = tables.save_table(frame, self.folder, name, caption)
        display(HTML(tables.to_html(frame, caption)))
        self._exported(name, files)

    def _exported(self, name: str, files: list[Path]) -> None:
        """Say where the files went. The first of a run also clear those of the last run."""
        notebook = Path(os.environ.get(NOTEBOOK, "")).stem
        # Other editors do not name the notebook, but the number in `03_accuracy` does.
        if not notebook and self._is_notebook and (number := re.match(r"\d+(?=_)", name)):
            notebook = number[0]
        if notebook:
            if self.folder not in _cleared:
                # A reader who runs one late section by itself keeps the other figures.
                if FOLDER_LOG in os.environ or not ledger.came_later(self.folder, notebook, files):
                    ledger.clear(self.folder, notebook, keep=files)
                _cleared.add(self.folder)
            ledger.add(self.folder, notebook, files)
        where = escape.code(os.path.relpath(self.folder / f"{name}.*", paths.workspace()))
        display(Markdown(f"<small>Saved as {where}</small>"), metadata={ROLE: "aside"})


def show(plot: Plot, png: Path) -> None:
    display(Image(png.read_bytes(), format="png", width=700, alt=plot.title))
    display(Markdown(plot.caption))


class Opening:
    def __init__(self, handle: DisplayHandle) -> None:
        self._handle = handle

    def say(self, markdown: str) -> None:
        self._handle.update(Markdown(markdown), metadata={ROLE: "answer"})
