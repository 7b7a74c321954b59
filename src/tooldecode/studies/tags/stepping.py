"""Walk a reply token by token: what each token is for, and what the grammar allowed instead."""

import random

import numpy as np
import pandas as pd
import xgrammar as xgr

from tooldecode.formats.phases import token_phases
from tooldecode.grammar.vocab import Vocabulary

EXAMPLES = 12


def tokens_of(format: str, text: str, vocabulary: Vocabulary) -> pd.DataFrame:
    """A row for each token of `text`: its `id`, its bytes as `token`, and its `phase`."""
    ids = vocabulary.encode(text)
    pieces = [vocabulary.token_bytes(token) for token in ids]
    return pd.DataFrame({"id": ids, "token": pieces, "phase": token_phases(format, pieces)})


def step_through(
    format: str, tag: xgr.StructuralTag, text: str, vocabulary: Vocabulary
) -> pd.DataFrame:
    """`tokens_of` and the stop token, each with the mask that came before it.

    `allowed` counts the mask's tokens and `examples` holds some. The rows end early at the first
    token that the mask has `refused`.
    """
    stop = vocabulary.stop_token
    rows = tokens_of(format, text, vocabulary).to_dict("records")
    rows.append({"id": stop, "token": vocabulary.token_bytes(stop), "phase": "markers"})
    matcher = xgr.GrammarMatcher(xgr.GrammarCompiler(vocabulary.info).compile_structural_tag(tag))
    bitmask = xgr.allocate_token_bitmask(1, vocabulary.size)
    rng, steps = random.Random(0), []
    for row in rows:
        matcher.fill_next_token_bitmask(bitmask)
        bits = np.unpackbits(bitmask.numpy().view(np.uint8), bitorder="little")
        allowed = np.flatnonzero(bits[: vocabulary.size])
        shown = sorted(rng.sample(range(allowed.size), min(EXAMPLES, allowed.size)))
        examples = [vocabulary.token_bytes(token) for token in allowed[shown]]
        refused = not bits[row["id"]]
        steps.append(row | {"allowed": allowed.size, "examples": examples, "refused": refused})
        if refused:
            break
        matcher.accept_token(row["id"])
    return pd.DataFrame(steps)
