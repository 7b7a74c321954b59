"""Ask a tag whether it admits a text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import xgrammar as xgr

if TYPE_CHECKING:
    from tooldecode.grammar.vocab import Vocabulary


def accepts(tag: xgr.StructuralTag, text: str, vocabulary: "Vocabulary | None" = None) -> bool:
    """Whether `text` is a whole reply under `tag`.

    With a vocabulary the text goes in token by token, and each token must be in the mask.
    """
    matcher = xgr.GrammarMatcher(_compiled(tag.model_dump_json(), vocabulary))
    if vocabulary is None:
        return matcher.accept_string(text.encode(errors="surrogatepass")) and matcher.is_completed()
    mask = xgr.allocate_token_bitmask(1, vocabulary.size)
    for token in [*vocabulary.encode(text), vocabulary.stop_token]:
        matcher.fill_next_token_bitmask(mask)
        if not (int(mask[0, token // 32]) >> token % 32) & 1 or not matcher.accept_token(token):
            return False
    return True


@lru_cache(maxsize=16)
def _compiled(tag: str, vocabulary: "Vocabulary | None") -> xgr.CompiledGrammar:
    with quiet_xgrammar():
        return _compiler(vocabulary).compile_structural_tag(tag)


@contextmanager
def quiet_xgrammar() -> Iterator[None]:
    """Hide the warnings that XGrammar's C++ prints about stock tags. `audit` says the same."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@cache
def _compiler(vocabulary: "Vocabulary | None") -> xgr.GrammarCompiler:
    # An empty vocabulary has no masks to prepare, so checking text alone is quick.
    info = vocabulary.info if vocabulary else xgr.TokenizerInfo([])
    return xgr.GrammarCompiler(info, max_threads=1, cache_limit_bytes=256 << 20)
