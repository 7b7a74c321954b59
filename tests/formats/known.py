"""The golden calls, and tools under which given calls are valid."""

import json
from pathlib import Path

from tooldecode import Call


def golden(format):
    """Each turn's calls, with their text."""
    text = (Path(__file__).parents[1] / "data" / "golden-calls.jsonl").read_text(encoding="utf-8")
    rows = [row for row in map(json.loads, text.splitlines()) if row["format"] == format]
    assert rows
    return [([Call(**call) for call in row["calls"]], row["wire"]) for row in rows]


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(v) for key, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0]) if value else {}}
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number"}
    return {"type": kinds.get(type(value), "null")}


def tools_for(calls):
    schemas = {}
    for call in calls:
        schemas.setdefault(call.name, {}).update(call.arguments)
    return [
        {"type": "function", "function": {"name": name, "parameters": schema_of(arguments)}}
        for name, arguments in schemas.items()
    ]
