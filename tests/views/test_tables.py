import csv
import io
import re
import shutil
import subprocess

import mistune
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from tooldecode.base import escape
from tooldecode.display import tables

render = mistune.create_markdown(escape=False, plugins=["table", "math", "strikethrough", "url"])
PIECES = [
    *"\\`*_[]()|~#!&<>$\"'={}%^a ",
    "<script>",
    "&amp;",
    "$$",
    "```",
    "<｜DSML｜",
    " https://a.test",
]
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map(
    lambda pieces: f"a{''.join(pieces)}z"
)


def cells(html):
    page = BeautifulSoup(html, "html.parser")
    assert {tag.name for tag in page.select("td *, th *")} <= {"span"}
    # MathJax reads each run of text on its own.
    mathematics = [run for run in page.strings if re.search(r"\$.*\$|\\[(\[]", run)]
    assert page.select(".mathjax_ignore") or not mathematics
    return [cell.get_text() for cell in page.select("th, td")]


@given(hostile)
def test_a_cell_reads_the_same_in_markdown_and_html(text):
    frame = pd.DataFrame({text: [text], "n": [1]})
    assert cells(render(tables.to_markdown(frame))) == [text, "n", text, "1"]
    assert cells(tables.to_html(frame)) == [text, "n", text, "1"]


@given(hostile)
def test_text_cannot_close_its_code_span_or_block(text):
    for quoted, expected in ((escape.code, text), (escape.code_block, text + "\n")):
        page = BeautifulSoup(render(f"before {quoted(text)} after"), "html.parser")
        assert [code.get_text() for code in page.select("code")] == [expected]


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("=1+1", "'=1+1"),
        (" @sum", "' @sum"),
        ("-2+3", "'-2+3"),
        ("\t=1", "\\t=1"),
        ("-2.5", "-2.5"),
        ('a,"b"\nc', 'a,"b"\nc'),
        ("\ud800", "\\ud800"),
    ],
)
def test_csv_holds_no_formula(text, field):
    frame = pd.DataFrame({"text": pd.Series([text], dtype=object), "share": [-1 / 3]})
    rows = list(csv.reader(io.StringIO(tables.to_csv(frame))))
    assert rows == [["text", "share"], [field, str(-1 / 3)]]


def test_latex_escapes_text_and_aligns_numbers():
    frame = pd.DataFrame({"tool": [r"[a]_\input{x} & 5% $"], "ms": [1234.5678], "gap": [None]})
    latex = tables.to_latex(frame.set_index("tool"), caption="#1")
    assert r"{[}a{]}\_\textbackslash{}input\{x\} \& 5\% \$ & 1,235 &  \\" in latex
    assert r"\begin{tabular}{lrl}" in latex
    assert r"\caption{\#1}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_pdflatex_sets_any_text_within_the_line(tmp_path):
    every = "".join(map(chr, [*range(0x180), *range(0x2010, 0x2030)])) + "天😀｜▁≤≥−μ↵✓✗→€"
    texts = [every[start : start + 50] for start in range(0, len(every), 50)]
    frame = pd.DataFrame({"text": [*texts, "\n--flag 天"], "long": "some words " * 9})
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{array,booktabs,graphicx}\begin{document}"
        + tables.to_latex(frame, caption="✗\n天")
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    assert escape.latex("--flag 天") == r"-{}-flag \textbackslash{}u5929"


def test_row_labels_are_kept_and_row_numbers_dropped():
    frame = pd.DataFrame({"n": [1, 2]})
    assert tables.to_csv(frame.iloc[1:]) == "n\n2\n"
    assert tables.to_csv(frame.set_axis(["a", "b"])) == ",n\na,1\nb,2\n"
