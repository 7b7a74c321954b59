"""A grammar at work on one sequence: XGrammar's matcher and its token bitmask."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import xgrammar as xgr


def clock(device: torch.device) -> float:
    """Seconds, read once the device has finished the work that was queued on it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class Constraint:
    """With no grammar it allows everything, so callers need no second path."""

    def __init__(self, grammar: xgr.CompiledGrammar | None) -> None:
        self._matcher = xgr.GrammarMatcher(grammar) if grammar else None
        self._bitmask = xgr.allocate_token_bitmask(
            1, grammar.tokenizer_info.vocab_size if grammar else 0
        )
        self._accepted = 0
        self.fill_us = self.apply_us = 0.0  # of the latest mask

    def mask(self, logits: torch.Tensor) -> torch.Tensor:
        """A copy of `logits` in which each token that the grammar forbids is -inf."""
        if self._matcher is None:
            return logits
        masked = logits.clone()
        start = clock(logits.device)
        forbids_any = self._matcher.fill_next_token_bitmask(self._bitmask)
        filled = time.perf_counter()
        if forbids_any:
            xgr.apply_token_bitmask_inplace(masked[None], self._bitmask.to(logits.device))
        self.fill_us, self.apply_us = (filled - start) * 1e6, (clock(logits.device) - filled) * 1e6
        return masked

    def accept(self, token: int) -> bool:
        """Move past `token` if the grammar allows it here."""
        if self._matcher is None:
            return True
        allowed = not self._matcher.is_terminated() and self._matcher.accept_token(token)
        self._accepted += allowed
        return allowed

    def allows(self, token: int) -> bool:
        with self.trial():
            return self.accept(token)

    def forced_tokens(self) -> list[int]:
        """One way to spell the text that must come next. The model may prefer another."""
        return self._matcher.find_jump_forward_tokens() if self._matcher else []

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Tokens accepted inside the block are rolled back at its end."""
        before = self._accepted
        try:
            yield
        finally:
            if self._matcher is not None and self._accepted > before:
                self._matcher.rollback(self._accepted - before)
            self._accepted = before
