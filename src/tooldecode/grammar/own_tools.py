"""A user's own tools, read one way for the command and for the notebooks."""

import json
from pathlib import Path
from typing import Any

from tooldecode.base import paths
from tooldecode.base.errors import InputError
from tooldecode.base.files import bad_line
from tooldecode.base.tools import read_tools
from tooldecode.base.types import Json, Tool
from tooldecode.formats import wire_format
from tooldecode.grammar.audit import MAX_EXAMPLES, Finding, audit

Source = str | Path | Json | list[Any]  # a file's path, its text, or the value that it holds


def load_tools(source: Source) -> list[Tool]:
    """One tool, an array of them, requests or an MCP `tools/list` result, as OpenAI's tools."""
    return [tool for _, tool in _read(source)[1]]


def audit_source(format: str, source: Source, stock: bool = False) -> tuple[int, list[Finding]]:
    """How many tools there are, and their findings. A schema that is refused is named by line."""
    wire_format(format)
    name, tools = _read(source)
    findings: list[Finding] = []
    for line, tool in tools:
        try:
            findings += audit(format, [tool], stock, len(findings) < MAX_EXAMPLES)
        except InputError as error:
            raise bad_line(name, line, error) from None
    return len(tools), findings


def _read(source: Source) -> tuple[str | Path, list[tuple[int, Tool]]]:
    if not isinstance(source, str | Path):
        try:
            source = json.dumps(source, indent=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"The tools are not JSON: {error}.") from None
        return "The tools", read_tools("The tools", source)
    if isinstance(source, str):
        text, source = source.removeprefix("\n"), source.strip("\ufeff \t\r\n")
        if not source or "\n" in source or source.startswith(("{", "[")):
            try:
                return "The pasted text", read_tools("The pasted text", text)
            except InputError as error:
                hint = ' Paste between r""" and """, where Python leaves backslashes alone.'
                raise InputError(f"{error}{hint * ('not valid JSON' in str(error))}") from None
    path = paths.locate(source)
    return path, read_tools(path)
