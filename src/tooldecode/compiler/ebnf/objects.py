"""Objects: which keys may come, and in which orders."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import inf

from tooldecode.compiler.ebnf.rules import Rule, Rules, Way
from tooldecode.compiler.regular.automata import Irregular, one_of
from tooldecode.compiler.regular.patterns import pattern_automaton
from tooldecode.compiler.schema.analysis import MAX_CASES, Analysis
from tooldecode.compiler.schema.gaps import Gap
from tooldecode.compiler.schema.scalars import admits_text, text_language
from tooldecode.compiler.schema.shapes import Object, Pattern, Terms, Text, meet_all

ANY_ORDER = 5  # keys; an object with n of them takes 2^n rules
MAX_KEY_PATTERNS = 4
MAX_COUNTED_KEYS = 256
_MAX_BORROWED = 12


@dataclass(frozen=True)
class Keys:
    """The keys that the tag lets an object have."""

    named: dict[str, Terms]
    unnamed: list[tuple[Text, Terms]]
    gaps: list[Gap]


def settle(shapes: list[Object]) -> list[Object]:
    """Sibling cases, ready to be written: each knows the keys of the others, and has no witness."""
    names = list(dict.fromkeys(name for shape in shapes for name in shape.names()))
    settled = []
    for shape in shapes:
        if len(shapes) > 1 and len(names) <= _MAX_BORROWED:
            shape = replace(shape, borrowed=tuple(names))
        ways = [replace(shape, witnesses=())]
        for rule in shape.witnesses:
            keys = [key for key in shape.names() if rule.covers(key)]
            named = [Object(properties=((key, rule.term),), required=(key,)) for key in keys]
            ways = [way for way in meet_all(ways, named) if isinstance(way, Object)][:MAX_CASES]
        settled += ways
    return settled


def keys_of(shape: Object, analysis: Analysis) -> Keys:
    allowed = [case for case in analysis.cases(shape.key_terms) if isinstance(case, Text)]
    gaps = [gap for case in allowed for gap in (*case.gaps, *text_language(case)[3])]
    names = shape.names()
    named = {
        name: shape.terms_of(name)
        for name in names
        if name not in shape.absent
        and any(
            admits_text(case, name) and (case.values is None or name in case.values)
            for case in allowed
        )
    }
    closed = shape.listed and not shape.opened and shape.fewest <= len(named)
    patterns = list(
        dict.fromkeys(
            pattern
            for rule in shape.rules
            for pattern in (rule.but_patterns if rule.pattern is None else (rule.pattern,))
        )
    )
    if closed and not patterns:
        return Keys(named, [], gaps)
    try:
        if len(patterns) > MAX_KEY_PATTERNS:
            raise Irregular(f"there are more than {MAX_KEY_PATTERNS} patterns")
        one_of(names)
        for pattern, wide in product(patterns, (False, True)):
            pattern_automaton(pattern, wide)
    except Irregular as why:
        detail = f"only the listed keys are admitted: {why}"
        return Keys(named, [], gaps + shape.gaps_in("rules", "blocks", detail))

    # A kind of key for each choice of the patterns that it matches.
    unnamed = []
    for matches in product((True, False), repeat=len(patterns)):
        matched = {p for p, match in zip(patterns, matches, strict=True) if match}
        terms = tuple(
            rule.term
            for rule in shape.rules
            if (rule.pattern in matched or rule.pattern is None)
            and not matched.intersection(rule.but_patterns)
        )
        if (matched or not closed) and analysis.cases(terms):
            key = Text(
                excluded=tuple(names),
                patterns=tuple(Pattern(p, p, p not in matched) for p in patterns),
                origins=tuple(
                    (field, path, keyword)
                    for source, path, keyword in shape.origins
                    if source in ("rules", "properties")
                    for field in ("patterns", "excluded")
                ),
            )
            unnamed += [(k, terms) for k in meet_all([key], allowed) if isinstance(k, Text)]
    if unnamed and shape.fewest > len(shape.required) + 1:
        gaps += shape.gaps_in("fewest", "leaks", "a key that is not listed can be written twice")
    return Keys(named, unnamed, gaps)


def members_rule(
    rules: Rules,
    shape: Object,
    members: dict[str, Rule],
    extra: Rule,
    orders: Callable[[], list[list[str]]],
    marks: tuple[Rule, Rule, Rule, Rule],
) -> Rule:
    """Each key at most once and the required ones all there, with `extra` members anywhere.

    `marks` are what comes before the first member, between two, after the last, and for none.
    """
    first, between, last, nothing = marks
    required = frozenset(shape.required)
    if not required <= members.keys():
        return rules.never
    open_ended = extra != rules.never
    fewest, most = shape.fewest, shape.most
    if not open_ended and most >= len(members):
        most = inf
    fewest = 0 if fewest <= len(required) else fewest
    gaps = []
    if fewest > MAX_COUNTED_KEYS:
        gaps, fewest = shape.gaps_in("fewest", "leaks", "there are too many keys to count"), 0
    if MAX_COUNTED_KEYS < most < inf:
        gaps += shape.gaps_in("most", "blocks", f"at most {MAX_COUNTED_KEYS} keys are admitted")
        most = MAX_COUNTED_KEYS
    me = (*members.items(), extra, required, fewest, most, marks)
    scope = rules.name(("object", me))

    # The state is the keys that may still come: a set in any order, or a place in one order.
    def after(left: frozenset[str] | tuple[int, int], count: int) -> Rule:
        count = count if most < inf else min(count, fewest)

        def ways() -> Iterator[Way]:
            if count < most:
                yield between, member(left, count)
            done = not left & required if isinstance(left, frozenset) else left[1] >= ends[left[0]]
            if done and count >= fewest:
                yield (last,)

        return rules.later(("after", scope, left, count), ways)

    def member(left: frozenset[str] | tuple[int, int], count: int) -> Rule:
        def ways() -> Iterator[Way]:
            if open_ended:
                yield extra, after(left, count + 1)
            if isinstance(left, frozenset):
                for key in filter(left.__contains__, members):
                    yield members[key], after(left - {key}, count + 1)
            elif left[1] < len(members):
                key, onward = sequences[left[0]][left[1]], (left[0], left[1] + 1)
                yield members[key], after(onward, count + 1)
                if key not in required:
                    yield (member(onward, count),)

        return rules.later(("member", scope, left, count), ways)

    sequences = [] if len(members) <= ANY_ORDER else list(dict.fromkeys(map(tuple, orders())))
    ends = [max((i + 1 for i, k in enumerate(s) if k in required), default=0) for s in sequences]
    starts = [member((n, 0), 0) for n in range(len(sequences))] or [member(frozenset(members), 0)]
    ways: list[Way] = [(first, rules.add(*((start,) for start in starts)))] * (most > 0)
    ways += [(nothing,)] * (not required and fewest == 0)
    return rules.noting(rules.add(*ways), gaps)
