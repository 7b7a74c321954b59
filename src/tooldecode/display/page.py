"""What a notebook shows and exports: its computed prose, its figures and its tables."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, DisplayHandle, Image, Markdown, display

from tooldecode.base.machine import hardware, versions
from tooldecode.display import tables
from tooldecode.display.export import Draw, Plot
from tooldecode.runs.provenance import footer


class Page:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def say(self, markdown: str) -> None:
        """Show prose whose numbers come from code. Pass model output through `markdown`."""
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
