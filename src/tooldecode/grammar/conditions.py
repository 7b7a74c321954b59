"""The tag that each experimental condition puts on a request."""

import json
from functools import lru_cache

import xgrammar as xgr
from pydantic import ValidationError

from tooldecode.base.errors import InputError, unknown
from tooldecode.base.tools import declared_tools
from tooldecode.base.types import AS_SERVED, CONDITIONS, Json
from tooldecode.grammar.stock import stock_tag
from tooldecode.grammar.tag import structural_tag


def tag_for(
    condition: str, format: str, request: Json, reasoning: bool = False
) -> xgr.StructuralTag | None:
    """The tag for a chat request under `condition`, or None where decoding is free."""
    if condition == AS_SERVED:
        return _own_tag(request)
    text = tag_text(condition, format, request, reasoning)
    return xgr.StructuralTag.from_json(text) if text else None


def tag_text(condition: str, format: str, request: Json, reasoning: bool = False) -> str | None:
    """The JSON of the tag that one of CONDITIONS adds. A repeated tool set's is built once."""
    if condition not in CONDITIONS:
        raise unknown("condition", condition, [*CONDITIONS, AS_SERVED])
    tool_choice = request.get("tool_choice") or "auto"
    # Our tag also covers tools that a system message loads.
    tools = declared_tools(request) if condition == "custom" else request.get("tools")
    if condition == "free" or not tools or tool_choice == "none":
        return None
    options = {
        "tools": tools,
        "level": "function" if condition == "function" else "parameter",
        "tool_choice": tool_choice,
        "parallel": request.get("parallel_tool_calls") is not False,
        "reasoning": reasoning,
    }
    return _built(condition == "custom", format, json.dumps(options))


@lru_cache(maxsize=256)
def _built(ours: bool, format: str, options: str) -> str:
    build = structural_tag if ours else stock_tag
    return build(format, **json.loads(options)).model_dump_json()


def _own_tag(request: Json) -> xgr.StructuralTag | None:
    written = (request.get("structured_outputs") or {}).get("structural_tag")
    if not written:
        return None
    try:
        return xgr.StructuralTag.from_json(written)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(f"structured_outputs.structural_tag is not a tag: {cause}") from None
