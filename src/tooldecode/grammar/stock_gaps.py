"""Where the stock tag parts from a schema. A keyword counts as enforced only if it is listed here.

This describes XGrammar 0.2.9's schema converter, and vLLM's own tag for Kimi K3.
"""

import re
from collections.abc import Iterator

from tooldecode.base.schemas import validator
from tooldecode.base.types import Json
from tooldecode.compiler.regular.string_formats import HINTS
from tooldecode.compiler.schema.gaps import Gap
from tooldecode.compiler.schema.keywords import INERT
from tooldecode.compiler.schema.nodes import Document, Node
from tooldecode.formats.base import WireFormat

# The converter reads the first of these that it finds, and nothing beside it.
DOMINANT = ("$ref", "const", "enum", "anyOf", "oneOf", "allOf")

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LENGTHS = ("minLength", "maxLength")
_OF_TYPE = {
    "string": ("pattern", "format", *_LENGTHS),
    "number": (*_BOUNDS, "multipleOf"),
    "integer": (*_BOUNDS, "multipleOf"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"),
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "dependencies", "dependentRequired"),
    ),
}
_TYPED = {keyword for keywords in _OF_TYPE.values() for keyword in keywords}
_ENFORCED = {"type", "items", "prefixItems", "minItems", "maxItems", "properties", *_BOUNDS}
_ENFORCED |= {"required", "additionalProperties", "maxProperties", "pattern", *_LENGTHS}
_FORMATS = ("email", "uuid", "uri")  # others admit too much, such as 30 February
_K3_ROOT = ("type", "properties", "required", "additionalProperties")
_READ_INTO = re.compile(
    r"\.(properties|items|prefixItems|additionalProperties|anyOf|oneOf|allOf)\b"
)


def stock_gaps(wire: WireFormat, document: Document) -> list[Gap]:
    gaps: list[Gap] = []
    # With each node, whether it is a whole argument, which some formats write raw.
    visits = [(document.root, False)]
    for node, argument in visits:
        if not isinstance(node.schema, dict):
            continue
        if node.schema.get("nullable") is True and "null" not in _types(node.schema):
            gaps.append(Gap(node.path, "nullable", "blocks", "it is ignored, so null is refused"))
        raw = argument and wire.outline.elements is not None
        if wire.name == "kimi_k3" and node is document.root:
            gaps += _k3_root(node)
        elif wire.name == "kimi_k3" and argument and _k3_skips(node.schema):
            gaps += _k3_argument(node)
            continue
        else:
            gaps += _gaps(wire, node, raw)
        inner = [(node.target(), argument)] if "$ref" in node.schema else []
        for child in node.children():
            if step := _READ_INTO.match(child.path, len(node.path)):
                is_member = step[1].endswith("roperties") and node is document.root
                inner.append((child, is_member or (argument and step[1].endswith("Of"))))
        visits += [visit for visit in inner if visit not in visits]
    return list(dict.fromkeys(gaps))


def _asserting(schema: Json) -> list[str]:
    """The keywords that can fail."""
    types = _types(schema)
    relevant = {keyword for name in types for keyword in _OF_TYPE.get(name, ())}
    idle = {"uniqueItems": False, "required": [], "properties": {}}
    if not schema.get("properties"):
        idle["additionalProperties"] = True
    return [
        keyword
        for keyword, value in schema.items()
        if keyword not in INERT
        and not keyword.startswith("x-")
        and not (keyword in idle and value == idle[keyword])
        and not (keyword == "required" and isinstance(value, bool))
        and not (keyword == "format" and value in HINTS)
        and (not types or keyword not in _TYPED or keyword in relevant)
    ]


def _types(schema: Json) -> list[str]:
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def _gaps(wire: WireFormat, node: Node, raw: bool) -> Iterator[Gap]:
    schema, path = node.schema, node.path
    keywords = _asserting(schema)
    if first := next((keyword for keyword in DOMINANT if keyword in schema), None):
        yield from _beside(node, first, [keyword for keyword in keywords if keyword != first])
        return
    types = _types(schema)
    if not types and schema.keys() & {"properties", "additionalProperties"}:
        types = ["object"]
    elif not types and schema.keys() & {"items", "prefixItems"}:
        types = ["array"]
    for keyword in keywords:
        if keyword in _TYPED and not types:
            yield Gap(path, keyword, "leaks", "it is ignored where no type is given")
        elif why := _why_not_enforced(schema, keyword, types, raw):
            yield Gap(path, keyword, "leaks", why)
        else:
            yield from _costs(wire, node, keyword)
    yield from _length_costs(node, raw) if "string" in types else ()
    if (
        raw
        and wire.name != "kimi_k3"
        and types == ["array"]
        and not schema.keys() & {"items", "prefixItems"}
    ):
        yield Gap(path, "items", "blocks", "without items, only an empty array is admitted")


def _beside(node: Node, first: str, siblings: list[str]) -> Iterator[Gap]:
    schema, path = node.schema, node.path
    if first in ("const", "enum"):
        values = schema["enum"] if first == "enum" else [schema["const"]]
        plain = [k for k in siblings if k in ("type", *_OF_TYPE["string"], *_OF_TYPE["number"])]
        siblings = [
            keyword
            for keyword in siblings
            if keyword not in plain
            or keyword == "pattern"
            or not all(map(validator({keyword: schema[keyword]}, formats=True).is_valid, values))
        ]
    else:
        branches = [node.target().schema] if first == "$ref" else schema[first]
        kinds = [_types(branch) if isinstance(branch, dict) else [] for branch in branches]
        if all(kind and set(kind) <= set(_types(schema)) for kind in kinds):
            siblings = [keyword for keyword in siblings if keyword != "type"]
        listed = ["number" if name == "integer" else name for kind in kinds for name in kind]
        if first == "oneOf" and (not all(kinds) or len(set(listed)) < len(listed)):
            yield Gap(path, first, "leaks", "it is read as anyOf, so two branches may match")
        elif first == "allOf" and len(branches) > 1:
            yield Gap(path, first, "leaks", "with more than one member, any value passes")
        elif siblings:
            yield Gap(
                path, first, "leaks", f"what stands beside it is ignored: {', '.join(siblings)}"
            )
        if "properties" in siblings:
            yield Gap(path, first, "blocks", "the properties beside it may be refused")
    for keyword in siblings:
        yield Gap(path, keyword, "leaks", f"it is ignored beside {first}")


def _why_not_enforced(schema: Json, keyword: str, types: list[str], raw: bool) -> str:
    value = schema[keyword]
    if keyword in _LENGTHS and schema.keys() & {"pattern", "format"}:
        return "it is ignored beside a pattern or a format"
    if keyword in _LENGTHS:
        swallows = "the string can run past its closing tag, so later arguments go unchecked"
        return swallows if raw else "it admits raw tabs: not JSON"
    if keyword == "pattern" and ("format" in schema or re.search(r"\(\?[=!<]|\\[bB1-9]", value)):
        return "it is ignored beside a format, and so are look-arounds and back-references"
    if keyword == "pattern" and re.search(r"(?<!\\)\.|\[\^|\\[SDW]", value):
        return "an open class admits the closing tag, a newline, or an escape that breaks it"
    if keyword == "format":
        return "" if value in _FORMATS else f"the format {value!r} is checked loosely or not at all"
    if keyword == "required":
        unlisted = set(value) - set(schema.get("properties", ()))
        return "a name that is not among the properties is not required" * bool(unlisted)
    if keyword == "additionalProperties" and value is not False and schema.get("properties"):
        return "a listed key can come again, as an additional one"
    if keyword == "multipleOf" and "number" not in types and value in range(1, 1025):
        bounds = [schema[key] for key in _BOUNDS if key in schema]
        if not bounds or (
            {"minimum", "maximum"} <= schema.keys() and max(bounds) - min(bounds) < 1e4
        ):
            return ""
    return "" if keyword in _ENFORCED else "the stock tag is not known to enforce it"


def _costs(wire: WireFormat, node: Node, keyword: str) -> Iterator[Gap]:
    """What an enforced keyword refuses or slows."""
    path, value = node.path, node.schema[keyword]
    if keyword == "properties" and wire.key_order(node.schema) != list(value):
        yield Gap(path, keyword, "blocks", "the prompt lists the keys in an order that is refused")
    elif keyword == "pattern":
        if not (value.startswith("^") and value.endswith("$")):
            yield Gap(path, keyword, "blocks", "it must match the whole string, though unanchored")
        if re.search(r"\]\{\d*,\s*([3-9]\d|\d{3,})\}", value):
            yield Gap(path, keyword, "slow", "a long counted class takes milliseconds a token")
    elif keyword in _BOUNDS and "number" in _types(node.schema):
        yield Gap(path, keyword, "blocks", "exponents and more than six decimals are refused")
    elif keyword in _BOUNDS and abs(value) >= 2**63:
        yield Gap(path, keyword, "blocks", "a bound past 64 bits with a sign does not compile")


def _length_costs(node: Node, raw: bool) -> Iterator[Gap]:
    for keyword in _LENGTHS:
        if keyword in _asserting(node.schema) and not node.schema.keys() & {"pattern", "format"}:
            if raw:
                yield Gap(node.path, keyword, "slow", "it takes milliseconds a token, or more")
            else:
                yield Gap(node.path, keyword, "blocks", 'escapes such as \\n and \\" are refused')


def _k3_root(node: Node) -> Iterator[Gap]:
    properties = node.schema.get("properties", {})
    loose = not properties or not all(_k3_typed(schema) for schema in properties.values())
    for keyword in _asserting(node.schema):
        uncounted = keyword == "required" and len({*properties, *node.schema[keyword]}) > 1
        if uncounted or (loose and keyword != "type") or keyword not in _K3_ROOT:
            why = "any argument may be written" if loose else "the arguments are not counted"
            yield Gap(node.path, keyword, "leaks", why)


def _k3_typed(schema: Json | bool) -> bool:
    return isinstance(schema, dict) and isinstance(schema.get("type"), str)


def _k3_skips(schema: Json) -> bool:
    """Whether vLLM writes this argument itself, without XGrammar's converter."""
    return not _k3_typed(schema) or schema["type"] == "string"


def _k3_argument(node: Node) -> Iterator[Gap]:
    schema = node.schema
    members = schema.get("enum", [schema.get("const")])
    plain = all(isinstance(member, str) and "<|" not in member for member in members)
    listed = _k3_typed(schema) and plain and 0 < len(members) <= 256
    bounded = _k3_typed(schema) and not listed and schema.get("maxLength", 4097) <= 4096
    for keyword in _asserting(schema):
        if bounded and keyword in _LENGTHS:
            yield from _length_costs(node, raw=True)
            yield Gap(node.path, keyword, "blocks", "the string cannot end with <")
            yield Gap(node.path, keyword, "leaks", "< and the character after it count as one")
        elif not _k3_typed(schema) or keyword not in ("type", *("enum", "const") * listed):
            yield Gap(node.path, keyword, "leaks", "vLLM's tag does not check it on this argument")
