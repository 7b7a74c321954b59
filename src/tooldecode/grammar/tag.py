"""This project's own structural tag: free text, then calls that pass their schemas."""

import xgrammar as xgr
from xgrammar import structural_tag as parts

from tooldecode.base.errors import InputError
from tooldecode.base.tools import name_of, normalise_tools, parameters_of
from tooldecode.base.types import Json, Tool
from tooldecode.compiler.ebnf.spelling import marker_stems
from tooldecode.formats import wire_format
from tooldecode.grammar.calls import Calls
from tooldecode.grammar.options import ToolChoice, check_level, resolve_choice


def structural_tag(
    format: str,
    tools: list[Tool],
    level: str = "parameter",
    tool_choice: ToolChoice = "auto",
    parallel: bool = True,
    reasoning: bool = False,
) -> xgr.StructuralTag:
    """A tag under which a finished call is valid, but for the keywords that `audit` names.

    level: "parameter" enforces the arguments' schemas; "function" only that they are an object.
    tool_choice: "auto", "required", "none", a tool's name, or OpenAI's object that names one.
    parallel: whether a turn may hold several calls. A named choice is always one.
    reasoning: whether the turn begins with reasoning.
    """
    wire = wire_format(format)
    outline = wire.outline
    check_level(level)
    choice = resolve_choice(normalise_tools(tools), tool_choice)
    grammar = Calls(wire, level == "parameter").text(choice.tools, parallel and not choice.named)
    _check_names(choice.tools)
    if choice.required and not grammar:
        names = ", ".join(repr(name_of(tool)) for tool in choice.tools)
        raise InputError(f"A call is required, but no arguments pass the schema of {names}.")

    calls = parts.TagFormat(
        begin=outline.section_begin or outline.trigger,
        content=parts.GrammarFormat(grammar=grammar),
        # Without a section, a model that writes the separator must still be able to stop.
        end=outline.section_end or ["", outline.separator],
    )
    # Text holds no marker, so that no parser can find a call that the grammar did not see.
    thinking = [outline.think_begin, outline.think_end] * outline.prompt_opens_think
    stems = list(marker_stems([*wire.markers, *thinking]))
    text = parts.AnyTextFormat(excludes=stems)

    turn: list[parts.Format] = []
    if reasoning:
        thought = parts.AnyTextFormat(excludes=list(marker_stems(wire.markers)))
        turn.append(parts.TagFormat(begin="", content=thought, end=outline.think_end))
    if outline.text_end:  # the text is a block of its own, even before a required call
        turn += [_optional(outline.text_begin), text, _optional(outline.text_end)]
        if grammar:
            turn.append(calls if choice.required else parts.OptionalFormat(content=calls))
        turn.append(_optional(outline.turn_end))
    elif choice.required:
        turn += [_optional("\n\n"), calls] if reasoning or outline.lead else [calls]
    elif grammar:
        trigger = next(stem for stem in stems if outline.trigger.startswith(stem))
        others = [stem for stem in stems if stem != trigger]
        turn.append(
            parts.TriggeredTagsFormat(
                triggers=[trigger], tags=[calls], excludes=others, stop_after_first=True
            )
        )
    else:
        turn.append(text)
    return xgr.StructuralTag(format=parts.SequenceFormat(elements=turn))


def _check_names(tools: list[Tool]) -> None:
    schemas: dict[str, Json] = {}
    for tool in tools:
        schema = parameters_of(tool)
        if schemas.setdefault(name_of(tool), schema) != schema:
            raise InputError(f"Two tools are named {name_of(tool)!r}, with different parameters.")


def _optional(text: str) -> parts.Format:
    return parts.OptionalFormat(content=parts.ConstStringFormat(value=text))
