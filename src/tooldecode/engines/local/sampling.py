"""Choose a token from logits, greedily or at random."""

import hashlib
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Sampler:
    """Samples by the Gumbel-max trick, with noise fixed by the seed and the token's position.

    Choosing is then a pure function. Two conditions of one request meet the same noise, so they
    differ only where a mask makes them, and a draft can be checked by plain equality.
    """

    temperature: float = 0.0
    top_p: float = 1.0
    seed: str = ""

    def choose(self, logits: torch.Tensor, position: int) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        scores = logits / self.temperature
        if self.top_p < 1:
            ranked, order = scores.softmax(-1).sort(descending=True)
            beyond = order[ranked.cumsum(-1) - ranked >= self.top_p]
            scores = scores.index_fill(-1, beyond, -torch.inf)
        return int((scores + self._noise(scores, position)).argmax())

    def _noise(self, like: torch.Tensor, position: int) -> torch.Tensor:
        digest = hashlib.sha256(f"{self.seed}/{position}".encode()).digest()
        generator = torch.Generator(like.device).manual_seed(int.from_bytes(digest[:7]))
        waits = torch.empty_like(like).exponential_(generator=generator)
        return -waits.clamp_min(torch.finfo(waits.dtype).tiny).log()
