import io
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tooldecode.display.export import SIZES, Plot
from tooldecode.display.style import label

NAME = r"<b>$\frac{$ & co"  # invalid as mathematics, and markup in SVG


def bars(data, ax):
    ax.set_xscale("log")
    return ax.barh([label(name) for name in data["tool"]], data["calls"])


PLOT = Plot(
    bars,
    pd.DataFrame({"tool": [NAME, "=cmd()", "天气｜"], "calls": [3, 40, 5000]}),
    title="From $1 to $2: a finding so long that it takes more than one line at every size, "
    "the slide's included, and has to be wrapped",
    caption="The method.",
    provenance="Measured live",
    model="granite-4.0-350m",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return PLOT.save(tmp_path_factory.mktemp("figures"), "calls").parent


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.filterwarnings("error")  # such as a glyph that the font lacks
def test_the_same_data_gives_the_same_bytes(folder, tmp_path):
    PLOT.save(tmp_path, "calls")
    assert len(contents(folder)) == 5 * 3 + 4
    assert contents(tmp_path) == contents(folder)


def test_svg_holds_real_text_as_it_was_written(folder):
    svg = ElementTree.parse(folder / "calls.svg")
    texts = [node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert {NAME, "\\u5929\\u6c14|", "1,000", "Measured live"} <= set(texts)
    assert any(text.startswith("From $1 to $2") for text in texts)


@pytest.mark.skipif(not shutil.which("pdffonts"), reason="needs pdffonts, from poppler-utils")
def test_pdf_embeds_truetype_fonts(folder):
    listing = subprocess.check_output(["pdffonts", folder / "paper/calls.pdf"], text=True)
    fonts = listing.splitlines()[2:]
    assert fonts
    assert all("TrueType" in font and font.split()[-5] == "yes" for font in fonts)


@pytest.mark.parametrize("size", SIZES)
def test_nothing_runs_off_the_page(folder, size):
    image = Image.open(folder / ("" if size == "blog" else size) / "calls.png").convert("L")
    assert image.width == {"blog": 1400, "paper": 1050, "slide": 1920}[size]
    left, top, right, bottom = image.point(lambda shade: 255 - shade).getbbox()
    assert min(left, top, image.width - right, image.height - bottom) >= 4


@pytest.mark.parametrize(("place", "width"), [("bare", 1400), ("bare/paper", 1050)])
def test_a_bare_figure_keeps_the_model_and_has_no_title_footer_or_band(folder, place, width):
    svg = (folder / place / "calls.svg").read_text()
    assert PLOT.model in svg and "From $1" not in svg and "Measured live" not in svg
    ink = np.asarray(Image.open(folder / place / "calls.png").convert("L")) < 250
    rows = np.flatnonzero(ink.any(axis=1))
    blank = np.diff([-1, *rows, len(ink)]) - 1
    assert ink.shape[1] == width and min(blank[0], blank[-1]) > 0 and blank.max() < 25
    text = (folder / "bare/calls.txt").read_text()
    assert text == f"{PLOT.title}. The method.\n\nMeasured live\n"


def test_a_tall_stack_of_panels_stays_readable_on_a_slide(tmp_path):
    def three(data, axes):
        return [bars(data, ax) for ax in axes]

    replace(PLOT, draw=three, panels=3, stack=True, share="y", height=0.35).save(tmp_path, "tall")
    sizes = re.findall(
        r"font(?:-size)?: (?:700 )?([\d.]+)px", (tmp_path / "slide/tall.svg").read_text()
    )
    assert min(map(float, sizes)) >= 11


def test_powers_of_ten_are_thinned_only_where_they_would_touch(tmp_path):
    def wide(data, ax):
        bars(data, ax)
        ax.set_xlim(0.5, 3e5)

    def labels(svg):
        return set(re.findall(r">(10*(?:,000)?)</text>", (tmp_path / svg).read_text()))

    long_names = PLOT.data.assign(tool=["a rather long name for a tool", "b", "c"])
    replace(PLOT, draw=wide, data=long_names).save(tmp_path, "wide")
    assert labels("wide.svg") == {"1", "10", "100", "1,000", "10,000", "100,000"}
    assert labels("paper/wide.svg") == {"1", "100", "10,000"}


def test_numbers_and_caption_come_with_the_figure(folder):
    numbers = pd.read_csv(folder / "calls.csv")
    assert numbers.to_dict("list") == {"tool": [NAME, "'=cmd()", "天气｜"], "calls": [3, 40, 5000]}
    assert (folder / "calls.caption.md").read_text().endswith("The method.\n\nMeasured live\n")


def test_labels_are_safe_outside_the_house_style_too():
    figure = Figure()
    bars(PLOT.data.assign(tool=[r"$\frac{$", "b", "c"]), figure.subplots())
    figure.savefig(io.BytesIO(), format="png")
    assert figure.axes[0].get_yticklabels()[0].get_text() == r"\$\frac{\$"
