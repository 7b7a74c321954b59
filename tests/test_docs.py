"""The README and the manual, held against the files and the runs that they speak of."""

import re

import pandas as pd
import pytest

from tooldecode.base.paths import packaged
from tooldecode.studies import accuracy, limits, overhead, speculation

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

    drawn = pd.read_csv(packaged("figures/03_accuracy_recorded.csv")).query("group in @runs")
    counts = ["group", "condition", "k", "n"]
    assert drawn[counts].values.tolist() == accuracy.rates(scores)[counts].values.tolist()


def test_the_other_results_are_what_the_recordings_give():
    readme = " ".join(PAGES[0].read_text().split())
    ours = pd.concat(map(speculation.contest, speculation.recordings()[0].values()))
    for column in ("speedup", "lead_speedup"):
        gains = ours.query("arm == 'combined'")[column]
        assert " and ".join(map("{:.1f}".format, gains)) + " times as fast" in readme

    lost = limits.loss_rates(limits.replies(limits.recorded_run("agent")))
    assert f"Of {lost.n[0]} arguments" in readme
    assert f"lose {lost.k[0]}, and ours {lost.k[1]}." in readme
    noise = limits.recorded_noise()[0].query("tag == 'ours' and outcome != 'unfinished'")
    assert f"finished {noise.calls.sum():,} calls" in readme
    assert set(noise["plug-in"]) == {"as written"}

    load = overhead.load_table(overhead.load_result(None)[0], "of_free")
    kept = load.query("busiest and cache == 'warm'").set_index("condition").value
    assert f"keeps {kept['parameter']:.0%} of its speed" in readme
    assert f"{kept['plug-in']:.0%} under ours through the plug-in" in readme
    assert f"{kept['custom']:.0%} when the client sends ours" in readme


def test_only_the_stock_tag_asked_for_by_strict_is_marked():
    rates = accuracy.rates(accuracy.score_named(accuracy.h100_runs()))
    marked = rates[rates["label"].str.contains("†")]
    assert set(marked["condition"]) == {"parameter"}
    assert [group.partition(",")[0] for group in marked["group"]] == ["Real agent tools"] * 2


def test_notebooks_and_docs_import_only_the_interface():
    for path in [*PAGES, *packaged("notebooks").glob("*.ipynb")]:
        imported = re.findall(r"(?:from|import) (tooldecode[\w.]*)", path.read_text())
        assert set(imported) <= {"tooldecode", "tooldecode.studies", "tooldecode.display"}, path
