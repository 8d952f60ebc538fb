"""MX values and scales in the usual order, as PyTorch holds them."""

import torch
from torch import Tensor

from kiln_kernels import _checks
from kiln_kernels._formats import MX_BLOCK, Format


def _with_uint8(name: str) -> tuple[torch.dtype, ...]:
    """Only newer versions of PyTorch have a type of that name."""
    return (torch.uint8, getattr(torch, name)) if hasattr(torch, name) else (torch.uint8,)


SCALE_DTYPES = _with_uint8("float8_e8m0fnu")
FP4_DTYPES = _with_uint8("float4_e2m1fn_x2")
_RULES = {"ocp": 0, "round_up": 1}  # KILN_MX_RULE_*


def value_dtypes(format: Format) -> tuple[torch.dtype, ...]:
    return FP4_DTYPES if format.block_bytes == MX_BLOCK // 2 else format.dtypes


def check_rule(scale_rule: str, rounds_to_mx: bool) -> int:
    rule = _checks.check_choice("scale_rule", scale_rule, _RULES)
    if rule and not rounds_to_mx:
        raise ValueError("scale_rule: is for rounding to MX, which this call does not do")
    return rule


def check_columns(name: str, columns: int) -> None:
    if columns % MX_BLOCK:
        raise ValueError(f"{name}: in MX, K must be a multiple of {MX_BLOCK}, not {columns}")


def strided_bytes(values: Tensor, format: Format) -> tuple[Tensor, list[int]]:
    """[..., bytes] with contiguous rows, and the strides of its other axes in elements.

    It is a copy only if the rows are not contiguous, or a stride is no whole number of elements.
    """
    data, size = values.view(torch.uint8), format.block_bytes
    *strides, last = data.stride()
    if last != 1 or any(stride * MX_BLOCK % size for stride in strides):
        data = data.clone(memory_format=torch.contiguous_format)
        strides = list(data.stride()[:-1])
    return data, [stride * MX_BLOCK // size for stride in strides]


def checked_weight(blocks: Tensor, scales: Tensor, format: Format) -> tuple[Tensor, torch.Size]:
    """A quantised weight's [..., N, bytes], and its shape in elements."""
    for name, part, dtypes in (
        ("blocks", blocks, tuple(dict.fromkeys((*value_dtypes(format), torch.uint8)))),
        ("scales", scales, SCALE_DTYPES),
    ):
        _checks.check_dense(name, part)
        _checks.check_dtype(name, part.dtype, dtypes)
    if scales.ndim not in (2, 3):
        raise ValueError(
            f"scales: must be [N, K/32] or [experts, N, K/32], not {list(scales.shape)}"
        )
    if scales.device != blocks.device:
        raise ValueError(f"scales: are on {scales.device}, but blocks are on {blocks.device}")
    *rows, count = scales.shape
    apart, joined = [*rows, count, format.block_bytes], [*rows, count * format.block_bytes]
    if list(blocks.shape) not in (apart, joined):
        raise ValueError(
            f"blocks: must be {apart} or {joined} for scales of {list(scales.shape)}, "
            f"not {list(blocks.shape)}"
        )
    return blocks.view(torch.uint8).reshape(joined), torch.Size([*rows, count * MX_BLOCK])
