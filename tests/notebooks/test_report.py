"""The report as a browser shows it."""

import shutil

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import sync_playwright

from tooldecode.cli.notebooks.report import EXECUTED, write_report
from tooldecode.display.tables import to_html

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
LINKS = (
    "[here](#limits) [there](b.ipynb#Limits) [whole](../notebooks/b.ipynb) [gone](c.ipynb) "
    "[docs](../docs/tags.md) [web](https://example.org/a.ipynb)"
)
CALL = '{"name":"get_weather","arguments":' + "x" * 200


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    table = pd.DataFrame({f"measure{n}": [1234.5] for n in range(10)} | {"call": [CALL]})
    for name in "ab":
        output = new_output("display_data", {"text/html": to_html(table)})
        cells = [new_markdown_cell(f"# On {name}\n{LINKS}\n## Limits")]
        cells.append(new_code_cell("folded_away()", outputs=[output]))
        nbformat.write(new_notebook(cells=cells), folder / f"{name}{EXECUTED}")
    return write_report(folder)


def test_every_link_leads_somewhere(report):
    page = BeautifulSoup(report.read_text(), "html.parser")
    assert {a.text: a["href"] for a in page.select("nav a, #a p a")} == {
        "On a": "#a",
        "On b": "#b",
        "here": "#a/limits",
        "there": "#b/limits",
        "whole": "#b",
        "web": "https://example.org/a.ipynb",
    }
    assert all(page.find(id=a["href"][1:]) for a in page.select("a[href^='#']"))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")
def test_code_is_folded_and_a_wide_table_is_whole(report):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.goto(report.as_uri())
        assert not page.locator(".input").first.is_visible()
        page.locator("summary").first.click()
        assert page.locator(".input").first.inner_text().strip() == "folded_away()"
        assert page.locator("td").last.inner_text() == CALL
        table, room = (page.locator(part).first.bounding_box() for part in ("table", ".wide"))
        assert table["width"] <= room["width"] + 1 and room["x"] >= 0
