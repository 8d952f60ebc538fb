"""flash-attn 2's attention functions."""

from typing import Any

from torch import Tensor

from kiln_kernels import _autocast
from kiln_kernels._attention_op import attend_by_op
from kiln_kernels._autograd import attend
from kiln_kernels._compile import needs_op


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
    *,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    sink_tokens: int = 0,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    rng_state: Tensor | None = None,
    softcap_kind: str = "tanh",
    top_left: bool = False,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    min_seqlen_q: int = 0,
    batch_invariant: bool = False,
) -> Any:
    """Computes softmax(softmax_scale · q·kᵀ)·v over a batch of sequences of one length.

    It is differentiable in q, k, v, bias and sinks, unless the inputs are of float8. A bias that
    masks a whole row must be -inf there: a huge finite one makes that row's gradients too large.

    Args:
        q: [batch, seqlen_q, heads, head_dim], of float16, bfloat16, float32 or a float8 type.
        k: [batch, seqlen_k, heads_kv, head_dim], where heads_kv divides heads.
        v: [batch, seqlen_k, heads_kv, head_dim_v].
        dropout_p: The share of the probabilities to drop, at least 0 and below 1.
        softmax_scale: 1/√head_dim if None.
        causal: Sets the window's right bound to 0.
        window_size: (left, right). Query i sees key j if i + d - left <= j <= i + d + right, where
            d = seqlen_k - seqlen_q. A negative bound is no bound.
        softcap: If not 0, a scaled score s becomes softcap · tanh(s / softcap).
        alibi_slopes: [heads] or [batch, heads] of float32. Adds -slope · |i + d - j| to a score.
        deterministic: The gradients have the same bits on every run, as they do under
            torch.use_deterministic_algorithms(True). The forward pass always has.
        return_attn_probs: Return (out, lse, random_bytes). lse is [batch, heads, seqlen_q] of
            float32. random_bytes is None without dropout, else [batch, heads, seqlen_q, seqlen_k]
            of uint8: a probability was kept if its byte is at most 255 · (1 - dropout_p).
        bias: Added to the scores, after the cap. It broadcasts to [batch, heads, seqlen_q,
            seqlen_k], and has q's type, or float32 with float8 inputs.
        sinks: [heads] logits that join each row's softmax, and have no value.
        sink_tokens: So many first keys escape the window's left bound.
        q_descale, k_descale, v_descale: What float8 inputs are multiplied by. They are float32,
            and broadcast to [batch, heads_kv].
        rng_state: Dropout's seed and offset, as [2] of int64. If None, they are drawn from
            PyTorch's generator for q's device.
        softcap_kind: "tanh", or "softsign" for s / (1 + |s| / softcap).
        top_left: Aligns the mask and ALiBi to the top left, where d = 0.
        seqused_q, seqused_k: [batch] of int32. Each sequence uses only so many first rows.
        min_seqlen_q: Sequences of at most so many queries are skipped. Their rows, like unused
            ones, count as seeing no key and no sink.
        batch_invariant: A sequence's results have the same bits whatever else is in the batch.

    Returns:
        [batch, seqlen_q, heads, head_dim_v] of q's type, or of bfloat16 with float8 inputs. A row
        that sees no key is 0, and without sinks its lse is -inf.
    """
    return _route(
        (  # Operands
            q, k, v, bias, sinks, rng_state, alibi_slopes, q_descale, k_descale, v_descale,
            seqused_q, seqused_k, None, None, None,
        ),
        (  # Settings
            dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs, sink_tokens,
            softcap_kind, top_left, min_seqlen_q, batch_invariant, deterministic, False, 0, 0,
        ),
    )  # fmt: skip


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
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
    *,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    sink_tokens: int = 0,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    rng_state: Tensor | None = None,
    softcap_kind: str = "tanh",
    top_left: bool = False,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    min_seqlen_q: int = 0,
    batch_invariant: bool = False,
) -> Any:
    """As flash_attn_func, over sequences of any lengths that are packed end to end.

    Args:
        q: [total_q, heads, head_dim].
        k: [total_k, heads_kv, head_dim].
        v: [total_k, heads_kv, head_dim_v].
        cu_seqlens_q, cu_seqlens_k: [batch + 1] of int32 on q's device. Sequence b has the rows from
            entry b up to entry b + 1.
        max_seqlen_q, max_seqlen_k: No sequence may be longer.
        return_attn_probs: lse is [heads, total_q], and random_bytes is laid out as the bias.
        block_table: [batch, pages of each sequence] of int32. With it, k and v are pools of pages,
            as for flash_attn_with_kvcache, and may be of float8 under a 16-bit q. cu_seqlens_k
            then gives only lengths, and may be None if seqused_k gives them.
        bias: Broadcasts to [heads, total_q, max_seqlen_k]. Keys count from each sequence's first.

    Returns:
        [total_q, heads, head_dim_v]. Rows outside every sequence are left uninitialised.
    """
    return _route(
        (  # Operands
            q, k, v, bias, sinks, rng_state, alibi_slopes, q_descale, k_descale, v_descale,
            seqused_q, seqused_k, cu_seqlens_q, cu_seqlens_k, block_table,
        ),
        (  # Settings
            dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs, sink_tokens,
            softcap_kind, top_left, min_seqlen_q, batch_invariant, deterministic,
            True, max_seqlen_q, max_seqlen_k,
        ),
    )  # fmt: skip


def _route(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Any:
    """Takes plain tuples, as naming their fields would cost each call a microsecond."""
    if _autocast.is_on() and getattr(tensors[0], "itemsize", 0) > 1:
        q, k, v, bias, *others = tensors
        block_table = others[-1]
        if block_table is None:
            q, k, v, bias = _autocast.cast(q, k, v, bias)
        else:
            q, bias = _autocast.cast(q, bias, like=k)
        tensors = q, k, v, bias, *others
    return (attend_by_op if needs_op(tensors) else attend)(tensors, settings)
