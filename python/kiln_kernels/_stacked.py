"""Lets the gradient of qkv or kv be written in place, where autograd would stack its parts."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _tape
from kiln_kernels._compile import needs_op, runs_eagerly

_AXIS = -3  # Before the heads.


def unbind(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.unbind(_AXIS) if needs_op((tensor,)) else _unbind(tensor)


@runs_eagerly
def _unbind(tensor: Tensor) -> tuple[Tensor, ...]:
    if tensor.requires_grad and torch.is_grad_enabled():
        parts: tuple[Tensor, ...] = _Unbind.apply(tensor)  # type: ignore[no-untyped-call]
        return parts
    return tensor.unbind(_AXIS)


def count_stacked(q: Tensor, k: Tensor, v: Tensor) -> int:
    """3 if they are parts of one tensor, 2 if only k and v are, and otherwise 0."""
    if not _are_stacked((k, v)):
        return 0
    return 3 if _are_stacked((q, k, v)) else 2


def empty_like_each(q: Tensor, k: Tensor, v: Tensor, stacked: int) -> list[Tensor]:
    """New tensors, of which the last `stacked` are parts of one."""
    tensors = [_tape.new(x, x.shape) for x in (q, k, v)[: 3 - stacked]]
    if stacked:
        whole = _tape.new(v, _stacked_shape(v, stacked))
        tensors += (_tape.step(methodcaller("select", _AXIS, n), whole) for n in range(stacked))
    return tensors


class _Unbind(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.unbind(_AXIS)

    @staticmethod
    def backward(ctx: Any, *parts: Tensor) -> Tensor:
        if not _are_stacked(parts):
            return torch.stack(parts, _AXIS)
        first = parts[0]
        strides = (*first.stride()[:-2], _row_size(first), *first.stride()[-2:])
        return first.as_strided(_stacked_shape(first, len(parts)), strides)


def _row_size(part: Tensor) -> int:
    return part.shape[-2] * part.shape[-1]


def _stacked_shape(part: Tensor, count: int) -> tuple[int, ...]:
    return *part.shape[:-2], count, *part.shape[-2:]


def _are_stacked(parts: Sequence[Tensor]) -> bool:
    """Whether each part's rows follow those of the part before it, in one allocation."""
    first = parts[0]
    return all(
        part.storage_offset() == first.storage_offset() + place * _row_size(first)
        and part.untyped_storage().data_ptr() == first.untyped_storage().data_ptr()
        and (part.shape, part.stride()) == (first.shape, first.stride())
        for place, part in enumerate(parts[1:], 1)
    )
