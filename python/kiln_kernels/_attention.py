"""flash-attn 2's attention functions."""

from typing import Any

from torch import Tensor

from kiln_kernels import _checks, _library
from kiln_kernels._forward import Sequences, forward


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes softmax(softmax_scale · q·kᵀ)·v over a batch of sequences of one length.

    Args:
        q: [batch, seqlen_q, heads, head_dim], float16 or bfloat16.
        k: [batch, seqlen_k, heads_kv, head_dim], where heads_kv divides heads.
        v: [batch, seqlen_k, heads_kv, head_dim_v].
        dropout_p, softcap, alibi_slopes: Refused unless left at their defaults.
        softmax_scale: 1/√head_dim if None.
        causal: Sets the window's right bound to 0.
        window_size: (left, right). Query i sees key j if i + d - left <= j <= i + d + right, where
            d = seqlen_k - seqlen_q. A negative bound is no bound.
        deterministic: The forward pass is deterministic either way.
        return_attn_probs: Return (out, lse, None), with lse as [batch, heads, seqlen_q] of float32.

    Returns:
        [batch, seqlen_q, heads, head_dim_v]. A row that sees no key is 0, and its lse is -inf.
    """
    library = _library.load()
    _checks.refuse_later_options(dropout_p, softcap, alibi_slopes)
    _checks.check_inputs(q, k, v, _checks.BATCH_AXES, library.info)
    batch, seqlen_q, _, _ = q.shape
    out, lse = forward(
        library,
        q,
        k,
        v,
        batch=batch,
        queries=Sequences(seqlen_q),
        keys=Sequences(k.shape[1]),
        scale=_checks.check_scale(softmax_scale),
        window=_checks.check_window(causal, window_size),
        with_lse=return_attn_probs,
    )
    return (out, lse, None) if return_attn_probs else out


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """As flash_attn_func, over sequences of any lengths that are packed end to end.

    Args:
        q: [total_q, heads, head_dim].
        k: [total_k, heads_kv, head_dim].
        v: [total_k, heads_kv, head_dim_v].
        cu_seqlens_q, cu_seqlens_k: [batch + 1] of int32 on q's device. Sequence b has the rows from
            entry b up to entry b + 1.
        max_seqlen_q, max_seqlen_k: No sequence may be longer.
        return_attn_probs: Return (out, lse, None), with lse as [heads, total_q] of float32.
        block_table: Refused unless None.

    Returns:
        [total_q, heads, head_dim_v]. Rows outside every sequence are left uninitialised.
    """
    library = _library.load()
    _checks.refuse_later_options(dropout_p, softcap, alibi_slopes, block_table)
    _checks.check_inputs(q, k, v, _checks.PACKED_AXES, library.info)
    max_length_q = _checks.check_starts("q", cu_seqlens_q, max_seqlen_q, q)
    max_length_k = _checks.check_starts("k", cu_seqlens_k, max_seqlen_k, k)
    if cu_seqlens_k.numel() != cu_seqlens_q.numel():
        raise ValueError(
            f"cu_seqlens_k: has {cu_seqlens_k.numel()} entries, "
            f"but cu_seqlens_q has {cu_seqlens_q.numel()}"
        )
    starts_q, starts_k = cu_seqlens_q.contiguous(), cu_seqlens_k.contiguous()
    out, lse = forward(
        library,
        q,
        k,
        v,
        batch=starts_q.numel() - 1,
        queries=Sequences(max_length_q, starts_q.data_ptr()),
        keys=Sequences(max_length_k, starts_k.data_ptr()),
        scale=_checks.check_scale(softmax_scale),
        window=_checks.check_window(causal, window_size),
        with_lse=return_attn_probs,
    )
    return (out, lse, None) if return_attn_probs else out
