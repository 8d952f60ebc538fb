"""flash-attn 2's functions for inputs that share a tensor. Nothing is copied.

After its own arguments, each takes the options of flash_attn_func, by position or by name.
"""

from typing import Any

from torch import Tensor

from kiln_kernels._attention import flash_attn_func, flash_attn_varlen_func
from kiln_kernels._checks import BATCH_AXES, PACKED_AXES, check_tensor
from kiln_kernels._stacked import unbind


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, **named: Any) -> Any:
    """flash_attn_func for qkv as [batch, seqlen, 3, heads, head_dim]."""
    q, k, v = _unbind("qkv", qkv, BATCH_AXES)
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Any:
    """flash_attn_func for kv as [batch, seqlen_k, 2, heads_kv, head_dim]."""
    k, v = _unbind("kv", kv, BATCH_AXES)
    return flash_attn_func(q, k, v, *options, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *options: Any, **named: Any
) -> Any:
    """flash_attn_varlen_func for qkv as [total, 3, heads, head_dim]."""
    q, k, v = _unbind("qkv", qkv, PACKED_AXES)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options, **named
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *options: Any,
    **named: Any,
) -> Any:
    """flash_attn_varlen_func for kv as [total_k, 2, heads_kv, head_dim]."""
    k, v = _unbind("kv", kv, PACKED_AXES)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *options, **named
    )


def _unbind(name: str, tensor: Tensor, axes: tuple[str, ...]) -> tuple[Tensor, ...]:
    """One view for each letter of the name."""
    check_tensor(name, tensor, tensor)
    if tensor.ndim != len(axes) + 1 or tensor.shape[-3] != len(name):
        wanted = ", ".join((*axes[:-2], str(len(name)), *axes[-2:]))
        raise ValueError(f"{name}: must be [{wanted}], not {list(tensor.shape)}")
    return unbind(tensor)
