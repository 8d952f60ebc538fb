"""Checks the tensors of a product, and turns them into the fields of kiln.h's structs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _checks, _formats, _mx, _tape
from kiln_kernels._checks import DTYPES
from kiln_kernels._fields import contiguous_channels
from kiln_kernels._formats import FLOATS, MX, MX_BLOCK, MX_FORMATS, NO_SCALES, PER_BLOCK, PER_ROW
from kiln_kernels._library import LibraryInfo
from kiln_kernels._weight import PackedWeight

MATRIX_FORMAT = "0qiPq"  # kiln_matrix_input or kiln_matrix_output
SCALES_FORMAT = "0qiP2q"  # kiln_activation_scales
MX_OPTIONS_FORMAT = "2i"  # kiln_mx_options

_ACTIVATION_DTYPES = (
    torch.float16,
    torch.bfloat16,
    *_formats.E4M3,
    *_formats.E5M2,
    *_mx.FP4_DTYPES,
)
_MX_PARTNERS = {"mxfp8": ("mxfp8", "mxfp4"), "mxfp6": ("mxfp6",), "mxfp4": ("mxfp4", "mxfp8")}


class Scales(NamedTuple):
    """Of activations of 8 bits or fewer."""

    scaling: int = NO_SCALES
    values: Tensor | None = None  # [rows, blocks]

    def fields(self) -> tuple[int, ...]:
        if self.values is None:
            return NO_SCALES, 0, 0, 0
        row_stride, block_stride = self.values.stride()
        per_row = self.scaling == PER_ROW
        return self.scaling, self.values.data_ptr(), row_stride, 0 if per_row else block_stride


class Activations(NamedTuple):
    rows: Tensor
    fields: tuple[int, ...]  # kiln_matrix_input
    scales: Scales


def matrix(rows: Tensor | None) -> tuple[int, int, int]:
    """For a tensor from as_rows()."""
    return (0, 0, 0) if rows is None else (DTYPES[rows.dtype], rows.data_ptr(), rows.stride()[0])


def as_rows(tensor: Tensor) -> Tensor:
    """[rows, last axis]. It is a copy only if no single stride steps from row to row."""
    if tensor.ndim != 2:
        shape = math.prod(tensor.shape[:-1]), tensor.shape[-1]
        tensor = _tape.converted(lambda x: x.reshape(shape), tensor)
    return contiguous_channels(tensor)


def check_x(
    x: Tensor, info: LibraryInfo, dtypes: tuple[torch.dtype, ...] = _ACTIVATION_DTYPES
) -> None:
    check_operand("x", x, x, dtypes)
    _checks.check_served("x", x, info)
    if x.ndim == 0:
        raise ValueError("x: must be [..., K], not []")
    if max(math.prod(x.shape[:-1]), x.shape[-1]) > _checks.MAX_LENGTH:
        raise ValueError(f"x: {list(x.shape)} has over {_checks.MAX_LENGTH} rows or columns")


def check_operand(name: str, tensor: Tensor, x: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    _checks.check_dense(name, tensor)
    _checks.check_dtype(name, tensor.dtype, dtypes)
    if tensor.device != x.device:
        raise ValueError(f"{name}: is on {tensor.device}, but x is on {x.device}")
    if tensor.requires_grad:
        _checks.refuse_gradients("Kiln's GEMM", **{name: tensor})
    _checks.refuse_tangent(name, tensor)


def check_weight(name: str, packed: PackedWeight, x: Tensor, axes: tuple[str, ...]) -> None:
    if len(packed.shape) != len(axes):
        raise ValueError(f"{name}: must be [{', '.join(axes)}], not {list(packed.shape)}")
    if packed.device != x.device:
        raise ValueError(
            f"{name}: is on {packed.device}, but x is on {x.device}. Move it with to()"
        )


def checked_activations(
    x: Tensor, x_scale: Tensor | None, name: str, packed: PackedWeight
) -> Activations:
    """For a product with the weight that is called `name`."""
    is_mx = packed.format in MX_FORMATS
    if is_mx and x.itemsize == 1:
        return _checked_mx(x, x_scale, name, packed)
    if x.dtype != packed.dtype and not (x.itemsize == 2 and packed.dtype.itemsize == 1):
        hint = f". quantize() takes dtype={name}.dtype" if packed.dtype.itemsize == 1 else ""
        if x.dtype in _mx.FP4_DTYPES:
            hint = ". MX activations need an MX weight"
        raise TypeError(f"x: is {x.dtype}, but {name} is {packed.dtype}{hint}")
    if x.shape[-1] != packed.shape[-1]:
        raise ValueError(f"x: {list(x.shape)} must match {name}'s {list(packed.shape)} in K")
    rows = as_rows(x)
    return Activations(rows, matrix(rows), _checked_floats(x_scale, x))


def _checked_mx(x: Tensor, x_scale: Tensor | None, name: str, packed: PackedWeight) -> Activations:
    """The type and the width of x tell its format."""
    if x_scale is None:
        raise ValueError(f"x_scale: must come with an x of {x.dtype}, as {name} is {packed.format}")
    check_operand("x_scale", x_scale, x, _mx.SCALE_DTYPES)
    *outer, width = x.shape
    blocks, partners = packed.shape[-1] // MX_BLOCK, _MX_PARTNERS[packed.format]
    if list(x_scale.shape) != [*outer, blocks]:
        raise ValueError(
            f"x_scale: must be {[*outer, blocks]} for x's {list(x.shape)} and {name}'s "
            f"{list(packed.shape)}, not {list(x_scale.shape)}"
        )
    for format in map(MX_FORMATS.__getitem__, partners):
        if width == blocks * format.block_bytes and x.dtype in _mx.value_dtypes(format):
            rows, (stride,) = _mx.strided_bytes(as_rows(x.view(torch.uint8)), format)
            scales = Scales(MX, x_scale.view(torch.uint8).reshape(len(rows), blocks))
            return Activations(rows, (format.mx_element, rows.data_ptr(), stride), scales)
    raise TypeError(
        f"x: is {list(x.shape)} of {x.dtype}, but {name} takes 16 bits or the values of "
        f"{' or '.join(partners)}, with a K of {packed.shape[-1]}"
    )


def _checked_floats(x_scale: Tensor | None, x: Tensor) -> Scales:
    if x_scale is None:
        return Scales()
    _checks.check_dense("x_scale", x_scale)
    if x.itemsize != 1:
        raise ValueError(f"x_scale: is for float8 or MX activations, but x is {x.dtype}")
    check_operand("x_scale", x_scale, x, (torch.float32,))
    *outer, k = x.shape
    rows, blocks, given = math.prod(outer), _formats.blocks(k), list(x_scale.shape)
    if x_scale.numel() == 1:
        return Scales(PER_ROW, x_scale.reshape(1, 1).expand(rows, 1))
    if given in (outer, [*outer, 1]):
        return Scales(PER_ROW, x_scale.reshape(rows, 1))
    if given == [*outer, blocks]:
        return Scales(PER_BLOCK, x_scale.reshape(rows, blocks))
    raise ValueError(
        f"x_scale: must be {[*outer, 1]}, {[*outer, blocks]} or one number for x's "
        f"{list(x.shape)}, not {given}"
    )


def checked_bias(name: str, bias: Tensor | None, x: Tensor, packed: PackedWeight) -> Tensor | None:
    """[groups, N]"""
    if bias is None:
        return None
    check_operand(name, bias, x, FLOATS)
    *experts, n, _ = packed.shape
    if list(bias.shape) not in ([n], [*experts, n]):
        wanted = f"{[*experts, n]} or {[n]}" if experts else [n]
        raise ValueError(f"{name}: must be {wanted}, not {list(bias.shape)}")
    return contiguous_channels(bias).expand(math.prod(experts), n)


def new_output(x: Tensor, n: int, out_dtype: torch.dtype | None) -> Tensor:
    if out_dtype is None:
        out_dtype = torch.bfloat16 if x.itemsize == 1 else x.dtype
    _checks.check_dtype("out_dtype", out_dtype, FLOATS)
    return _tape.new(x, (*x.shape[:-1], n), out_dtype)


def output_matrix(out: Tensor) -> tuple[int, int, int]:
    """For a new tensor, whose rows are contiguous."""
    return DTYPES[out.dtype], out.data_ptr(), out.shape[-1]
