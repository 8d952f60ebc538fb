"""The arguments of flash_attn_func and flash_attn_varlen_func, and the checks of a whole call."""

from typing import Any, NamedTuple

from torch import Tensor

from kiln_kernels import _checks
from kiln_kernels._cache import check_cache_inputs
from kiln_kernels._fields import contiguous
from kiln_kernels._forward import Sequences
from kiln_kernels._library import LibraryInfo
from kiln_kernels._options import Options


class Operands(NamedTuple):
    """A call's tensors, as they were given. Those that can have a gradient come first."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None
    sinks: Tensor | None
    rng_state: Tensor | None
    alibi_slopes: Tensor | None
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    seqused_q: Tensor | None
    seqused_k: Tensor | None
    cu_seqlens_q: Any
    cu_seqlens_k: Tensor | None
    block_table: Tensor | None


DIFFERENTIABLE = Operands._fields.index("rng_state")


class Settings(NamedTuple):
    """A call's other arguments."""

    dropout_p: float
    softmax_scale: float | None
    causal: bool
    window_size: tuple[int, int]
    softcap: float
    return_attn_probs: bool
    sink_tokens: int
    softcap_kind: str
    top_left: bool
    min_seqlen_q: int
    batch_invariant: bool
    deterministic: bool
    is_packed: bool
    max_seqlen_q: int
    max_seqlen_k: int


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


def check_given(info: LibraryInfo, given: Operands, settings: Settings) -> Call:
    named = given._asdict() | settings._asdict()
    packing = Packing(*map(named.__getitem__, Packing._fields)) if settings.is_packed else None
    options = Options(*map(named.__getitem__, Options._fields[:-1]))
    return check_call(info, given.q, given.k, given.v, packing, options)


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
    batch, queries = starts_q.numel() - 1, Sequences(max_length_q, contiguous(starts_q))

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
    return batch, queries, Sequences(max_length_k, contiguous(starts_k))
