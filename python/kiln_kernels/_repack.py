"""Moves elements between the usual order and a packed weight's: kiln::pack and kiln::unpack."""

import struct
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _layouts, _library, _mx
from kiln_kernels._compile import define_op
from kiln_kernels._fields import stream_of
from kiln_kernels._formats import FORMATS, MX, MX_BLOCK

_ARGS = struct.Struct(
    "Ni"  # struct_size, on_host
    "0qiP3q"  # plain
    f"{_layouts.WEIGHT_FORMAT}"  # packed
    "P3q 2i"  # plain_mx_scales, interleaved_gates, mx_scale_rule
)


def _move(
    function: Any,
    plain: Tensor,
    mx_scales: Tensor | None,
    data: Tensor,
    scales: Tensor | None,
    format: str,
    dtype: torch.dtype,
    shape: Any,
    layout: str,
    interleaved_gates: bool = False,
    scale_rule: int = 0,
) -> None:
    """With `mx_scales`, `plain` has the bytes of MX values."""
    shape = torch.Size(shape)
    _layouts.check_parts(format, dtype, shape, data, scales, layout, _layouts.VERSION)
    _check_plain(plain, mx_scales, data, format, shape)
    no_groups = (0,) * (3 - plain.ndim)
    scale_fields: tuple[int, ...] = 0, 0, 0, 0
    if mx_scales is None:
        element, strides = _checks.DTYPES[plain.dtype], plain.stride()
    else:
        plain, outer = _mx.strided_bytes(plain, FORMATS[format])
        element, strides = FORMATS[format].mx_element, (*outer, 1)
        scale_fields = mx_scales.data_ptr(), *no_groups, *mx_scales.stride()
    args = _ARGS.pack(
        *(_ARGS.size, plain.is_cpu),
        *(element, plain.data_ptr(), *no_groups, *strides),
        *_layouts.leading_fields(format, dtype, shape, layout),
        *(data.data_ptr(), 0 if scales is None else scales.data_ptr()),
        *(*scale_fields, interleaved_gates, scale_rule),
    )
    if status := function(args, stream_of(plain)()):
        _library.load().raise_error(status, {"source": "w" if mx_scales is None else "blocks"})


def _check_plain(
    plain: Tensor, mx_scales: Tensor | None, data: Tensor, format: str, shape: torch.Size
) -> None:
    """The functions make no such mistake, but a caller of the ops could."""
    known, (*rows, k) = FORMATS[format], shape
    wanted = [("plain", plain, k)]
    if mx_scales is None:
        _checks.check_dtype("plain", plain.dtype, tuple(_checks.DTYPES))
    elif known.scaling == MX:
        blocks = k // MX_BLOCK
        wanted = [("plain", plain, blocks * known.block_bytes), ("mx_scales", mx_scales, blocks)]
    else:
        raise ValueError(f"mx_scales: are for MX formats, not {format}")
    for name, tensor, width in wanted:
        if list(tensor.shape) != [*rows, width] or tensor.device != data.device:
            raise ValueError(f"{name}: must be {[*rows, width]} on {data.device}")


_SETTINGS = "str format, ScalarType dtype, SymInt[] shape, str layout"
pack = define_op(
    f"pack(Tensor plain, Tensor? mx_scales, Tensor(a!) data, Tensor(b!)? scales, {_SETTINGS}, "
    "bool interleaved_gates, int scale_rule) -> ()",
    lambda *arguments: _move(_library.load().pack_weight, *arguments),
    lambda *_: None,
)
unpack = define_op(
    f"unpack(Tensor(a!) plain, Tensor(b!)? mx_scales, Tensor data, Tensor? scales, {_SETTINGS}) "
    "-> ()",
    lambda *arguments: _move(_library.load().unpack_weight, *arguments),
    lambda *_: None,
)
