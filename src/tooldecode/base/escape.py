"""Keep untrusted text, such as model output and tool names, from being read as markup."""

import re

_MARKDOWN = {character: "\\" + character for character in "`*_[]|~#!"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
    "\n": "<br>",
    # MathJax runs after Markdown and ignores its escapes, but never pairs across elements.
    "$": "<span>&#36;</span>",
    "\\": "<span>&#92;</span>",
}
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, a bare [ or * would be read as its argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": r" \leavevmode\newline{}",
    # JSON's quotes stay straight.
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    # pdfLaTeX knows none of these, and the first two are in DeepSeek's markers.
    "｜": r"\textbar{}",
    "▁": r"\_",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
    "μ": r"\textmu{}",
    "↵": r"$\hookleftarrow$",
    "✓": r"$\surd$",
    "✗": r"$\times$",
}
# Whatever else is not ASCII, a Western accented letter or common punctuation stops pdfLaTeX.
_NOT_IN_LATEX = re.compile(
    r"[^\0-\x7fÀ-ÏÑ-Ýß-ïñ-ýÿµ·°±§£€©–—…“”‘’→" + re.escape("".join(_LATEX)) + "]"
)
_LIGATURE = re.compile(r"([-',])(?=\1)")  # `--flag` is not a dash
_AUTOLINK = re.compile(r":(?=//)|(?<=www)\.|@", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?%?", re.IGNORECASE)


def visible(text: str) -> str:
    """Spell out control characters and lone surrogates, which no file format takes as they are."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]", _spelled, text)


def _spelled(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def markdown(text: str) -> str:
    escaped = visible(text).translate(str.maketrans(_MARKDOWN))
    return _AUTOLINK.sub(lambda match: f"&#{ord(match[0])};", escaped)


def code(text: str) -> str:
    """An inline Markdown code span that `text` cannot close."""
    fence = "`" * (_longest_backtick_run(text) + 1)
    text = visible(text).replace("\n", "\\n")
    pad = " " if "`" in text or not text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def code_block(text: str, language: str = "text") -> str:
    """A fenced Markdown block that `text` cannot close."""
    fence = "`" * max(3, _longest_backtick_run(text) + 1)
    return f"\n\n{fence}{language}\n{visible(text)}\n{fence}\n\n"


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def visible_in_latex(text: str) -> str:
    return _NOT_IN_LATEX.sub(_spelled, visible(text))


def latex(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", visible_in_latex(text).translate(str.maketrans(_LATEX)))


def spreadsheet(text: str) -> str:
    """A CSV field that a spreadsheet will not run as a formula."""
    text = visible(text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        return "'" + text
    return text
