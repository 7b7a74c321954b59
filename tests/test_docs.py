"""The README and the manual, held against the files and the runs that they speak of."""

import re

import pandas as pd
import pytest

from tooldecode.base.paths import packaged
from tooldecode.studies import accuracy, speculation

PAGES = [
    packaged("README.md"),
    *sorted(packaged("docs").glob("*.md")),
    *packaged("data").rglob("README.md"),
]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_headlines_are_what_the_recordings_give():
    readme = " ".join(PAGES[0].read_text().split())
    runs = {name: run for name, run in accuracy.h100_runs().items() if "temperature 1" in name}
    scores = accuracy.score_named(runs)
    for name in runs:
        assert accuracy.gain(scores, name).shares in readme
    correct = scores.groupby("condition")["correct"].sum()
    assert f"from {correct['free']:,} to {correct['custom']:,}" in readme
    speeds = speculation.speedups(speculation.recorded("drafters-native")[0]).set_index("arm")
    assert f"decodes {speeds.speedup['combined']:.1f} times" in readme
    assert f"lookup {speeds.speedup['ngram, filtered']:.1f} times" in readme

    drawn = pd.read_csv(packaged("figures/03_accuracy_recorded.csv")).query("group in @runs")
    counts = ["group", "condition", "k", "n"]
    assert drawn[counts].values.tolist() == accuracy.rates(scores)[counts].values.tolist()


def test_only_the_stock_tag_asked_for_by_strict_is_marked():
    rates = accuracy.rates(accuracy.score_named(accuracy.h100_runs()))
    marked = rates[rates["label"].str.contains("†")]
    assert set(marked["condition"]) == {"parameter"}
    assert [group.partition(",")[0] for group in marked["group"]] == ["Real agent tools"] * 2


def test_notebooks_and_docs_import_only_the_interface():
    for path in [*PAGES, *packaged("notebooks").glob("*.ipynb")]:
        imported = re.findall(r"(?:from|import) (tooldecode[\w.]*)", path.read_text())
        assert set(imported) <= {"tooldecode", "tooldecode.studies", "tooldecode.display"}, path
