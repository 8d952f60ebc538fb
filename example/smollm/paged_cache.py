"""A paged cache of keys and values for a model whose attention is kiln_attention's."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import flash_attn_with_kvcache

PAGE_SIZE = 16


@dataclass(frozen=True)
class Step:
    """One pass of the model over some sequences, each with as many new tokens."""

    pools: Tensor  # [layer, K or V, page, row, head, channel]
    block_table: Tensor
    lengths: Tensor  # Before the step.

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        """Appends the new tokens' keys and values, and attends over all so far."""
        k_pool, v_pool = self.pools[layer]
        out: Tensor = flash_attn_with_kvcache(
            q,
            k_pool,
            v_pool,
            k,
            v,
            cache_seqlens=self.lengths,
            block_table=self.block_table,
            softmax_scale=scale,
            causal=True,
        )
        return out


class PagedCache:
    """Sequences take pages from one pool as they grow, so none is padded or ever moved."""

    def __init__(self, model: Any, most_tokens: list[int]) -> None:
        """Has room for sequences of so many tokens."""
        config = model.config
        self._model = model
        pages = sum(-(-tokens // PAGE_SIZE) for tokens in most_tokens)
        page = (PAGE_SIZE, config.num_key_value_heads, config.head_dim)
        self._pools = torch.empty(
            (config.num_hidden_layers, 2, pages, *page), dtype=model.dtype, device=model.device
        )
        self._free = list(range(pages))
        self._pages: list[list[int]] = [[] for _ in most_tokens]
        self._lengths = [0] * len(most_tokens)

    def feed(self, sequences: list[int], tokens: Tensor) -> Tensor:
        """Continues each of the sequences with its row of tokens, and returns their logits."""
        count = tokens.shape[1]
        lengths = self._indices([self._lengths[sequence] for sequence in sequences])
        for sequence in sequences:
            self._grow(sequence, count)
        width = max(len(self._pages[sequence]) for sequence in sequences)
        table = [(self._pages[sequence] + [0] * width)[:width] for sequence in sequences]
        logits: Tensor = self._model(
            tokens,
            position_ids=lengths[:, None] + torch.arange(count, device=tokens.device),
            use_cache=False,
            paged_step=Step(self._pools, self._indices(table), lengths),
        ).logits
        return logits

    def _grow(self, sequence: int, tokens: int) -> None:
        self._lengths[sequence] += tokens
        while len(self._pages[sequence]) * PAGE_SIZE < self._lengths[sequence]:
            if not self._free:
                raise ValueError("tokens: the cache has no page left for them")
            self._pages[sequence].append(self._free.pop())

    def _indices(self, values: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self._model.device)
