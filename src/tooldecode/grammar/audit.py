"""What a tag lets through, refuses or slows, for a user's own tools."""

import re
from dataclasses import dataclass

from tooldecode.base.tools import name_of, normalise_tools, parameters_of
from tooldecode.base.types import Call, Tool
from tooldecode.compiler.schema.gaps import Effect, Gap, Harm
from tooldecode.compiler.schema.nodes import Document
from tooldecode.formats import wire_format
from tooldecode.formats.base import WireFormat
from tooldecode.grammar.calls import tool_grammar
from tooldecode.grammar.misreads import Misread, misreads
from tooldecode.grammar.stock_gaps import stock_gaps

MAX_EXAMPLES = 40  # searched for in one audit; each takes some tens of milliseconds

_SUGGESTIONS = {
    "uniqueItems": "Give the items an enum of up to 10 values, or drop repeats in the tool.",
    "multipleOf": "Count in whole units (cents, say), or bound the range to 256 multiples.",
    "pattern": "Use plain classes, groups and small counts, or check the value in the tool.",
    "patternProperties": "Use up to 4 plain patterns, or list the keys under properties.",
    "format": "State the rule as a pattern, or check the value in the tool.",
    "minLength": "State the length in the pattern, or check it in the tool.",
    "maxLength": "Lower the limit, drop the pattern or format, or check the length in the tool.",
    "additionalProperties": "List the arguments, or move the free-form ones into one object.",
    "minProperties": "List the keys under properties, or take an array of pairs.",
    "contains": "Lower the counts, or make the needed item an argument of its own.",
    "oneOf": "Give each branch a required property with a const of its own.",
    "unevaluatedProperties": "Use additionalProperties in each branch.",
    "unevaluatedItems": "Use items.",
    "parameters": "Look for constraints that contradict each other, or endless required nesting.",
}
_MISREAD_SUGGESTIONS = {
    "$ref": "Inline the definition, or serve with the plug-in.",
    "name": "Rename the tool.",
    "properties": "Rename the argument.",
    "additionalProperties": "List every argument under the top-level properties.",
}


@dataclass(frozen=True)
class Finding:
    tool: str
    path: str  # JSON path, within the tool's parameters, of the subschema that has the keyword
    keyword: str
    effect: Effect  # "leaks" invalid calls, "blocks" valid ones, is "slow", or they are "misread"
    detail: str
    suggestion: str
    example: Call | None = None  # admitted though invalid, or valid though refused or misread
    harm: Harm = "medium"
    change: str = ""  # what the parser makes of the example


def audit(
    format: str,
    tools: list[Tool],
    stock: bool = False,
    examples: bool = True,
    plug_in: bool = False,
) -> list[Finding]:
    """The findings about our tag, or with `stock` about the one that vLLM applies.

    Under our tag, a finished call can fail validation only at a keyword that is listed as leaking,
    and vLLM's parser changes it only where it is listed as misread. `plug_in` leaves out what the
    plug-in cures.
    """
    wire = wire_format(format)
    findings: list[Finding] = []
    for tool in normalise_tools(tools):
        gaps = ours = tool_grammar(wire, tool).gaps
        if stock:
            gaps = _stock_gaps(wire, tool)
        shared = _distinct(ours)
        for place, gap in _distinct([*gaps, *misreads(wire, tool, plug_in and not stock)]).items():
            suggestion = _SUGGESTIONS.get(gap.keyword, "Simplify it, or check it in the tool.")
            if gap.effect == "misread":
                fallback = "State one plain type, or serve with the plug-in."
                suggestion = _MISREAD_SUGGESTIONS.get(gap.keyword, fallback)
            elif place not in shared:
                suggestion = "Serve our tag in place of the stock tag."
            wanted = examples and gap.effect != "slow" and len(findings) < MAX_EXAMPLES
            example = _example(wire, tool, gap, stock) if wanted else None
            harm = "low" if gap.effect == "slow" else gap.harm
            change = gap.change if isinstance(gap, Misread) else ""
            findings.append(
                Finding(name_of(tool), *place, gap.detail, suggestion, example, harm, change)
            )
    return findings


def _distinct(gaps: list[Gap]) -> dict[tuple[str, str, Effect], Gap]:
    return {(g.path, g.keyword, g.effect): g for g in sorted(gaps, key=lambda gap: gap.path)}


def _stock_gaps(wire: WireFormat, tool: Tool) -> list[Gap]:
    # Imported on use, here and below: auditing sound tools for our tag has no need of torch.
    from tooldecode.grammar.check import accepts
    from tooldecode.grammar.stock import stock_tag

    gaps = stock_gaps(wire, Document(parameters_of(tool), as_written=True))
    try:
        accepts(stock_tag(wire.name, [tool]), "")
    except RuntimeError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).strip().splitlines()[0])
        gaps.append(Gap("$", "parameters", "blocks", f"the stock tag does not compile: {cause}"))
    return gaps


def _example(wire: WireFormat, tool: Tool, gap: Gap, stock: bool) -> Call | None:
    from tooldecode.grammar.examples import find_example
    from tooldecode.grammar.stock import stock_tag
    from tooldecode.grammar.tag import structural_tag

    return find_example(wire, tool, gap, stock_tag if stock else structural_tag)
