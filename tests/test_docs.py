"""The README and the manual, held against the files and the runs that they speak of."""

import re

import pandas as pd
import pytest

from tooldecode.base.paths import packaged
from tooldecode.display.comparison import recorded_models
from tooldecode.scoring.scores import score, summarise

PAGES = [packaged("README.md"), *sorted(packaged("docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_headline_accuracy_is_what_the_recorded_runs_score():
    totals = summarise(pd.concat(map(score, recorded_models()))).set_index("condition")
    readme = " ".join(PAGES[0].read_text().split())
    for row in totals.loc[["free", "custom"]].itertuples():
        assert f"{row.valid} of {row.attempted}" in readme
    custom = totals.loc["custom"]
    assert custom.attempted - custom.valid == custom.truncated
    assert f"the other {custom.truncated:.0f} hit the token limit" in readme
    assert f"from {totals.correct['free']} to {totals.correct['custom']}" in readme
