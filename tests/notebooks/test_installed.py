"""The package as a user gets it: from a wheel or a git URL, in a folder outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import cache
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from notebooks.edited import ONE_SIZE, save_with_second_parameters
from notebooks.second_parameters import SECOND
from PIL import Image, ImageOps

from tooldecode.base.paths import packaged
from tooldecode.display import redraw

NOTEBOOKS = sorted(path.stem for path in packaged("notebooks").glob("*.ipynb"))
RELEASED = packaged("tests/released/notebooks")
OWN_SETTINGS = ("TOOLDECODE_WORKSPACE", "TOOLDECODE_PROFILE", "PYTHONPATH")


def run(*command, cwd=None, **settings):
    env = {name: value for name, value in os.environ.items() if name not in OWN_SETTINGS}
    done = subprocess.run(command, cwd=cwd, env=env | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    return done


def run_again(command, name, folder, profile="tiny", model=True):
    offline = {} if model else {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "no models")}
    flags = "notebooks", name, "--profile", profile
    run(command, *flags, cwd=folder, PYTHONSTARTUP=ONE_SIZE, **offline)


def install(requirement, folder):
    """An environment with this package alone, which borrows the tests' dependencies."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "share").symlink_to(Path(sys.prefix) / "share")  # nbconvert keeps templates there
    flags = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(folder / "bin/python", "-m", "pip", "install", *flags, requirement)
    assert (site / "tooldecode/py.typed").exists()
    return folder / "bin/tooldecode"


def installed_files(command):
    (package,) = command.parents[1].glob("lib/*/site-packages/tooldecode")
    files = (file for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {file.relative_to(package): file.stat().st_size for file in files}


def reuse_the_store(first, second):
    """So that the model answers each request once."""
    if (first / "data/runs").exists():
        shutil.copytree(first / "data/runs", second / "data/runs")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("src", "notebooks", "data"):
        generated = shutil.ignore_patterns("runs" if name == "data" else "__pycache__")
        shutil.copytree(packaged(name), folder / name, ignore=generated)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(packaged(name), folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, source)
    return install(next(dist.glob("*.whl")), tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def executed(from_wheel, tmp_path_factory):
    """Runs a notebook on `tiny`, once, and gives the folder it ran in and what it printed."""
    folder = tmp_path_factory.mktemp("empty")

    @cache
    def execute(name):
        return folder, run(from_wheel, "notebooks", name, "--profile", "tiny", cwd=folder).stderr

    return execute


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_notebook_runs_quietly_and_draws(executed, name, tmp_path):
    folder, printed = executed(name)
    assert "Warning:" not in printed and "Traceback" not in printed
    figures = folder / "figures/tiny"
    drawn = list(figures.glob(f"{name[:2]}_*.svg"))
    assert drawn
    for figure in drawn:
        for suffix in (".pdf", ".png", ".csv", ".caption.md"):
            assert figure.with_suffix(suffix).stat().st_size
        assert json.loads(figure.with_suffix(".figure.json").read_text())["draw"], figure.stem
    again = redraw(min(drawn).with_suffix(".csv"), out=tmp_path)
    assert again.read_bytes() == min(drawn).with_suffix(".png").read_bytes()
    for png in figures.rglob(f"{name[:2]}_*.png"):  # at every size
        ink = ImageOps.invert(Image.open(png).convert("L"))
        left, top, right, bottom = ink.getbbox()
        assert min(left, top, ink.width - right, ink.height - bottom) > 0, f"{png} is clipped"
    saved = nbformat.writes(nbformat.read(figures / f"{name}.executed.ipynb", 4))
    assert "The answer appears here" not in saved


@pytest.mark.parametrize(
    ("name", "word"), [("03", "accuracy"), ("04", "overhead"), ("05", "acceptance")]
)
def test_the_headline_figures_are_named_for_what_they_show(executed, name, word):
    folder, _ = executed(next(full for full in NOTEBOOKS if full.startswith(name)))
    assert list((folder / "figures/tiny").glob(f"*{word}*.png"))


def test_the_report_needs_no_other_file(executed):
    folder, _ = executed("03_schema_accuracy")
    page = BeautifulSoup((folder / "figures/tiny/report.html").read_text(), "html.parser")
    assert page.select("section img[alt]")
    assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
    assert not page.select("script, link")


def test_a_git_install_is_whole_and_draws_any_run_without_a_model(source, from_wheel, tmp_path):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    run("git", *author, "commit", "-m", "Snapshot", cwd=source)
    from_git = install(f"git+{source.as_uri()}", tmp_path / "git")
    assert installed_files(from_git) == installed_files(from_wheel)

    notebook = packaged("notebooks/03_schema_accuracy.ipynb").read_text()
    edited = notebook.replace("STORED = []", "STORED = ['data/recorded/models/360M']")
    (tmp_path / "mine.ipynb").write_text(edited)
    run_again(from_git, "mine.ipynb", tmp_path, "gpu", model=False)
    caption = (tmp_path / "figures/gpu/03_accuracy.caption.md").read_text()
    assert "151 of 182" in caption and "Recorded · SmolLM2-360M" in caption
    assert not (tmp_path / "data/runs").exists()


@pytest.fixture(scope="module")
def rerun(from_wheel, executed, tmp_path_factory):
    """Runs a notebook with its second parameters, once, and gives the folder of its figures."""

    @cache
    def execute(name):
        folder = tmp_path_factory.mktemp("second")
        save_with_second_parameters(name, folder)
        reuse_the_store(executed(name)[0], folder)
        run_again(from_wheel, name, folder, model=name != "03_schema_accuracy")
        return folder / "figures/tiny"

    return execute


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_follows_its_second_parameters(rerun, name):
    cells = nbformat.read(rerun(name) / f"{name}.executed.ipynb", 4).cells
    shown = json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)
    assert [words for words in SECOND[name][1] if words not in shown] == []


def test_stored_replies_give_the_same_figures_without_the_model(executed, rerun):
    both = executed("03_schema_accuracy")[0] / "figures/tiny", rerun("03_schema_accuracy")
    all_rows, fewer = (set((f / "03_accuracy.csv").read_text().splitlines()) for f in both)
    assert len(fewer) > 1 and fewer <= all_rows
    captions = [(f / "03_accuracy.caption.md").read_text() for f in both]
    assert ["Measured live" in caption for caption in captions] == [True, False]

    recorded = {file.name: file.read_bytes() for file in both[1].glob("03_*_recorded.*")}
    assert any(name.endswith(".png") for name in recorded)
    assert [name for name in recorded if recorded[name] != (both[0] / name).read_bytes()] == []


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_copy_of_a_released_notebook_runs_unchanged(from_wheel, executed, tmp_path, path):
    reuse_the_store(executed(path.stem)[0], tmp_path)
    shutil.copy(path, tmp_path / "mine.ipynb")
    run_again(from_wheel, "mine.ipynb", tmp_path)
    assert list(tmp_path.glob(f"figures/tiny/{path.stem[:2]}_*.png"))
    assert "**Answer" in (tmp_path / "figures/tiny/mine.executed.ipynb").read_text()
