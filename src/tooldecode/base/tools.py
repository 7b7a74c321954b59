"""Tool declarations: their several spellings, and checking arguments against them."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

from tooldecode.base.errors import InputError
from tooldecode.base.files import bad_line, read_records
from tooldecode.base.schemas import slip, subschemas
from tooldecode.base.types import Json, Tool

_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema")  # OpenAI, MCP, Anthropic


def normalise_tool(tool: Any) -> Tool:
    """An OpenAI tool, from one of those, a legacy function or an MCP tool."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict):
        raise InputError(f"a tool must be a JSON object, not {json.dumps(tool)[:60]}")
    name = function.get("name")
    if not isinstance(name, str) or not name:
        raise InputError(f"a tool has no name: {json.dumps(tool)[:60]}")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)
    if not isinstance(schema, dict | None):
        raise InputError(f"the parameters of tool {name!r} must be a JSON Schema object")
    if "function" in tool and function.get("parameters") is schema:
        return {"type": "function"} | tool
    fields = {
        "name": name,
        "description": function.get("description"),
        "parameters": schema,
        "strict": function.get("strict"),
    }
    return {"type": "function", "function": {k: v for k, v in fields.items() if v is not None}}


def normalise_tools(tools: Any) -> list[Tool]:
    if not isinstance(tools, list | tuple):
        raise InputError(f"tools must be a list, not {type(tools).__name__}")
    return [normalise_tool(tool) for tool in tools]


def name_of(tool: Tool) -> str:
    return tool["function"]["name"]


def parameters_of(tool: Tool) -> Json:
    """A tool's schema. Leaving it out declares an empty parameter list, as in OpenAI's API."""
    schema = tool["function"].get("parameters")
    return {"type": "object", "properties": {}} if schema is None else schema


def declared_tools(request: Json) -> list[Tool]:
    """A request's `tools`, and those that its system messages load, as Kimi K3's may."""
    loaded = (
        normalise_tools(message["tools"])
        for message in request.get("messages", ())
        if message.get("role") in ("system", "developer") and message.get("tools")
    )
    return [*(request.get("tools") or []), *chain.from_iterable(loaded)]


def read_tools(path: str | Path, text: str | None = None) -> list[tuple[int, Tool]]:
    """The distinct tools in a tools array, a file of requests or an MCP `tools/list` result.

    Each comes with the line at which its record starts.
    """
    found: dict[str, tuple[int, Tool]] = {}
    for line, record in read_records(path, text):
        try:
            for tool in normalise_tools(_tools_in(record)):
                found.setdefault(json.dumps(tool), (line, tool))
        except InputError as error:
            raise bad_line(path, line, error) from None
    if not found:
        raise bad_line(path, 1, "the file declares no tools")
    return list(found.values())


def _tools_in(record: Any) -> Any:
    if not isinstance(record, dict) or "name" in record:
        return [record]
    for envelope in ("body", "request", "result"):  # OpenAI batch, K2VV, JSON-RPC
        if isinstance(record.get(envelope), dict):
            return _tools_in(record[envelope])
    if record.keys() & {"tools", "functions", "messages"}:
        return record.get("tools") or record.get("functions") or []
    return [record]


def check_schema(tool: Tool) -> None:
    """Refuse the common slips that make a schema unusable, before any request is spent on it.

    The whole metaschema would take milliseconds a tool, and refuse schemas that do work.
    """
    for node in subschemas(parameters_of(tool)):
        for keyword, value in node.items():
            if problem := slip(keyword, value):
                raise InputError(f"the schema of tool {name_of(tool)!r} has {problem}")
