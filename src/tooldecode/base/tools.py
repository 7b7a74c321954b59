"""Tool declarations: their several spellings, and checking arguments against them."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tooldecode.base.errors import InputError
from tooldecode.base.files import bad_line, read_records
from tooldecode.base.types import Json, Tool

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema")  # OpenAI, MCP, Anthropic
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "multipleOf")
_SHAPES: dict[str, Any] = dict.fromkeys(_BOUNDS, (int, float)) | {
    "properties": dict,
    "required": list,
    "enum": list,
    "pattern": str,
}
_HOLD_SCHEMAS = (
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "if",
    "then",
    "else",
    "contains",
)
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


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


def read_tools(path: str | Path) -> list[tuple[int, Tool]]:
    """The distinct tools in a tools array, a file of requests or an MCP `tools/list` result.

    Each comes with the line at which its record starts.
    """
    found: dict[str, tuple[int, Tool]] = {}
    for line, record in read_records(path):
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
    """Refuse the common slips that make a schema unusable, which would be blamed on the model.

    The whole metaschema would take milliseconds a tool, and refuse schemas that do work.
    """
    pending: list[Any] = [parameters_of(tool)]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            if slip := _slip(node):
                raise InputError(f"the schema of tool {name_of(tool)!r} has {slip}")
            pending += [node[key] for key in _HOLD_SCHEMAS if key in node]
            pending += [
                list(node[key].values()) for key in _NAME_SCHEMAS if isinstance(node.get(key), dict)
            ]


def _slip(node: Json) -> str | None:
    if re.match(r"\w+://", str(node.get("$ref"))):
        return f"the remote $ref {node['$ref']!r}, which is never fetched; put it under $defs"
    named = node.get("type", [])
    for name in named if isinstance(named, list) else [named]:
        if name not in _TYPES:
            return f"the type {name!r}, which is not one of {', '.join(_TYPES)}"
    for keyword, value in node.items():
        if not isinstance(value, _SHAPES.get(keyword, object)):
            return f"{json.dumps(value)[:60]} for `{keyword}`, which JSON Schema does not allow"
    return None


def validator(schema: Json, formats: bool = False) -> "Validator":
    """A `jsonschema` validator that raises on a remote `$ref` instead of fetching it.

    `format` is only an annotation in JSON Schema, so it is checked on request.
    """
    return _validator(json.dumps(schema), formats)


@lru_cache(maxsize=1024)
def _validator(schema_text: str, formats: bool) -> "Validator":
    # Imported here because jsonschema builds its format checkers on import, which is slow.
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_text)
    draft = validator_for(schema, default=Draft202012Validator)
    checker = Draft202012Validator.FORMAT_CHECKER if formats else None
    return draft(schema, registry=Registry(), format_checker=checker)
