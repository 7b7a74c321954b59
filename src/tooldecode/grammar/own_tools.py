"""A user's own tools, read one way for the command and for the notebooks."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tooldecode.base import paths
from tooldecode.base.errors import InputError
from tooldecode.base.files import bad_line
from tooldecode.base.tools import read_tools
from tooldecode.base.types import Json, Tool
from tooldecode.formats import wire_format
from tooldecode.grammar.audit import MAX_EXAMPLES, Finding, audit_tool
from tooldecode.grammar.causes import ExampleBudget

Source = str | Path | Json | list[Any]  # a file's path, its text, or the value that it holds


class Read(NamedTuple):
    name: str | Path
    tools: list[tuple[int, Tool]]  # each with its line


def load_tools(source: Source) -> list[Tool]:
    """One tool, an array of them, requests or an MCP `tools/list` result, as OpenAI's tools."""
    return [tool for _, tool in read_source(source).tools]


def audit_source(format: str, source: Source, stock: bool = False) -> tuple[int, list[Finding]]:
    """How many tools there are, and their findings."""
    read = read_source(source)
    return len(read.tools), audit_read(format, read, stock)


def audit_read(
    format: str, read: Read, stock: bool, plug_in: bool = False, examples: int = MAX_EXAMPLES
) -> list[Finding]:
    """Past the first `examples`, each cause gets one. A schema that is refused is named by line."""
    wire, budget, findings = wire_format(format), ExampleBudget(examples), []
    for line, tool in read.tools:
        try:
            for finding in audit_tool(wire, tool, stock, plug_in, budget.wants):
                budget.note(finding)
                findings.append(finding)
        except InputError as error:
            raise bad_line(read.name, line, error) from None
    return findings


def read_source(source: Source) -> Read:
    if not isinstance(source, str | Path):
        try:
            source = json.dumps(source, indent=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"The tools are not JSON: {error}.") from None
        return Read("The tools", read_tools("The tools", source))
    if isinstance(source, str):
        text, source = source.removeprefix("\n"), source.strip("\ufeff \t\r\n")
        if not source or "\n" in source or source.startswith(("{", "[")):
            try:
                return Read("The pasted text", read_tools("The pasted text", text))
            except InputError as error:
                hint = ' Paste between r""" and """, where Python leaves backslashes alone.'
                raise InputError(f"{error}{hint * ('not valid JSON' in str(error))}") from None
    path = paths.locate(source)
    return Read(path, read_tools(path))
