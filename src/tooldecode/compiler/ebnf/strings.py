"""Strings: an automaton, a range of lengths and a guard against markers, followed together."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from math import inf

from tooldecode.compiler.ebnf.counted import MAX_MAXIMUM, MAX_MINIMUM, NEAR, Counted
from tooldecode.compiler.ebnf.rules import Rule, Rules, Star, Way
from tooldecode.compiler.ebnf.spelling import Spelling, marker_stems
from tooldecode.compiler.regular.automata import Automaton
from tooldecode.compiler.regular.charset import ASCII, LETTERS, CharSet
from tooldecode.compiler.schema.scalars import admits_text, text_language
from tooldecode.compiler.schema.shapes import Text

# A wide state is one that admits most words, so that its mask takes a scan of the vocabulary.
SLOW_WIDE = 100  # from here on, compiling takes a second or more
MAX_WIDE = 300  # past this, masks are left to be worked out while decoding
MAX_STATES = 8000  # of the automaton times the length; past this, the length is not enforced
_BROAD = 1000  # characters in a class that is more than an alphabet
_COUNTED_STEM = 5  # each character of a marker that is followed multiplies the positions


def string_rule(rules: Rules, shape: Text, spelling: Spelling) -> Rule:
    """The text of a string and what closes it."""
    language, fewest, most, gaps = text_language(shape)
    if shape.values is not None:
        admitted = [value for value in shape.values if admits_text(shape, value)]
        if not all(map(spelling.literals, admitted)):
            gaps += shape.gaps_in("values", "blocks", "a raw string cannot hold a marker")
        ways = ((text + spelling.close,) for v in admitted for text in spelling.literals(v))
        return rules.noting(rules.add(*ways, ahead=spelling.ahead), gaps)

    if fewest > MAX_MINIMUM:
        why = f"a minimum length is enforced up to {MAX_MINIMUM:,} characters"
        gaps += shape.gaps_in("fewest" if shape.fewest == fewest else "patterns", "leaks", why)
        fewest = 0
    most = min(most, MAX_MAXIMUM) if most < inf else inf
    states, wide = _size(language, fewest, most)
    field = "patterns" if shape.patterns else "excluded"
    if states > MAX_STATES:
        why = "the length is too large to count beside the pattern or format"
        for bound in ("fewest", "most"):
            gaps += shape.gaps_in(bound, "leaks", why)
        if (fewest, most) != (shape.fewest, shape.most):
            gaps += shape.gaps_in("patterns", "leaks", why)
        fewest, most = 0, inf
        wide = _size(language, 0, inf)[1]
    if wide > SLOW_WIDE:
        cost = "milliseconds for each token" if wide > MAX_WIDE else "seconds to compile"
        gaps += shape.gaps_in(field, "slow", f"{wide} states admit most words, which takes {cost}")
    if fewest > most or not language.final:
        return rules.never
    if fewest > 1 or most < inf:
        spelling = replace(spelling, stems=marker_stems(spelling.stems, _COUNTED_STEM))
    walk = _Walk(rules, spelling, language, prepared=wide <= MAX_WIDE)
    return rules.noting(walk.state(0, fewest, most, ""), gaps)


def _is_wide(chars: CharSet) -> bool:
    return len(chars & LETTERS) >= 20 or len(chars) > _BROAD


def _loop(language: Automaton, state: int) -> CharSet | None:
    """The characters of a last state that does nothing but repeat."""
    edges = language.edges[state]
    repeats = state in language.final and len(edges) == 1 and edges[0][1] == state
    return edges[0][0] if repeats else None


def _size(language: Automaton, fewest: int, most: float) -> tuple[int, int]:
    """How many states there are once each knows the length so far, and how many wide scans."""
    level, seen = {0}, set()
    for length in range(MAX_STATES + 1):
        count = length if most < inf else min(length, fewest)
        level = {s for s in level if (s, count) not in seen and not _loop(language, s)}
        seen |= {(state, count) for state in level}
        if not level or length == most or len(seen) > MAX_STATES:
            break
        level = {target for state in level for _, target in language.edges[state]}
    scans = {
        (target, count) if len(chars) > _BROAD else (state, count, target)
        for state, count in seen
        for chars, target in language.edges[state]
        if _is_wide(chars)
    }
    return len(seen), len(scans)


class _Walk:
    """A rule for each state of the automaton, room that is left, and marker begun."""

    def __init__(self, rules: Rules, spelling: Spelling, language: Automaton, prepared: bool):
        self.rules, self.spelling, self.language = rules, spelling, language
        self.prepared = prepared
        self.name = rules.name((spelling, language, prepared))
        self.counters: dict[int, Counted] = {}

    @cached_property
    def telling(self) -> CharSet:
        """The characters that single states treat apart."""
        edges = (chars for leaving in self.language.edges for chars, _ in leaving)
        own = CharSet.of_ranges(s for chars in edges if len(chars) == 1 for s in chars.ranges)
        return own & ASCII | CharSet.of("".join(self.spelling.stems))

    def state(self, at: int, fewest: int, most: float, begun: str) -> Rule:
        chars = _loop(self.language, at)
        room = most if most < inf else fewest
        # A narrow state is quick to compile, so a run of digits needs a counter only when long.
        if chars and room > (NEAR if _is_wide(chars) else 64):
            if at not in self.counters:
                near = partial(self._prepared, at)
                self.counters[at] = Counted(self.rules, self.spelling, chars, near)
            return self.counters[at].rule(fewest, most, begun)
        return self._prepared(at, fewest, most, begun)

    def _prepared(self, at: int, fewest: int, most: float, begun: str) -> Rule:
        key = "string", self.name, at, fewest, most, begun
        return self.rules.later(
            key, lambda: self._ways(at, fewest, most, begun), self.spelling.ahead
        )

    def _ways(self, at: int, fewest: int, most: float, begun: str) -> list[Way]:
        rules, spelling, me = self.rules, self.spelling, self._prepared(at, fewest, most, begun)
        ways: list[Way] = [(spelling.close,)] * (at in self.language.final and fewest == 0)
        repeat = None
        for chars, target in self.language.edges[at] if most > 0 else ():
            onward = target, max(fewest - 1, 0), most - 1
            for some, further in spelling.moves(chars, begun):
                if (following := self.state(*onward, further)) == me and not further:
                    repeat = Star(some)  # XGrammar's quickest case
                else:
                    ways += self._moves(some, following, bool(begun) or target != at)
            escapes, following = spelling.escapes(rules, chars), self.state(*onward, "")
            if escapes and self.prepared:
                rest = rules.add(*((*e, following) for e in escapes), ahead=spelling.ahead)
                ways.append(("\\", rest))
            elif escapes:
                ways.append((rules.shared(*(("\\", *e) for e in escapes)), following))
        if begun:  # these states are much alike, and a rule that they share is compiled once
            ways = [
                way if isinstance(way[0], int) else (rules.shared(way, ahead=spelling.ahead),)
                for way in ways
            ]
        return [(repeat, rules.add(*ways, ahead=spelling.ahead))] if repeat else ways

    def _moves(self, chars: CharSet, following: Rule, shares: bool) -> Iterator[Way]:
        if not self.prepared:
            yield self.rules.shared((chars,)), following
        elif shares and len(chars) > _BROAD:
            # Many states fall back to the same one on all but a few characters. Split this way,
            # they share one scan of the vocabulary.
            singles = [chr(c) for a, b in (chars & self.telling).ranges for c in range(a, b + 1)]
            parts: list[CharSet | str] = [chars - self.telling, *singles]
            for part in parts:
                yield (self.rules.add((part, following), ahead=self.spelling.ahead),)
        else:
            yield chars, following
