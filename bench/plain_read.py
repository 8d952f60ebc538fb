"""A kernel that does nothing but read memory, as the measure of what bandwidth there is."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK_WORDS = 8192


@triton.jit  # type: ignore[untyped-decorator]
def _sum_blocks(words: tl.tensor, sums: tl.tensor, count: int, block: tl.constexpr) -> None:
    places = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    values = tl.load(words + places, mask=places < count, other=0, eviction_policy="evict_first")
    tl.store(sums + tl.program_id(0), (tl.sum(values) & 0xFFFF).to(tl.float32))


def checksums(words: Tensor) -> Tensor:
    """The low 16 bits of the sum of each block of int32."""
    if not words.is_cuda:
        raise RuntimeError("the read kernel needs a GPU")
    sums = words.new_empty(triton.cdiv(len(words), _BLOCK_WORDS), dtype=torch.float32)
    _sum_blocks[(len(sums),)](words, sums, len(words), _BLOCK_WORDS, num_warps=16)
    return sums
