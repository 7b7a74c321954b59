"""Where things are, in a checkout and in an installed package."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT = _PACKAGE.parent.parent
_BUNDLE = _PACKAGE / "packaged"  # a wheel carries notebooks/ and data/ here


def packaged(folder: str = "") -> Path:
    """A path among the project's own files, such as `packaged("data/profiles")`."""
    return (_BUNDLE if _BUNDLE.is_dir() else _CHECKOUT) / folder


def workspace() -> Path:
    """The folder that holds the user's notebooks/, figures/ and data/runs/.

    `TOOLDECODE_WORKSPACE` if set; the checkout when working inside it; otherwise the current
    folder, or its parent when that is the notebooks/ folder in which a kernel starts.
    """
    if chosen := os.environ.get("TOOLDECODE_WORKSPACE"):
        return Path(chosen).resolve()
    here = Path.cwd().resolve()
    if not _BUNDLE.is_dir() and here.is_relative_to(_CHECKOUT):
        return _CHECKOUT
    return here.parent if here.name == "notebooks" else here


def locate(path: str | Path, first: Path = Path()) -> Path:
    """A relative path as it is meant, wherever a kernel started. It may still not exist."""
    path = Path(path).expanduser()
    places = (folder / path for folder in (first, workspace(), packaged()))
    return next((place for place in places if place.exists()), path)


def cache_dir() -> Path:
    """Where downloads are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tooldecode"
