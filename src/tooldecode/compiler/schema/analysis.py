"""The cases of a value under any set of demands.

The cases hold every valid value. Where they hold more, they carry a gap that names the keyword,
so the tag and the audit are two views of one result.
"""

from dataclasses import replace

from tooldecode.base.errors import InputError
from tooldecode.compiler.schema.gaps import Gap
from tooldecode.compiler.schema.keywords import INERT, READERS
from tooldecode.compiler.schema.logic import FILTERS, PASSES, Cases, Step
from tooldecode.compiler.schema.nodes import Term
from tooldecode.compiler.schema.scalars import admits_number, admits_text, text_language
from tooldecode.compiler.schema.shapes import (
    ANYTHING,
    Array,
    Number,
    Object,
    Shape,
    Terms,
    Text,
    meet_all,
    others,
)

# The bounds on growth. A keyword that would pass the first two is dropped and reported as a leak.
MAX_CASES = 128  # for one value
MAX_STEPS = 20_000  # for one value
MAX_TOTAL_STEPS = 200_000  # for one tool; past this the schema is refused
_MAX_NESTING = 64  # of references and logic around one value
_LOOK_DOWN = 3  # levels searched for proof that a case is empty

_ORDER = {keyword: rank for rank, keyword in enumerate([*FILTERS, *READERS, *PASSES])}


class _TooMany(Exception):
    pass


class Analysis:
    """Works out cases on request, so that a recursive schema is followed only as far as needed."""

    def __init__(self) -> None:
        self._known: dict[frozenset[Term], Cases] = {}
        self._open: list[Term] = []  # being applied to the current value, outermost first
        self._depth = 0
        self._steps = self._started = 0

    def restart_count(self) -> None:
        """Begin on another tool."""
        self._steps = self._started = 0

    def cases(self, terms: Terms) -> Cases:
        key = frozenset(terms)
        if key not in self._known:
            outer = self._open, self._started
            self._open, self._started = [], self._steps
            # While at work, and only to `is_empty`, a value that contains itself may be anything.
            cases = self._known[key] = list(ANYTHING)
            for term in terms:
                try:
                    cases = self.apply(cases, term)
                except _TooMany:
                    cases = _give_up(cases, term.blame or (term.node.path, "not"))
            self._known[key] = cases
            self._open, self._started = outer
        return self._known[key]

    def apply(self, cases: Cases, term: Term) -> Cases:
        """The cases that are left once `term` holds."""
        node = term.node
        self._steps += 1
        if self._steps > MAX_TOTAL_STEPS:
            raise InputError(f"the schema is too complex: the limit is {MAX_TOTAL_STEPS:,} steps.")
        if isinstance(node.schema, bool) or not cases:
            return self._tidy(cases) if node.schema != term.negated else []
        if term in self._open or len(self._open) > _MAX_NESTING:
            limit = f"is nested more than {_MAX_NESTING} deep"
            why = "refers to itself without end" if term in self._open else limit
            raise InputError(f"{node.path}: the schema {why}.")
        keywords = [k for k in node.schema if k not in INERT and not k.startswith("x-")]
        keywords.sort(key=lambda keyword: _ORDER.get(keyword, len(_ORDER)))
        steps = [Step(self, term, keyword) for keyword in keywords]
        self._open.append(term)
        try:
            return self._fail(cases, term, steps) if term.negated else self._pass(cases, steps)
        finally:
            self._open.pop()

    def _pass(self, cases: Cases, steps: list[Step]) -> Cases:
        for step in steps:
            try:
                cases = self._tidy(self._read(step, cases))
            except _TooMany:
                cases = _give_up(cases, step.blame)
        return cases

    def _fail(self, cases: Cases, term: Term, steps: list[Step]) -> Cases:
        """A case that cannot pass stays whole. The rest fail one keyword or another."""
        whole: Cases = []
        rest: Cases = []
        for case in cases:
            (rest if self.apply([case], term._replace(negated=False)) else whole).append(case)
        schema, document = term.node.schema, term.node.document
        # Drafts up to 7 ignore all that stands beside `$ref`.
        shadowed = "$ref" in schema and document.ignores("dependentRequired")
        for step in steps if rest else []:
            failing = self._read(step, rest)
            if document.ignores(step.keyword) or (shadowed and step.keyword != "$ref"):
                gap = Gap(*step.blame, "leaks", f"a validator may ignore {step.keyword}")
                failing = [case.with_gap(gap) for case in failing]
            whole += failing
        return self._tidy(whole)

    def _read(self, step: Step, cases: Cases) -> Cases:
        keyword, negated = step.keyword, step.term.negated
        if keyword in PASSES and self._steps - self._started > MAX_STEPS:
            raise _TooMany
        if run := FILTERS.get(keyword) or PASSES.get(keyword):
            return run(step, cases)
        if keyword not in READERS:
            gap = Gap(*step.blame, "leaks", f"{keyword} is not a keyword that the tag enforces")
            kinds = Array if keyword == "unevaluatedItems" else Shape
            return [
                case.with_gap(gap) if isinstance(case, kinds) else case
                for case in cases
                if isinstance(case, kinds) or not negated
            ]
        reading = READERS[keyword](step.node, step.value, step.demand)
        shapes, unchecked = reading.passes, reading.unchecked
        if negated and reading.fails is None:
            shapes, unchecked = [reading.kind()], f"failing {keyword} does not reduce to cases"
        elif negated:
            shapes, unchecked = reading.fails or [], ""
        if unchecked:
            shapes = [shape.with_gap(Gap(*step.blame, "leaks", unchecked)) for shape in shapes]
        return step.only(cases, shapes if negated else shapes + others(reading.kind))

    def _tidy(self, cases: Cases) -> Cases:
        """Drop empty and repeated cases, and join lists of values."""
        # One case needs no proof of emptiness from its children: the grammar prunes it anyway.
        deep = len(self._open) > 1 or sum(isinstance(c, Object | Array) for c in cases) > 2
        joined: dict[Shape, Shape] = {}
        for case in cases:
            if self.is_empty(case, deep):
                continue
            key = replace(case, origins=()) if len(cases) > 1 else case
            if isinstance(key, Text | Number) and key.values is not None:
                values, key = key.values, type(key)(**{**vars(key), "values": ()})
                if isinstance(old := joined.get(key), Text | Number):
                    both = tuple(dict.fromkeys((*(old.values or ()), *values)))
                    joined[key] = type(old)(**{**vars(old), "values": both})
            joined.setdefault(key, case)
        if len(joined) > MAX_CASES:
            raise _TooMany
        return list(joined.values())

    def overlap(self, left: Cases, right: Cases) -> bool:
        return not all(self.is_empty(case) for case in meet_all(left, right))

    def is_empty(self, case: Shape, deep: bool = True) -> bool:
        """True only where no validator would accept any value of the case."""
        if isinstance(case, Number):
            if case.values is not None:
                return not any(admits_number(case, v, wide=True) for v in case.values)
            return case.low >= case.high or (case.integer and 1 in case.off_steps)
        if isinstance(case, Text):
            if case.values is not None:
                return not any(admits_text(case, v, wide=True) for v in case.values)
            return len(case.patterns) > 1 and not text_language(case, wide=True)[0].final
        needed: list[Terms] = []
        if isinstance(case, Object):
            if len(case.required) > case.most or set(case.required) & set(case.absent):
                return True
            needed = [case.terms_of(key) for key in case.required] if deep else []
        elif isinstance(case, Array) and deep:
            needed = [case.terms_at(index) for index in range(min(case.fewest, 8))]
        if self._depth >= _LOOK_DOWN:
            return False
        self._depth += 1
        try:
            return any(not self.cases(terms) for terms in needed)
        finally:
            self._depth -= 1


def _give_up(cases: Cases, blame: tuple[str, str]) -> Cases:
    gap = Gap(*blame, "leaks", f"it needs more than {MAX_CASES} cases or {MAX_STEPS:,} steps")
    return [case.with_gap(gap) for case in cases]
