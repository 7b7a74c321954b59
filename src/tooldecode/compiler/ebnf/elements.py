"""A tool's arguments in one wire format: as JSON, or as an element for each."""

from dataclasses import replace

from tooldecode.compiler.ebnf.objects import keys_of, members_rule
from tooldecode.compiler.ebnf.rules import Rule, Way
from tooldecode.compiler.ebnf.spelling import Spelling
from tooldecode.compiler.ebnf.strings import string_rule
from tooldecode.compiler.ebnf.values import Values
from tooldecode.compiler.schema.gaps import Gap
from tooldecode.compiler.schema.shapes import (
    Array,
    Boolean,
    Null,
    Number,
    Object,
    Pattern,
    Shape,
    Terms,
    Text,
)
from tooldecode.formats.outline import Elements

_TYPE_NAMES = {Null: "null", Boolean: "boolean", Number: "number", Array: "array", Object: "object"}
_ATTRIBUTE = '^[^"<>&\\x00-\\x1f]+$'  # a key that needs no escaping between an element's quotes


def arguments_rule(values: Values, terms: Terms) -> Rule:
    """The arguments of a tool, and what ends its call."""
    outline = values.wire.outline
    shapes = [case for case in values.analysis.cases(terms) if isinstance(case, Object)]
    if (elements := outline.elements) is None:
        return values.rules.add((values.json(list(shapes)), outline.call_end))
    return values.objects(shapes, lambda shape: _elements(values, shape, elements))


def _elements(values: Values, shape: Object, element: Elements) -> Rule:
    rules, outline, keys = values.rules, values.wire.outline, keys_of(shape, values.analysis)
    gaps, members = list(keys.gaps), {}
    for name, terms in keys.named.items():
        written = outline.escape(name)
        if '"' in written or any(stem in written for stem in values.stems):
            why = f"{values.wire.name} cannot write the key {name!r}"
            gaps += shape.gaps_in("properties", "blocks", why)
        elif cases := values.analysis.cases(terms):
            members[name] = rules.add(
                (written + element.before_label, _labelled(values, cases, element))
            )
    attribute = Spelling(element.before_label, values.stems, quoted=False)
    safe = (Pattern(_ATTRIBUTE, _ATTRIBUTE),)
    extra = rules.add(
        *(
            (
                string_rule(rules, replace(key, patterns=key.patterns + safe), attribute),
                _labelled(values, values.analysis.cases(terms), element),
            )
            for key, terms in keys.unnamed
        )
    )
    if keys.unnamed and shape.most > 1:
        why = "an argument that is not listed can be written twice, which is ambiguous"
        gaps.append(Gap("$", "additionalProperties", "leaks", why))
    begin, end = rules.shared((element.before_key,)), rules.shared((outline.call_end,))
    # DeepSeek's encoders differ on the blank line in a call without arguments.
    nothing = rules.add((end,), (element.after, end))
    marks = begin, begin, end, nothing
    body = members_rule(rules, shape, members, extra, lambda: values.orders(shape, members), marks)
    return rules.noting(body, gaps)


def _labelled(values: Values, cases: list[Shape], element: Elements) -> Rule:
    """An element from its label on: a string raw, and any other value as JSON."""
    rules, close = values.rules, element.close + element.after
    raw = Spelling(close, values.stems, quoted=False)
    by_label: dict[str, list[Shape]] = {}
    ways: list[Way] = []
    for case in cases:
        if isinstance(case, Text):
            text = rules.noting(string_rule(rules, case, raw), case.gaps)
            ways.append((element.labels["string"] + element.before_value, text))
        else:
            by_label.setdefault(element.labels[_TYPE_NAMES[type(case)]], []).append(case)
    for label, some in by_label.items():
        ways.append((label + element.before_value, values.json(some), rules.shared((close,))))
    return rules.add(*ways)
