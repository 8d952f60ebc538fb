"""Checks a whole call of flash_attn_func or flash_attn_varlen_func."""

from typing import NamedTuple

from torch import Tensor

from kiln_kernels import _checks
from kiln_kernels._cache import check_cache_inputs
from kiln_kernels._forward import Sequences
from kiln_kernels._library import LibraryInfo
from kiln_kernels._options import Options


class Packing(NamedTuple):
    """The arguments that only flash_attn_varlen_func has."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor | None
    max_seqlen_q: int
    max_seqlen_k: int
    block_table: Tensor | None


class Call(NamedTuple):
    """What forward() takes after q, k and v."""

    batch: int
    queries: Sequences
    keys: Sequences
    options: Options


def check_call(
    info: LibraryInfo, q: Tensor, k: Tensor, v: Tensor, packing: Packing | None, options: Options
) -> Call:
    if packing is None:
        _checks.check_inputs(q, k, v, _checks.BATCH_AXES, info)
        batch, queries, keys = q.shape[0], Sequences(q.shape[1]), Sequences(k.shape[1])
    else:
        batch, queries, keys = _check_packing(info, q, k, v, packing, options.seqused_k)
    return Call(batch, queries, keys, options.checked(q, k, batch, keys.max_length))


def _check_packing(
    info: LibraryInfo, q: Tensor, k: Tensor, v: Tensor, packing: Packing, seqused_k: Tensor | None
) -> tuple[int, Sequences, Sequences]:
    starts_q, starts_k, max_seqlen_q, max_seqlen_k, block_table = packing
    if block_table is None:
        _checks.check_inputs(q, k, v, _checks.PACKED_AXES, info)
    else:
        check_cache_inputs(q, k, v, _checks.PACKED_AXES, info, ("k", "v"))
    max_length_q = _checks.check_starts("q", starts_q, max_seqlen_q, q, q.shape[0])
    batch, queries = starts_q.numel() - 1, Sequences(max_length_q, starts_q.contiguous())

    if starts_k is None:
        if block_table is None or seqused_k is None:
            raise TypeError("cu_seqlens_k: may be None only with block_table and seqused_k")
        return batch, queries, Sequences(_checks.check_count("max_seqlen_k", max_seqlen_k))
    rows_k = k.shape[0] if block_table is None else None
    max_length_k = _checks.check_starts("k", starts_k, max_seqlen_k, q, rows_k)
    if starts_k.numel() != batch + 1:
        raise ValueError(
            f"cu_seqlens_k: has {starts_k.numel()} entries, but cu_seqlens_q has {batch + 1}"
        )
    return batch, queries, Sequences(max_length_k, starts_k.contiguous())
