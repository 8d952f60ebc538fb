"""Importing this module gives transformers attn_implementation="kiln"."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from kiln_kernels import _autocast
from kiln_kernels._attention import flash_attn_func, flash_attn_varlen_func
from kiln_kernels._kvcache import flash_attn_with_kvcache
from kiln_kernels._model_mask import Mask, make_mask

__all__ = ["attention", "make_mask"]


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, head, token, channel], and gives [batch, token, head, channel].

    In a causal model, a padding token's output is 0.
    """
    mask = _check(module, attention_mask, options)
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    window = (-1 if mask.window is None else mask.window - 1, -1)
    settings = dropout, scaling, mask.causal, window, softcap or 0.0
    if mask.spans is not None and not (dropout or torch.is_grad_enabled() or _autocast.is_on()):
        if not torch.compiler.is_compiling():  # There, each new length would need a new graph.
            _check_keys(mask, k)
        out = flash_attn_with_kvcache(
            q,
            k,
            v,
            cache_seqlens=mask.spans.end,
            cache_leftpad=mask.spans.first,
            softmax_scale=scaling,
            causal=True,
            window_size=window,
            softcap=softcap or 0.0,
            sinks=s_aux,
        )
        return out, None

    if mask.filled is not None:
        _check_keys(mask, k)
        k, v = k[:, : mask.filled], v[:, : mask.filled]
    if mask.rows is None:
        return flash_attn_func(q, k, v, *settings, sinks=s_aux), None

    queries, keys = mask.rows
    packed = flash_attn_varlen_func(
        q[queries.indices],
        k[keys.indices],
        v[keys.indices],
        queries.starts,
        keys.starts,
        q.shape[1],
        k.shape[1],
        *settings,
        sinks=s_aux,
    )
    out = packed.new_empty((*q.shape[:-1], v.shape[-1]))
    out[queries.indices] = packed
    return out.where(queries.real[..., None, None], 0), None


def _check_keys(mask: Mask, k: Tensor) -> None:
    filled = mask.filled or 0
    if filled > k.shape[1] or (not mask.causal and filled < k.shape[1]):
        raise ValueError(f"attention_mask: is for {filled} keys, not {k.shape[1]}")


def _check(module: Any, mask: object, options: dict[str, Any]) -> Mask:
    """Refuses the options that would change the result."""
    if options.get("output_attentions"):
        raise NotImplementedError("output_attentions: a fused kernel never holds them")
    for name in ("position_bias", "head_mask", "indices", "block_indices"):
        if options.get(name) is not None:
            raise NotImplementedError(f"{name}: is not supported")
    if mask is None:
        if options.get("sliding_window") is not None:
            raise NotImplementedError("sliding_window: the model made no mask for it")
        causal = options.get("is_causal")
        mask = Mask(getattr(module, "is_causal", True) if causal is None else causal)
    if not isinstance(mask, Mask):
        raise NotImplementedError("attention_mask: must be [batch, tokens], not a prepared mask")
    starts = options.get("cu_seq_lens_q")
    if starts is not None and len(starts) > 2 and not mask.has_sequences:
        raise NotImplementedError(
            "cu_seq_lens_q: packed sequences need position_ids, use_cache=False and no "
            "attention_mask"
        )
    return mask


AttentionInterface.register("kiln", attention)
AttentionMaskInterface.register("kiln", make_mask)
