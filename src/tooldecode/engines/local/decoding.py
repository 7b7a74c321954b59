"""The decoding loop: batched, constrained, and speculative when it is given a drafter."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import torch
import xgrammar as xgr

from tooldecode.engines.local.cache import KVCache
from tooldecode.engines.local.constraint import Constraint, clock
from tooldecode.engines.local.model import Feed, Model, shared_length
from tooldecode.engines.local.sampling import Sampler

# Past this, no further row is admitted. On a CPU a fuller batch would gain little.
_CACHE_BYTES = {"cpu": 2 * 2**30}


@dataclass(frozen=True)
class Step:
    """One token of output."""

    token: int
    overruled: bool  # the model, left alone, would have chosen a token that the mask forbids
    removed_mass: float  # the probability that the mask took away
    fill_us: float
    apply_us: float


@dataclass(frozen=True)
class Draft:
    """Guessed tokens. Only the first `sent` reach the model; the grammar forbade the next."""

    tokens: tuple[int, ...] = ()
    sent: int = 0


@dataclass(frozen=True)
class Pass:
    """One forward pass of the target model, as one output saw it."""

    position: int  # tokens written before it
    draft: Draft
    accepted: int
    ms: float  # drafting and masking included


@dataclass
class Output:
    """The reply to one prompt under one condition, as it grows."""

    prompt: list[int]
    constraint: Constraint
    sampler: Sampler
    max_tokens: int
    steps: list[Step] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)
    finish_reason: str | None = None
    sketch: Callable[[list[int]], dict[int, float] | None] = lambda _: {}  # `Sketch.guess`

    @property
    def tokens(self) -> list[int]:
        return [step.token for step in self.steps]

    @property
    def context(self) -> list[int]:
        return self.prompt + self.tokens


class Drafter(Protocol):
    def propose(self, output: Output, limit: int) -> Draft:
        """Guess at most `limit` next tokens, leaving `output` as it was."""


@dataclass
class Branch:
    """Outputs that are the same so far, and so share one cache and one row of the batch."""

    cache: KVCache  # all of the context but its last token
    outputs: list[Output]


def decode(
    model: Model, waiting: Iterable[Branch], batch_size: int = 1, drafter: Drafter | None = None
) -> Iterator[Output]:
    """Decode every branch, yielding each output when it ends and filling the row it frees."""
    waiting = iter(waiting)
    active: list[Branch] = []
    while True:
        while _has_room(model, active, batch_size) and (admitted := next(waiting, None)):
            active.append(admitted)
        if not active:
            return
        batch, active = active[:batch_size], active[batch_size:]
        _step(model, batch, drafter)
        for branch in batch:
            yield from (output for output in branch.outputs if output.finish_reason)
            active += _regroup(branch)


def warm_up(model: Model, cache: KVCache, sampler: Sampler, widest: int) -> None:
    """Meet every width of pass and every kernel of `_write`, so that no timed pass loads one."""
    for width in range(1, widest + 1):
        model.time_pass(cache, width)
    logits = torch.zeros(widest, len(model.pieces), device=model.device)
    grammar = xgr.GrammarCompiler(model.vocabulary).compile_grammar('root ::= ""')
    for row in logits:  # this grammar forbids tokens, or the mask's kernel would be skipped
        _write(model, Output([], Constraint(grammar), sampler, 1), row)


def replay(output: Output, reply: list[int], drafter: Drafter | None) -> Output:
    """The passes in which `drafter` would reach a known `reply`, found without the model.

    They are exact, since no draft changes a reply, and untimed. The constraint is left as it was.
    """
    with output.constraint.trial():
        while (position := len(output.steps)) < len(reply):
            draft = _draft(drafter, output)
            accepted = shared_length(draft.tokens[: draft.sent], reply[position:])
            output.passes.append(Pass(position, draft, accepted, math.nan))
            for token in reply[position : position + accepted + 1]:
                output.constraint.accept(token)
                output.steps.append(Step(token, False, 0.0, 0.0, 0.0))
    return output


def _has_room(model: Model, active: list[Branch], batch_size: int) -> bool:
    held = sum(branch.cache.nbytes for branch in active)
    return len(active) < batch_size and held < _CACHE_BYTES.get(model.device.type, math.inf)


def _step(model: Model, batch: list[Branch], drafter: Drafter | None) -> None:
    """Draft, score every draft in one pass, and let each output keep what it agrees with."""
    start = clock(model.device)
    drafts = [_draft(drafter, branch.outputs[-1]) for branch in batch]
    feeds = [
        Feed(
            branch.cache,
            [branch.outputs[0].context[-1], *draft.tokens[: draft.sent]],
            draft.sent + 1,
        )
        for branch, draft in zip(batch, drafts, strict=True)
    ]
    verified = [
        (output, len(output.steps), draft, _verify(model, output, logits, draft))
        for branch, draft, logits in zip(batch, drafts, model.forward(feeds), strict=True)
        for output in branch.outputs
    ]
    ms = (clock(model.device) - start) * 1e3
    for output, position, draft, accepted in verified:
        output.passes.append(Pass(position, draft, accepted, ms))


def _draft(drafter: Drafter | None, output: Output) -> Draft:
    room = output.max_tokens - len(output.steps) - 1  # a pass adds one token of its own
    return drafter.propose(output, room) if drafter and room > 0 else Draft()


def _verify(model: Model, output: Output, logits: torch.Tensor, draft: Draft) -> int:
    """Write tokens for as long as the draft foresaw them, and one more. Returns how many it did.

    Row i of `logits` assumes the first i drafts. Each token is chosen exactly as it would be with
    no draft, under its own position's mask, so a draft changes the speed and nothing else.
    """
    accepted = 0
    for row in logits:
        token = _write(model, output, row)
        if accepted == draft.sent or token != draft.tokens[accepted]:
            break
        accepted += 1
        if output.finish_reason:
            break
    return accepted


def _write(model: Model, output: Output, logits: torch.Tensor) -> int:
    """Mask, choose, and advance the grammar: all that constrained decoding is."""
    constraint, position = output.constraint, len(output.steps)
    masked = constraint.mask(logits)
    token = output.sampler.choose(masked, position)
    if not constraint.accept(token):
        raise RuntimeError(f"The grammar allows no token after {model.text(output.tokens)!r}.")

    overruled, removed_mass = False, 0.0
    if masked is not logits:
        overruled = bool(masked[output.sampler.choose(logits, position)].isinf())
        removed_mass = max(0.0, -float((masked.logsumexp(0) - logits.logsumexp(0)).expm1()))
    output.steps.append(
        Step(token, overruled, removed_mass, constraint.fill_us, constraint.apply_us)
    )

    if token in model.stop_tokens:
        output.finish_reason = "stop"
    elif len(output.steps) >= output.max_tokens:
        output.finish_reason = "length"
    return token


def _regroup(branch: Branch) -> list[Branch]:
    """Split the unfinished outputs where they have parted, and drop rejected drafts' keys."""
    groups: dict[tuple[int, ...], list[Output]] = {}
    for output in branch.outputs:
        if not output.finish_reason:
            groups.setdefault(tuple(output.tokens), []).append(output)
    branches = [
        Branch(branch.cache.fork() if i else branch.cache, outputs)
        for i, outputs in enumerate(groups.values())
    ]
    for parted in branches:
        parted.cache.roll_back(len(parted.outputs[0].context) - 1)
    return branches
