"""Remembers plain calls of flash_attn_func, so that a like one skips the checks and the packing.

A plain call has no tensor but q, k and v, and needs no gradient. Its struct then depends only on
their shapes, strides and types, the options, and five addresses. The library still validates each
call, and chooses its kernel.
"""

import struct
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln_kernels import _dispatch
from kiln_kernels._call import check_call
from kiln_kernels._forward import ADDRESS_OFFSETS, WORKSPACE_OFFSET, packer
from kiln_kernels._launch import launch
from kiln_kernels._library import Library
from kiln_kernels._options import Options

_MAX_PLANS = 256
_ADDRESS = struct.Struct("P")
_WORKSPACE = struct.Struct("PN")


class _Plan(NamedTuple):
    args: bytes  # kiln_attention_args, with the addresses of an earlier call.
    out_shape: tuple[int, ...]


_plans: dict[tuple[Any, ...], _Plan] = {}


def attend_if_plain(
    library: Library, q: Tensor, k: Tensor, v: Tensor, options: Options
) -> Tensor | None:
    """The output, or None if the call is not plain."""
    try:
        needs_grad = q.requires_grad or k.requires_grad or v.requires_grad
        if (needs_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            return None
        key = (
            *(library, options, _dispatch.forced_pipeline.get()),
            *(type(q), q.shape, q.stride(), q.dtype, q.device),
            *(type(k), k.shape, k.stride(), k.dtype, k.device),
            *(type(v), v.shape, v.stride(), v.dtype, v.device),
        )
        plan = _plans.get(key)
    except (AttributeError, RuntimeError, TypeError):  # The checks will name what is at fault.
        return None

    if plan is not None:
        out = q.new_empty(plan.out_shape)
    elif _is_plain(q, k, v, options):
        call = check_call(library.info, q, k, v, None, options)
        out = q.new_empty((*q.shape[:-1], v.shape[-1]))
        (packed,) = packer(q, k, v, out, None, None, *call)(0, 0)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        plan = _plans[key] = _Plan(packed, tuple(out.shape))
    else:
        return None

    args = bytearray(plan.args)
    for offset, tensor in zip(ADDRESS_OFFSETS, (q, k, v, out), strict=True):
        _ADDRESS.pack_into(args, offset, tensor.data_ptr())

    def pack(address: int, size: int) -> tuple[bytes]:
        _WORKSPACE.pack_into(args, WORKSPACE_OFFSET, address, size)
        return (bytes(args),)

    launch(library, library.forward, pack, q)
    return out


def _is_plain(q: Tensor, k: Tensor, v: Tensor, options: Options) -> bool:
    if not isinstance(options.window_size, tuple):
        return False
    # Any other object might change, and still be equal to itself.
    numbers = (*(x for x in options if x is not options.window_size), *options.window_size)
    return (
        all(x is None or isinstance(x, int | float | str) for x in numbers)
        and not (options.dropout_p or options.return_attn_probs or options.min_seqlen_q)
        and all(type(x) is Tensor and x.stride()[-1:] == (1,) for x in (q, k, v))
        and q.itemsize > 1
    )
