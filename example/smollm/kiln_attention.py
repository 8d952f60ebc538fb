"""Kiln's attention for transformers, with two hooks: a paged cache, and saving a layer's inputs.

Call register(), then load a model with attn_implementation=NAME.
"""

from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

import kiln_kernels.transformers
from paged_cache import Step

NAME = "kiln_with_hooks"


def register() -> None:
    AttentionInterface.register(NAME, attention)
    # Without a mask function of the same name, transformers would drop the padding mask.
    AttentionMaskInterface.register(NAME, kiln_kernels.transformers.make_mask)


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    saved_qkv: dict[int, tuple[Tensor, Tensor, Tensor]] | None = None,
    paged_step: Step | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, head, token, channel], and gives [batch, token, head, channel].

    A dictionary passed to the model as `saved_qkv` receives each layer's inputs. PagedCache passes
    `paged_step`, and then the keys and values are only the new tokens'.
    """
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if saved_qkv is not None:
        saved_qkv[module.layer_idx] = (q, k, v)
    if paged_step is None:
        return kiln_kernels.transformers.attention(
            module, query, key, value, attention_mask, **options
        )
    for name in ("sliding_window", "softcap", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise NotImplementedError(f"{name}: is not supported with PagedCache")
    return paged_step.attend(module.layer_idx, q, k, v, options.get("scaling")), None
