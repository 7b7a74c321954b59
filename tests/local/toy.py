"""Models small enough to enumerate, for tests of the decoding loop."""

import torch
import xgrammar as xgr
from transformers import AutoConfig, AutoModelForCausalLM

from tooldecode.engines.local.constraint import Constraint
from tooldecode.engines.local.decoding import Branch, Output, decode
from tooldecode.engines.local.model import Model
from tooldecode.engines.local.sampling import Sampler

GREEDY = Sampler()


def network(size, seed=0, kind="llama", **config):
    """Random weights, spread widely enough that the next token depends on the context."""
    torch.manual_seed(seed)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        kind, vocab_size=size, initializer_range=0.25, **shape, **heads, **config
    )
    return AutoModelForCausalLM.from_config(config).eval()


def model(pieces, seed=0):
    """The first piece is the stop token."""
    return Model(network(len(pieces), seed), xgr.TokenizerInfo(pieces, stop_token_ids=[0]))


def output(prompt, grammar=None, sampler=GREEDY, max_tokens=40):
    return Output(prompt, Constraint(grammar), sampler, max_tokens)


def run(target, outputs, drafter=None, batch_size=64):
    """Decode each output in a row of its own. They must share a prompt."""
    cache = target.prefill(outputs[0].prompt[:-1])
    rows = (Branch(cache.fork(), [one]) for one in outputs)
    assert len(list(decode(target, rows, batch_size, drafter))) == len(outputs)
    return outputs
