"""What a rerun leaves in figures/, and which model a bare figure names."""

import pandas as pd
import pytest

from tooldecode import Lab, load_run
from tooldecode.base.paths import packaged
from tooldecode.display import page, plot_bars
from tooldecode.display.models import models_named
from tooldecode.runs.provenance import model_name, run_provenance

ROWS = pd.DataFrame({"condition": ["free"], "value": [1]})


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Begins a run of a notebook, as its first cell does."""
    monkeypatch.setenv("TOOLDECODE_WORKSPACE", str(tmp_path))

    def start(notebook):
        monkeypatch.setenv(page.NOTEBOOK, notebook)
        lab = Lab("tiny")
        lab.opening()
        return lab

    return start


def names(lab):
    return {file.name for file in lab.folder.rglob("*.*") if ".exported" not in str(file)}


@pytest.mark.parametrize("notebook", ["notebooks/03_mine.ipynb", ""])
def test_a_rerun_clears_its_own_stale_files_and_no_others(start, notebook):
    start("notebooks/04_other.ipynb").table("04_other", ROWS)
    lab = start(notebook)
    lab.table("03_kept", ROWS)
    lab.table("03_edited", ROWS)
    lab.figure("03_stale", plot_bars, ROWS, title="T", caption="C", provenance="P")
    (lab.folder / "03_edited.tex").write_text("mine now")
    (lab.folder / "03_stale.notes.md").write_text("mine")
    before = names(lab)

    lab = start(notebook)
    assert names(lab) == before  # a run that fails here has lost nothing
    lab.table("03_kept", ROWS)
    Lab("tiny").table("03_new", ROWS)
    tables = {f"{n}.{s}" for n in ("04_other", "03_kept", "03_new") for s in ("md", "tex", "csv")}
    assert names(lab) == tables | {"03_edited.tex", "03_stale.notes.md"}


def test_one_late_section_run_by_itself_clears_nothing(start):
    lab = start("02_mine.ipynb")
    for name in ("02_first", "02_own_tools"):
        lab.table(name, ROWS)
    before = names(lab)
    start("02_mine.ipynb").table("02_own_tools", ROWS)
    assert names(lab) == before


def test_a_figure_says_where_it_went_and_keeps_its_model(start, monkeypatch):
    lab, shown = start("mine.ipynb"), []
    monkeypatch.setattr(page, "display", lambda output, **_: shown.append(output.data))
    provenance = lab.provenance("Measured live", lab.profile.model)
    lab.figure("calls", plot_bars, ROWS, title="T", caption="C", provenance=provenance)
    assert "`figures/tiny/calls.*`" in shown[-1]
    assert f">{lab.profile.model.split('/')[1]}<" in (lab.folder / "bare/calls.svg").read_text()


@pytest.mark.parametrize(
    ("folder", "caveat"), [("h100/mcp-t0", False), ("models/135M", True), ("models/1.7B", True)]
)
def test_the_model_is_found_in_a_footer_that_a_notebook_has_added_to(folder, caveat):
    run = load_run(packaged("data/recorded") / folder)
    named = models_named(f"Computed · {run_provenance([run], 'Recorded', '9 requests')}. More")
    assert named.split(" (")[0] == model_name(run)
    assert ("stand-in" in named) == caveat


@pytest.mark.parametrize(
    ("provenance", "models"),
    [
        ("Recorded · a-1B, b-2B · hermes, kimi_k2 · vLLM 0.35.0 · H100", "a-1B, b-2B"),
        ("a-1B, b · hermes · stand-in prompted into glm", "a-1B, b (with a stand-in among them)"),
        ("Recorded · kimi-k2 · endpoint · 2026-01-01", "kimi-k2"),
        ("Measured live · Own · 2 cores", "Own"),
        ("Counted live, no model · vocabulary: Own · xgrammar 0.2.9", ""),
        ("Computed · kimi_k2 · vLLM 0.35.0", ""),
        ("Quoted · 2026-01-01", ""),
        ("", ""),
    ],
)
def test_only_models_are_named(provenance, models):
    assert models_named(provenance, own="org/Own") == models
