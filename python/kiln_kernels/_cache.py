"""Where keys and values lie in a cache, and the checks of its tensors.

The values of the index tensors are taken on trust: the kernels keep within the sizes given here.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _checks
from kiln_kernels._fields import contiguous, contiguous_channels, strided
from kiln_kernels._library import LibraryInfo

CACHE_FORMAT = "Pq2i Pi P2i"  # kiln_kv_cache
_CACHE_AXES = ("slots or pages", "rows", "heads", "head_dim")


class Cache(NamedTuple):
    """The first two axes of K and V are `entries` and `rows`."""

    entries: int = 0
    rows: int = 0
    block_table: Tensor | None = None
    slots: Tensor | None = None
    left_padding: Tensor | None = None
    appended: int = 0  # Rows that the lengths do not count yet.

    @property
    def capacity(self) -> int:
        """The rows that one sequence has room for."""
        pages = 1 if self.block_table is None else self.block_table.shape[1]
        return min(pages * self.rows, _checks.MAX_LENGTH)

    def fields(self) -> tuple[int, ...]:
        table = self.block_table
        return (
            *strided(table, 1),
            *((0, 0) if table is None else (table.shape[1], self.rows)),
            *(*strided(self.slots, 0), self.entries),
            *(*strided(self.left_padding, 0), self.left_padding is not None),
            self.appended,
        )


NO_CACHE = Cache()


def check_cache_inputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_axes: tuple[str, ...],
    info: LibraryInfo,
    names: tuple[str, str],
) -> None:
    """As check_inputs(), where K and V are a cache, and have the given names."""
    _checks.check_input("q", q, q, q_axes)
    for name, tensor in zip(names, (k, v), strict=True):
        _checks.check_input(name, tensor, q, _CACHE_AXES)
        if tensor.stride()[-1] != 1 and tensor.shape[-1] > 1:
            raise ValueError(f"{name}: its last axis must be contiguous: a cache is not copied")
    if (q.itemsize, k.itemsize) != (2, 1):
        _checks.check_same_type(names[0], k, "q", q)
    _checks.check_same_type(names[1], v, names[0], k)
    _checks.check_served("q", q, info)
    _checks.check_shapes(q, k, v, *names)


def paged_cache(block_table: Tensor, pool: Tensor, batch: int) -> Cache:
    _checks.check_type("block_table", block_table, pool, torch.int32)
    if block_table.ndim != 2 or block_table.shape[0] != batch:
        raise ValueError(
            f"block_table: must be [{batch}, pages of each sequence], not {list(block_table.shape)}"
        )
    pages, page_size, *_ = pool.shape
    if pages == 0 or page_size == 0 or block_table.shape[1] == 0:
        raise ValueError(
            f"block_table: {list(block_table.shape)} over a pool of {list(pool.shape)} holds no row"
        )
    return Cache(pages, page_size, contiguous_channels(block_table))


def slotted_cache(cache_batch_idx: Tensor | None, k_cache: Tensor, batch: int) -> Cache:
    entries, rows, *_ = k_cache.shape
    slots = check_indices("cache_batch_idx", cache_batch_idx, k_cache, batch)
    if entries < (batch if slots is None else min(batch, 1)):
        raise ValueError(f"k_cache: its {entries} slots are too few for q's {batch} sequences")
    return Cache(entries, rows, slots=slots)


def check_indices(name: str, indices: Tensor | None, q: Tensor, batch: int) -> Tensor | None:
    """An optional int32 for each sequence."""
    if indices is None:
        return None
    _checks.check_type(name, indices, q, torch.int32)
    if indices.shape != (batch,):
        raise ValueError(f"{name}: must be [{batch}], not {list(indices.shape)}")
    return contiguous(indices)
