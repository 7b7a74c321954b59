"""A KV cache for each sequence, and attention that reads several of them in one pass.

transformers pads a batch into a rectangle, which cannot fork one row or roll one back. Here the
new tokens of every sequence are laid end to end, so only attention needs to tell them apart.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

_HEADROOM = 128  # tokens of room to spare, so that a cache seldom has to grow


@dataclass
class KVCache:
    """The keys and values of `tokens`: for each layer, [2, kv heads, capacity, head size]."""

    tokens: list[int] = field(default_factory=list)
    layers: dict[int, torch.Tensor] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(stored.nbytes for stored in self.layers.values())

    def roll_back(self, length: int) -> None:
        """Forget all but the first `length` tokens. Their slots are simply written again."""
        del self.tokens[length:]

    def fork(self, length: int | None = None, expected: int = 0) -> "KVCache":
        """A copy of the first `length` tokens, with room for `expected` tokens in all."""
        tokens = self.tokens[:length]
        size = max(len(tokens), expected)
        return KVCache(tokens, {i: _copy(kv, len(tokens), size) for i, kv in self.layers.items()})

    def extend(self, layer: int, new: torch.Tensor) -> torch.Tensor:
        """Write one layer's new keys and values after `tokens`, and return old and new."""
        start, end = len(self.tokens), len(self.tokens) + new.shape[2]
        stored = self.layers.get(layer)
        if stored is None or stored.shape[2] < end:
            stored = self.layers[layer] = _copy(new if stored is None else stored, start, end)
        stored[:, :, start:end] = new
        return stored[:, :, :end]


def _copy(stored: torch.Tensor, length: int, size: int) -> torch.Tensor:
    copy = stored.new_empty(2, stored.shape[1], size + _HEADROOM, stored.shape[3])
    copy[:, :, :length] = stored[:, :, :length]
    return copy


@dataclass
class Segment:
    """One sequence's share of a pass: `count` new tokens that follow those in `cache`."""

    cache: KVCache
    count: int
    _masks: dict[int | None, torch.Tensor] = field(default_factory=dict)

    def mask(self, query: torch.Tensor, window: int | None) -> torch.Tensor | None:
        """What each row of `query` may see, built once and used by every layer."""
        if self.count == 1 and window is None:
            return None
        if window not in self._masks:
            positions = torch.arange(len(self.cache.tokens) + self.count, device=query.device)
            distance = positions[-self.count :, None] - positions  # [new, all]
            hidden = (distance < 0) | (distance >= (window or len(positions)))
            bias = query.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)
            self._masks[window] = bias.repeat(query.shape[2] // self.count, 1)
        return self._masks[window]


def segmented_attention(
    module: Any,
    query: torch.Tensor,  # [1, heads, new tokens, head size]
    key: torch.Tensor,  # [1, kv heads, new tokens, head size]
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: list[Segment],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """transformers' attention interface, with each segment attending to its own cache."""
    heads, size = query.shape[1], query.shape[3]
    counts = [segment.count for segment in segments]
    pieces = zip(
        segments, query.split(counts, 2), torch.cat([key, value]).split(counts, 2), strict=True
    )
    outputs = []
    for segment, queries, new in pieces:
        seen = segment.cache.extend(module.layer_idx, new)
        # Heads that share keys become extra rows of one head, so the keys are read only once.
        grouped = queries.reshape(1, key.shape[1], -1, size)
        mask = segment.mask(grouped, sliding_window)
        output = scaled_dot_product_attention(grouped, seen[:1], seen[1:], mask, scale=scaling)
        outputs.append(output.reshape(heads, segment.count, size).transpose(0, 1))
    return torch.cat(outputs)[None], None
