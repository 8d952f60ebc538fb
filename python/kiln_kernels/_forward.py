"""Packs checked tensors into kiln_attention_args, and launches the call."""

import ctypes
import struct
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _dispatch
from kiln_kernels._checks import DTYPES
from kiln_kernels._library import CChoice, Library

# One struct.pack() is several times quicker than setting the fields of a ctypes.Structure.
_ARGS = struct.Struct(
    "N"  # struct_size
    "6i"  # dtype, batch, num_heads_q, num_heads_kv, head_dim_qk, head_dim_v
    "i3P i3P"  # queries, keys
    "P3q P3q P3q P3q"  # q, k, v, o
    "P2q"  # lse
    "if"  # has_scale, scale
    "3i"  # mask
    "i"  # pipeline
    "PN"  # workspace
)
_MASK_BOTTOM_RIGHT = 1

# The public way builds a Stream object, which takes microseconds.
_current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)


class Sequences(NamedTuple):
    """kiln_sequences. The arrays are addresses."""

    max_length: int
    starts: int = 0
    lengths: int = 0
    cumulative_lengths: int = 0


def forward(
    library: Library,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    batch: int,
    queries: Sequences,
    keys: Sequences,
    scale: float | None,
    window: tuple[int, int],
    with_lse: bool,
) -> tuple[Tensor, Tensor | None]:
    """Attends over [batch, row, head, channel] tensors, or packed ones without the first axis."""
    q, k, v = _contiguous_channels(q), _contiguous_channels(k), _contiguous_channels(v)
    *outer, rows, heads_q, head_dim_qk = q.shape
    *_, heads_kv, head_dim_v = v.shape
    out = q.new_empty(*outer, rows, heads_q, head_dim_v)
    lse = q.new_empty((*outer, heads_q, rows), dtype=torch.float32) if with_lse else None
    fields = (
        _ARGS.size,
        *(DTYPES[q.dtype], batch, heads_q, heads_kv, head_dim_qk, head_dim_v),
        *queries,
        *keys,
        *_view(q),
        *_view(k),
        *_view(v),
        *_view(out),
        *((0, 0, 0) if lse is None else (lse.data_ptr(), heads_q * rows, rows)),
        *((0, 0.0) if scale is None else (1, scale)),
        *(_MASK_BOTTOM_RIGHT, *window),
        _dispatch.forced_pipeline.get(),
    )
    _launch(library, fields, q)
    return out, lse


def _contiguous_channels(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[-1] == 1 else tensor.contiguous()


def _view(tensor: Tensor) -> tuple[int, int, int, int]:
    """kiln_input or kiln_output."""
    strides = tensor.stride()
    return tensor.data_ptr(), strides[0] if len(strides) == 4 else 0, strides[-2], strides[-3]


def _launch(library: Library, fields: tuple[float, ...], q: Tensor) -> None:
    args = _ARGS.pack(*fields, 0, 0)
    size = ctypes.c_size_t()
    if status := library.forward_workspace_bytes(args, ctypes.byref(size)):
        library.raise_error(status)
    if size.value:
        # The allocator reuses it only for later work on this stream, so it may go when we return.
        workspace = q.new_empty(size.value, dtype=torch.uint8)
        args = _ARGS.pack(*fields, workspace.data_ptr(), size.value)

    stream = _current_stream(q.get_device()) if q.is_cuda else None
    if status := library.forward(args, stream):
        library.raise_error(status)
    if _dispatch.recorders.get():
        _record(library, args, size.value)


def _record(library: Library, args: bytes, workspace_bytes: int) -> None:
    choice = ctypes.POINTER(CChoice)()
    if status := library.explain_forward(args, ctypes.byref(choice)):
        library.raise_error(status)
    if choice.contents.instance is not None:
        _dispatch.record(choice.contents, workspace_bytes)
