"""Which files a notebook exported, so that its next run can clear them and nothing else."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path


def add(folder: Path, notebook: str, files: Collection[Path]) -> None:
    path = _ledger(folder, notebook)
    path.parent.mkdir(exist_ok=True)
    with path.open("a", encoding="utf-8") as ledger:
        ledger.writelines(f"{_digest(file)}  {os.path.relpath(file, folder)}\n" for file in files)


def clear(folder: Path, notebook: str, keep: Collection[Path] = ()) -> None:
    """Delete what was added. A file that has been edited since is the user's, and stays."""
    path = _ledger(folder, notebook)
    if not path.exists():
        return
    for line in path.read_text(encoding="utf-8").splitlines():
        digest, _, name = line.partition("  ")
        file = folder / name
        is_inside = file.is_file() and file.resolve().is_relative_to(folder.resolve())
        if is_inside and file not in keep and _digest(file) == digest:
            file.unlink()
    path.unlink()


def came_later(folder: Path, notebook: str, files: Collection[Path]) -> bool:
    """Whether the last run exported these files, but only after others."""
    path = _ledger(folder, notebook)
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    is_ours = [folder / line.partition("  ")[2] in files for line in lines]
    return any(is_ours) and not is_ours[0]


def _ledger(folder: Path, notebook: str) -> Path:
    return folder / ".exported" / f"{notebook}.sha256"


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
