"""Kiln as an attention implementation of transformers, for causal decoders.

Call register(), then load a model with attn_implementation="kiln".
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from kiln_kernels import flash_attn_func, flash_attn_varlen_func
from paged_cache import Step

# Options of other models that would change the result.
_REFUSED = ("sliding_window", "softcap", "s_aux", "position_bias", "cu_seq_lens_q")


def register() -> None:
    AttentionInterface.register("kiln", attention)
    # Without a mask function of the same name, transformers would drop the padding mask.
    AttentionMaskInterface.register("kiln", padding_mask)


def padding_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor,
    mask_function: object,
    attention_mask: Tensor | None,
    device: torch.device,
    **_: Any,
) -> Tensor | None:
    """[batch, tokens so far]: which are real. None if every slot of the cache holds a real one."""
    if mask_function is not causal_mask_function:
        raise NotImplementedError("attention_mask: only a causal mask with padding is supported")
    tokens = int(q_offset) + q_length  # A static cache has more slots than that.
    if attention_mask is None:
        attention_mask = torch.ones(batch_size, tokens, dtype=torch.bool, device=device)
    if attention_mask.shape[1] < tokens:
        raise ValueError(f"attention_mask: covers {attention_mask.shape[1]} of {tokens} tokens")
    return None if tokens == kv_length and attention_mask.all() else attention_mask[:, :tokens]


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    saved_qkv: dict[int, tuple[Tensor, Tensor, Tensor]] | None = None,
    paged_step: Step | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, head, token, channel], and gives [batch, token, head, channel].

    A dictionary passed to the model as `saved_qkv` receives each layer's inputs. PagedCache passes
    `paged_step`, and then the keys and values are only the new tokens'.
    """
    for name in _REFUSED:
        if options.get(name) is not None:
            raise NotImplementedError(f"{name}: is not supported")
    if options.get("output_attentions"):
        raise NotImplementedError("output_attentions: a fused kernel never holds them")
    if not module.is_causal or options.get("is_causal") is False:
        raise NotImplementedError("is_causal: only causal attention is supported")

    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if saved_qkv is not None:
        saved_qkv[module.layer_idx] = (q, k, v)
    if paged_step is not None:
        return paged_step.attend(module.layer_idx, q, k, v, scaling), None
    if attention_mask is None:
        return flash_attn_func(q, k, v, dropout, scaling, causal=True), None
    return _attend_padded(q, k, v, attention_mask, dropout, scaling), None


def _attend_padded(
    q: Tensor, k: Tensor, v: Tensor, real_keys: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """Packs the real tokens end to end. A padding token's output is 0."""
    if real_keys.ndim != 2:
        raise NotImplementedError("attention_mask: must be [batch, tokens], not a prepared mask")
    tokens = real_keys.shape[1]
    real_queries = real_keys[:, -q.shape[1] :]
    out = torch.zeros_like(q)
    out[real_queries] = flash_attn_varlen_func(
        q[real_queries],
        k[:, :tokens][real_keys],
        v[:, :tokens][real_keys],
        _starts(real_queries),
        _starts(real_keys),
        q.shape[1],
        tokens,
        dropout,
        scale,
        causal=True,
    )
    return out


def _starts(real: Tensor) -> Tensor:
    return torch.nn.functional.pad(real.sum(1).cumsum(0), (1, 0)).int()
