"""The tag that vLLM applies by itself: XGrammar's built-in one, except in two formats."""

from typing import Any

import xgrammar as xgr
from xgrammar import structural_tag as parts

from tooldecode.base.errors import InputError
from tooldecode.base.tools import normalise_tools
from tooldecode.base.types import Json, Tool
from tooldecode.formats import wire_format
from tooldecode.formats.outline import Outline
from tooldecode.grammar.options import Choice, ToolChoice, check_level, resolve_choice

# XGrammar's own name for each format. vLLM uses these for all but `kimi_k3` and `hermes`.
BUILTIN = {
    "kimi_k2": "kimi",
    "kimi_k3": "kimi_k3",
    "deepseek_v3": "deepseek_r1",
    "deepseek_v31": "deepseek_v3_1",
    "deepseek_v32": "deepseek_v3_2",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v41": "deepseek_v4_1",
    "hermes": "qwen_3",
}


def stock_tag(
    format: str,
    tools: list[Tool],
    level: str = "parameter",
    tool_choice: ToolChoice = "auto",
    parallel: bool = True,
    reasoning: bool = False,
    builtin: bool = False,
) -> xgr.StructuralTag:
    """The tag of `--tool-strict-level LEVEL`.

    For `kimi_k3` and `hermes` vLLM builds a tag of its own, which is rebuilt here;
    `builtin=True` gives XGrammar's instead.
    """
    outline = wire_format(format).outline
    check_level(level)
    if format not in BUILTIN:
        raise InputError(f"There is no stock tag for the format {format!r}.")
    choice = resolve_choice(normalise_tools(tools), tool_choice)
    functions = [
        {"name": tool["function"]["name"], "parameters": tool["function"].get("parameters")}
        if level == "parameter"
        else {"name": tool["function"]["name"], "parameters": None}
        for tool in choice.tools
    ]
    if functions and not builtin and format in _VLLM_OWN:
        tag = _VLLM_OWN[format](outline, functions, choice, parallel)
        if reasoning:  # vLLM starts these two tags where the reasoning ends
            thought = parts.TagFormat(
                begin="", content=parts.AnyTextFormat(), end=outline.think_end
            )
            tag = parts.SequenceFormat(elements=[thought, tag])
        return xgr.StructuralTag(format=tag)
    mode: Any = "required" if choice.required else "auto"
    if choice.named:
        mode = {"type": "function", "function": {"name": functions[0]["name"]}}
    return xgr.get_model_structural_tag(
        BUILTIN[format],
        tools=[{"type": "function", "function": function} for function in functions],
        tool_choice=mode,
        reasoning=reasoning,
        parallel_tool_calls=parallel,
    )


def _hermes(outline: Outline, functions: list[Json], choice: Choice, many: bool) -> parts.Format:
    """Each call with or without its two newlines; required calls back to back."""
    calls = [
        parts.TagFormat(
            begin=outline.before_name.replace("\n", newline)
            + function["name"]
            + outline.before_arguments,
            content=parts.JSONSchemaFormat(
                json_schema=True if function["parameters"] is None else function["parameters"]
            ),
            end=outline.call_end.replace("\n", newline),
        )
        for function in functions
        for newline in ("\n", "")
    ]
    if choice.required:
        return _some(calls, many and not choice.named)
    return parts.TriggeredTagsFormat(
        triggers=[outline.trigger], tags=calls, stop_after_first=not many
    )


def _kimi_k3(outline: Outline, functions: list[Json], choice: Choice, many: bool) -> parts.Format:
    calls = [
        parts.TagFormat(
            begin=outline.before_name + outline.escape(function["name"]) + outline.before_index,
            content=parts.SequenceFormat(
                elements=[
                    parts.RegexFormat(pattern="[0-9]+"),
                    parts.ConstStringFormat(value=outline.before_arguments),
                    _k3_arguments(outline, function["parameters"] or {}),
                ]
            ),
            end=outline.call_end,
        )
        for function in functions
    ]
    section = parts.TagFormat(
        begin=outline.section_begin, content=_some(calls, many), end=outline.section_end
    )
    text = parts.AnyTextFormat(excludes=["<|open|>", "<|close|>", "<|end_of_msg|>"])
    return parts.SequenceFormat(
        elements=[
            parts.OptionalFormat(content=parts.ConstStringFormat(value=outline.text_begin)),
            parts.TagFormat(begin="", content=text, end=outline.text_end),
            section if choice.required else parts.OptionalFormat(content=section),
            parts.OptionalFormat(content=parts.ConstStringFormat(value=outline.turn_end)),
        ]
    )


def _k3_arguments(outline: Outline, parameters: Json) -> parts.Format:
    """Declared arguments in any order and number: nothing counts them."""
    definitions: Json = {
        key: parameters[key] for key in ("$defs", "definitions") if key in parameters
    }
    declared = parameters.get("properties") or {}
    arguments = [_k3_argument(outline, k, schema, definitions) for k, schema in declared.items()]
    one = parts.OrFormat(elements=arguments or [_k3_argument(outline, "", True, {})])
    if declared and parameters.get("required"):
        return parts.PlusFormat(content=one)
    return parts.StarFormat(content=one)


def _k3_argument(outline: Outline, key: str, schema: Json | bool, shared: Json) -> parts.Format:
    elements = outline.elements
    assert elements
    value: parts.Format = parts.AnyTextFormat(excludes=["<|close|>"])
    kind = schema.get("type") if isinstance(schema, dict) else None
    if isinstance(schema, bool) or kind not in (*elements.labels, "integer"):
        # Without one plain type, any key and any value pass.
        attributes = parts.RegexFormat(pattern=r"[^<]*<\|sep\|>")
        content = parts.SequenceFormat(elements=[attributes, value])
        return parts.TagFormat(begin="<|open|>argument ", content=content, end=elements.close)
    members = schema.get("enum", [schema.get("const")])
    longest = schema.get("maxLength")
    if kind != "string":
        value = parts.JSONSchemaFormat(json_schema={**shared, **schema})
    elif 0 < len(members) <= 256 and all(isinstance(m, str) and "<|" not in m for m in members):
        value = parts.OrFormat(elements=[parts.ConstStringFormat(value=m) for m in members])
    elif isinstance(longest, int) and longest <= 4096:
        shortest = schema.get("minLength", 0) if schema.get("minLength", 0) <= longest else 0
        value = parts.RegexFormat(pattern=f"(?:[^<]|<[^|]){{{shortest},{longest}}}")
    label = elements.labels["number" if kind == "integer" else str(kind)]
    begin = elements.before_key + outline.escape(key) + elements.before_label + label
    return parts.TagFormat(begin=begin + elements.before_value, content=value, end=elements.close)


def _some(calls: list[parts.TagFormat], many: bool) -> parts.Format:
    return parts.TagsWithSeparatorFormat(
        tags=calls, separator="", at_least_one=True, stop_after_first=not many
    )


_VLLM_OWN = {"hermes": _hermes, "kimi_k3": _kimi_k3}
