"""Allocates the gradients, packs them into kiln_attention_backward_args, and launches the call."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _checks, _tape
from kiln_kernels._call import Call
from kiln_kernels._fields import contiguous_channels, scores_view, strided, view
from kiln_kernels._forward import packer
from kiln_kernels._launch import launch
from kiln_kernels._library import Library
from kiln_kernels._stacked import empty_like_each

_ARGS = struct.Struct(
    "N"  # struct_size
    "P3q P3q P3q P3q"  # d_o, dq, dk, dv
    "PN"  # workspace
    "4i"  # total_queries, total_keys, deterministic, keep_padding
    "P3q"  # dbias
    "P"  # d_sink_logits
    "i P2q P3q q"  # Composable Kernel's way
)
_NOT_COMPOSABLE_KERNELS_WAY = (0,) * 9


class Gradients(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None
    sinks: Tensor | None

    @staticmethod
    def empty(
        q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, sinks: Tensor | None, stacked: int = 0
    ) -> "Gradients":
        dq, dk, dv = empty_like_each(q, k, v, stacked)
        dbias, dsinks = (
            None if x is None else _tape.new(q, x.shape, x.dtype) for x in (bias, sinks)
        )
        return Gradients(dq, dk, dv, dbias, dsinks)


def check_results(d_out: Tensor, out: Tensor, lse: Tensor, q: Tensor, v: Tensor) -> None:
    """Checks that they could be those of a call with q and v."""
    *outer, rows, heads, _ = q.shape
    out_shape = (*outer, rows, heads, v.shape[-1])
    for name, tensor, dtype, shape in (
        ("d_out", d_out, q.dtype, out_shape),
        ("out", out, q.dtype, out_shape),
        ("lse", lse, torch.float32, (*outer, heads, rows)),
    ):
        _checks.check_type(name, tensor.detach(), q, dtype)
        if tensor.shape != shape:
            raise ValueError(f"{name}: must be {list(shape)}, not {list(tensor.shape)}")


def differentiate(
    library: Library,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    call: Call,
    d_out: Tensor,
    gradients: Gradients,
    deterministic: bool,
) -> None:
    """Fills the gradients of the call that gave `out` and `lse`, which is contiguous."""
    q, k, v = contiguous_channels(q), contiguous_channels(k), contiguous_channels(v)
    (forward_args,) = packer(q, k, v, out, lse, None, *call)(0, 0)
    if call.options.min_seqlen_q:  # The kernels leave those sequences out.
        for gradient in gradients:
            if gradient is not None:
                _tape.step(Tensor.zero_, gradient)
    d_out = contiguous_channels(d_out)
    dq, dk, dv, dbias, dsinks = gradients
    before_workspace = (_ARGS.size, *view(d_out), *view(dq), *view(dk), *view(dv))
    after_workspace = (
        *((dq.shape[0], dk.shape[0]) if dq.ndim == 3 else (0, 0)),
        *(deterministic, False),
        *scores_view(dbias),
        *strided(dsinks, 0),
        *_NOT_COMPOSABLE_KERNELS_WAY,
    )

    def pack(*workspace: int) -> tuple[_tape.Packed, ...]:
        return forward_args, _tape.pack(_ARGS, *before_workspace, *workspace, *after_workspace)

    launch(library, library.backward, pack, dq)
