"""Ways to guess the next few tokens cheaply, for the target model to verify in one pass."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Literal

import numpy as np

from tooldecode.engines.local.cache import KVCache
from tooldecode.engines.local.constraint import Constraint
from tooldecode.engines.local.decoding import Draft, Output
from tooldecode.engines.local.model import Feed, Model, shared_length

# Yields guesses one at a time, each of them accepted by the constraint that it is handed.
Source = Callable[[Output, Constraint], Iterator[int]]
GrammarUse = Literal["blind", "filtered", "masked"]
_LONG_MATCH = 6  # a longer one says no more
_DISCOUNT = 0.95  # a late token is worth less: the next pass could draft it, knowing more


@dataclass(frozen=True)
class Speculator:
    """A drafter: a source of guesses, how many to take, and what it knows of the grammar.

    `blind` sends every guess to the model. `filtered` guesses blind and drops the draft from its
    first forbidden token, as vLLM does. `masked` never guesses a forbidden token.
    """

    source: Source
    length: int
    use: GrammarUse = "masked"

    def propose(self, output: Output, limit: int) -> Draft:
        guide = output.constraint if self.use == "masked" else Constraint(None)
        with guide.trial():
            tokens = tuple(islice(self.source(output, guide), min(self.length, limit)))
        if self.use != "filtered":
            return Draft(tokens, len(tokens))
        with output.constraint.trial():
            return Draft(tokens, len(list(takewhile(output.constraint.accept, tokens))))


class _Matches:
    """For each token of a context, how long a run before it equals the text's current end."""

    def __init__(self, context: list[int], longest: int) -> None:
        self._context = np.array(context)
        self.lengths = np.zeros(len(context), dtype=int)
        for token in context[-longest:]:
            self.append(token)

    def append(self, token: int) -> None:
        self.lengths[1:] = (self.lengths[:-1] + 1) * (self._context[:-1] == token)

    def places(self, shortest: int, latest: bool = True) -> list[int]:
        """Where the matches end: the longest first, then the latest or the earliest."""
        places = np.flatnonzero(self.lengths >= shortest)[:: -1 if latest else 1]
        return places[np.argsort(-self.lengths[places], kind="stable")].tolist()


def ngram(
    output: Output, guide: Constraint, shortest: int = 2, longest: int = 8, latest: bool = True
) -> Iterator[int]:
    """vLLM's lookup: copy what followed the longest earlier match of the last few tokens.

    Of equal matches, vLLM 0.35 takes the latest and 0.32 the earliest.
    """
    context = output.context
    places = _Matches(context, longest).places(shortest, latest)
    start = next((place for place in places if guide.allows(context[place])), len(context))
    return takewhile(guide.accept, context[start:])


def forced(output: Output, guide: Constraint) -> Iterator[int]:
    """The text that the grammar leaves no choice about."""
    return takewhile(guide.accept, guide.forced_tokens())


@dataclass(frozen=True)
class Combined:
    """The request's sketch of the call, lookup under the mask, and the grammar's forced text.

    A longer draft makes the pass dearer, so it ends once its chance of holding falls too low.
    """

    min_chance: float = 0.2

    def __call__(self, output: Output, guide: Constraint) -> Iterator[int]:
        context, reply = output.context, output.tokens
        matches, chance = _Matches(context, _LONG_MATCH), 1.0
        while (sketched := output.sketch(reply)) is not None:
            chances = self._votes(context, matches, guide)
            for token, sure in sketched.items():
                if guide.allows(token):
                    chances = {other: share * (1 - sure) for other, share in chances.items()}
                    chances[token] = chances.get(token, 0) + sure
            # Forced text comes last, because the others know how the model spells it.
            spelling = guide.forced_tokens()
            if not (chances := chances or dict.fromkeys(spelling[:1], 1.0)):
                return
            token = max(chances, key=chances.__getitem__)
            chance *= _DISCOUNT * (1 if spelling else chances[token])
            if chance < self.min_chance or not guide.accept(token):
                return
            yield token
            matches.append(token)
            reply.append(token)

    @staticmethod
    def _votes(context: list[int], matches: _Matches, guide: Constraint) -> dict[int, float]:
        """A rough chance for each allowed token that followed a match."""
        votes: Counter[int] = Counter()
        for place in matches.places(1)[:24]:
            votes[context[place]] += min(int(matches.lengths[place]), _LONG_MATCH) ** 2
        allowed = {token: weight for token, weight in votes.items() if guide.allows(token)}
        return {token: weight / (sum(allowed.values()) + 3) for token, weight in allowed.items()}


class DraftModel:
    """A smaller model with the same vocabulary, decoding ahead of the target."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cache = KVCache()

    def __call__(self, output: Output, guide: Constraint) -> Iterator[int]:
        context = output.context
        self._cache.roll_back(shared_length(self._cache.tokens, context[:-1]))
        unseen = context[len(self._cache.tokens) :]
        while True:
            (logits,) = self._model.forward([Feed(self._cache, unseen)])
            # The target's own noise, so that the two agree as often as they can when sampling.
            position = len(self._cache.tokens) - len(output.prompt)
            token = output.sampler.choose(guide.mask(logits[0]), position)
            guide.accept(token)
            yield token
            if token in self._model.stop_tokens:
                return
            unseen = [token]
