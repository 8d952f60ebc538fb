"""Turns tensors into the fields of kiln.h's structs."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from kiln_kernels import _tape

# The public way builds a Stream object, which takes microseconds.
_raw_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)


def stream_of(tensor: Tensor) -> Callable[[], int | None]:
    """A function that gives PyTorch's current stream on the tensor's device."""
    return functools.partial(_raw_stream, tensor.get_device()) if tensor.is_cuda else lambda: None


def contiguous(tensor: Tensor) -> Tensor:
    return _tape.converted(Tensor.contiguous, tensor)


def contiguous_channels(tensor: Tensor) -> Tensor:
    """One channel is read in place at any stride: a copy of a cache would lack its new rows."""
    return tensor if tensor.stride()[-1] == 1 or tensor.shape[-1] == 1 else contiguous(tensor)


def view(tensor: Tensor | None) -> tuple[int, int, int, int]:
    """kiln_input or kiln_output, for [batch, row, head, channel] or the same without the batch."""
    if tensor is None:
        return 0, 0, 0, 0
    strides = tensor.stride()
    return tensor.data_ptr(), strides[0] if len(strides) == 4 else 0, strides[-2], strides[-3]


def strided(tensor: Tensor | None, axes: int) -> tuple[int, ...]:
    """The address of an optional tensor, and the strides of its first axes."""
    return (0,) * (1 + axes) if tensor is None else (tensor.data_ptr(), *tensor.stride()[:axes])


def scores_view(tensor: Tensor | None) -> tuple[int, ...]:
    """As view(), for [batch, head, query, key]."""
    return strided(tensor if tensor is None or tensor.ndim == 4 else tensor[None], 3)
