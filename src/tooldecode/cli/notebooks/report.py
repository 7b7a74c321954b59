"""Executed notebooks as one HTML page that needs no other file and no network."""

import html
import re
from pathlib import Path

from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from tooldecode.cli.notebooks.execute import read_notebook

EXECUTED = ".executed.ipynb"

_STYLE = """
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; color: #222; background: #fff;
       font: 16px/1.55 system-ui, sans-serif; }
section { border-top: 2px solid #ddd; margin-top: 3rem; }
a { color: #0072b2; }
img { max-width: 100%; height: auto; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: 0; padding: .6rem .8rem;
      font-size: 13px; line-height: 1.4; }
code { font-size: .88em; overflow-wrap: anywhere; }
.input, .output_area { margin: .8rem 0; overflow-x: auto; }
.highlight { border-radius: 4px; }
.anchor-link, .prompt { display: none; }
table { border-collapse: collapse; font-size: 14px; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; vertical-align: top; }
"""


def write_report(folder: Path) -> Path:
    """Gather every executed notebook in `folder`, from this run and earlier ones."""
    exporter = HTMLExporter(template_name="basic", embed_images=True)
    links, sections = [], []
    for path in sorted(folder.glob(f"*{EXECUTED}")):
        name = html.escape(path.name.removesuffix(EXECUTED))
        body, _ = exporter.from_notebook_node(read_notebook(path))
        body = re.sub(r'href="([\w-]+)\.ipynb"', r'href="#\1"', body)
        # A link to another file of the checkout would break once the page is passed on.
        body = re.sub(r'<a href="\.\./[^"]*">(.*?)</a>', r"\1", body)
        links.append(f'<li><a href="#{name}">{name}</a></li>')
        sections.append(f'<section id="{name}">{body}</section>')
    title = html.escape(f"tooldecode report: profile {folder.name}")
    style = _STYLE + HtmlFormatter().get_style_defs(".highlight")
    report = folder / "report.html"
    report.write_text(
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{style}</style></head>\n<body><h1>{title}</h1><ul>{''.join(links)}</ul>\n"
        f"{''.join(sections)}</body></html>\n",
        encoding="utf-8",
    )
    return report
