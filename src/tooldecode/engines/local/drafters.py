"""Ways to guess the next few tokens cheaply, for the target model to verify in one pass."""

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

    def __init__(self, context: list[int], longest: int = 32) -> None:
        self._context = np.array(context)
        self._lengths = np.zeros(len(context), dtype=int)
        for token in context[-longest:]:
            self.append(token)

    def append(self, token: int) -> None:
        self._lengths[1:] = (self._lengths[:-1] + 1) * (self._context[:-1] == token)

    def continuations(self, shortest: int) -> list[tuple[int, int]]:
        """(next token, length of the match) pairs: the longest first, then the most recent."""
        places = np.flatnonzero(self._lengths >= shortest)[::-1]
        places = places[np.argsort(-self._lengths[places], kind="stable")]
        return list(
            zip(self._context[places].tolist(), self._lengths[places].tolist(), strict=True)
        )


def ngram(output: Output, guide: Constraint) -> Iterator[int]:
    """Copy what followed the longest earlier match of the last two or more tokens."""
    matches = _Matches(output.context)
    while True:
        token = next((token for token, _ in matches.continuations(2) if guide.accept(token)), None)
        if token is None:
            return
        yield token
        matches.append(token)


def forced(output: Output, guide: Constraint) -> Iterator[int]:
    """The text that the grammar leaves no choice about."""
    return takewhile(guide.accept, guide.forced_tokens())


@dataclass(frozen=True)
class Combined:
    """Lookup under the mask, with the grammar's forced text where lookup has nothing.

    A longer draft makes the pass dearer, so it ends once its chance of holding falls too low.
    """

    min_chance: float = 0.1

    def __call__(self, output: Output, guide: Constraint) -> Iterator[int]:
        matches = _Matches(output.context)
        chance = 1.0
        while guess := self._guess(matches, guide):
            token, confidence = guess
            chance *= confidence
            if chance < self.min_chance or not guide.accept(token):
                return
            yield token
            matches.append(token)

    @staticmethod
    def _guess(matches: _Matches, guide: Constraint) -> tuple[int, float] | None:
        """The likeliest next token, and a rough chance that the model agrees."""
        votes: dict[int, float] = {}
        for token, length in matches.continuations(1)[:24]:
            votes[token] = votes.get(token, 0) + min(length, 6) ** 2
        votes = {token: weight for token, weight in votes.items() if guide.allows(token)}
        spelling = guide.forced_tokens()
        if not votes:
            return (spelling[0], 0.9) if spelling else None
        token = max(votes, key=votes.__getitem__)
        # Lookup goes first even in forced text, because it has seen the model's own spelling.
        return token, 1.0 if spelling else votes[token] / (sum(votes.values()) + 1)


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
