"""Speculation and shared rows change the speed and never the output."""

from collections import Counter

import pytest
import torch
import xgrammar as xgr
from local import toy
from scipy.stats import chisquare

from tooldecode.engines.local import decoding
from tooldecode.engines.local.decoding import Branch, decode
from tooldecode.engines.local.drafters import Combined, DraftModel, Speculator, forced, ngram
from tooldecode.engines.local.sampling import Sampler

PIECES = ["$", "a", "b", "c"]
PROMPT = [1, 2, 3, 1, 2, 1, 1, 3, 2, 2, 1, 2]
SENTENCES = ["a", "ab", "abc", "acb", "ba", "bab", "cca", "ccb"]


@pytest.fixture(scope="module")
def target():
    return toy.model(PIECES)


def compiled(target, ebnf):
    return xgr.GrammarCompiler(target.vocabulary).compile_grammar(ebnf)


@pytest.fixture(scope="module")
def grammar(target):
    return compiled(target, "root ::= " + " | ".join(f'"{text}"' for text in SENTENCES))


def drafters():
    small = toy.model(PIECES, seed=1)
    for use in ("blind", "filtered", "masked"):
        yield pytest.param(Speculator(ngram, 4, use), id=f"ngram-{use}")
        yield pytest.param(Speculator(DraftModel(small), 3, use), id=f"model-{use}")
    yield pytest.param(Speculator(forced, 4), id="grammar")
    yield pytest.param(Speculator(Combined(), 6), id="combined")


@pytest.mark.parametrize("drafter", list(drafters()))
def test_every_drafter_leaves_greedy_and_seeded_outputs_as_they_are(target, drafter):
    grammar = compiled(target, 'root ::= ("abc" | "b" [ac] | "ccab"){3,6}')
    samplers = [Sampler(), *(Sampler(1.5, 0.9, str(seed)) for seed in range(5))]

    def outputs(drafter):
        return toy.run(target, [toy.output(PROMPT, grammar, one, 14) for one in samplers], drafter)

    plain, fast = outputs(None), outputs(drafter)
    assert [one.tokens for one in fast] == [one.tokens for one in plain]
    passes = [one for output in fast for one in output.passes]
    assert any(one.accepted for one in passes)
    if drafter.source is not forced:
        assert any(one.accepted < one.draft.sent for one in passes)


def test_conditions_that_share_a_row_write_what_they_would_alone(target, grammar):
    grammars = [None, compiled(target, 'root ::= [ab]{2} [abc]* "c"'), grammar]
    parted = 0
    for seed in range(12):
        alone, shared = (
            [toy.output(PROMPT, one, Sampler(2.0, seed=str(seed)), 10) for one in grammars]
            for _ in range(2)
        )
        toy.run(target, alone)
        row = Branch(target.prefill(PROMPT[:-1]), shared)
        assert len(list(decode(target, [row], 2, Speculator(Combined(), 4)))) == 3
        assert [one.tokens for one in shared] == [one.tokens for one in alone]

        free, constrained = shared[0], shared[2]
        overruled = [i for i, step in enumerate(constrained.steps) if step.overruled]
        pairs = enumerate(zip(free.tokens, constrained.tokens, strict=False))
        assert overruled[:1] == [i for i, (a, b) in pairs if a != b][:1]
        parted += bool(overruled)
    assert parted


@torch.no_grad()
def masked_probability(sentence, temperature):
    """By transformers and string prefixes alone: no cache, sampler or matcher of ours."""
    reference, probability, text = toy.network(len(PIECES)), 1.0, sentence + "$"
    tokens = [PIECES.index(letter) for letter in text]
    logits = reference(torch.tensor([PROMPT + tokens])).logits[0, len(PROMPT) - 1 :]
    for i, token in enumerate(tokens):
        allowed = [any(f"{s}$".startswith(text[:i] + p) for s in SENTENCES) for p in PIECES]
        weights = (logits[i].double() / temperature).exp() * torch.tensor(allowed)
        probability *= float(weights[token] / weights.sum())
    return probability


def fit_to_the_masked_model(target, grammar, drafter, samples=800, temperature=3.0):
    samplers = [Sampler(temperature, seed=str(seed)) for seed in range(samples)]
    outputs = toy.run(target, [toy.output(PROMPT, grammar, one) for one in samplers], drafter)
    seen = Counter(target.text(output.tokens) for output in outputs)
    expected = [samples * masked_probability(text, temperature) for text in SENTENCES]
    assert set(seen) <= set(SENTENCES) and min(expected) > 5
    assert sum(expected) == pytest.approx(samples)
    return chisquare([seen[text] for text in SENTENCES], expected, sum_check=False).pvalue


@pytest.mark.parametrize("source", ["ngram", "model"])
def test_sampling_with_drafts_follows_the_masked_model(target, grammar, source):
    guess = ngram if source == "ngram" else DraftModel(toy.model(PIECES, seed=1))
    assert fit_to_the_masked_model(target, grammar, Speculator(guess, 2)) > 0.01


def test_that_check_catches_a_wrong_acceptance_rule(target, grammar, monkeypatch):
    """The classic slip: accept a draft with its probability, else resample without excluding it."""
    torch.manual_seed(0)

    def accept_then_resample(model, output, logits, draft):
        for accepted, row in enumerate(logits):
            chances = (output.constraint.mask(row) / output.sampler.temperature).softmax(0)
            keep = accepted < draft.sent and torch.rand(()) < chances[draft.tokens[accepted]]
            if keep:
                row = row.where(torch.arange(len(row)) == draft.tokens[accepted], -torch.inf)
            decoding._write(model, output, row)
            if not keep or output.finish_reason:
                return accepted

    monkeypatch.setattr(decoding, "_verify", accept_then_resample)
    assert fit_to_the_masked_model(target, grammar, Speculator(ngram, 2)) < 1e-6


def test_top_p_keeps_the_smallest_set_that_reaches_it():
    logits = torch.tensor([0.1, 0.5, 0.3, 0.1]).log()
    assert {Sampler(1.0, 0.7).choose(logits, position) for position in range(200)} == {1, 2}
