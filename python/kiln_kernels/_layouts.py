"""The orders in which a PackedWeight's elements may lie, and the memory that they take."""

import ctypes
import operator
import struct
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _formats, _library
from kiln_kernels._compile import constant
from kiln_kernels._formats import FORMATS, MX

WEIGHT_FORMAT = "0q8i2P"  # kiln_packed_weight
PLAIN = "stripes16"
LAYOUTS = {PLAIN: 1, "stripes16_paired": 6}  # KILN_WEIGHT_*. The second is for MX alone.
VERSION = 1
NEWER = "which this version of Kiln does not know. Upgrade Kiln, or pack the weight again"


def check(format: str, layout: object, version: object) -> None:
    if not isinstance(layout, str) or layout not in LAYOUTS or version != VERSION:
        raise ValueError(f"layout: is {layout!r} in version {version!r}, {NEWER}")
    if layout != PLAIN and FORMATS[format].scaling != MX:
        raise ValueError(f"layout: {layout} is for MX formats, not {format}")


def check_parts(
    format: str,
    dtype: torch.dtype,
    shape: torch.Size,
    data: Tensor,
    scales: Tensor | None,
    layout: str,
    version: int,
) -> None:
    """The kernels see only addresses, so a packed weight's parts must agree here."""
    known = _checks.check_choice("format", format, FORMATS)
    _checks.check_dtype("dtype", dtype, known.dtypes)
    check_shape("shape", shape)
    check(format, layout, version)
    size, scale_bytes = count_bytes(format, dtype, shape, layout)
    _check_part("data", data, torch.uint8, (size,), data)
    if known.scaling == MX:
        _check_part("scales", scales, torch.uint8, (scale_bytes,), data)
    elif known.scaling:
        _check_part("scales", scales, torch.float32, known.weight_scales_shape(shape), data)
    elif scales is not None:
        raise ValueError(f"scales: format {format} has none")


def check_shape(name: str, shape: torch.Size) -> None:
    if len(shape) not in (2, 3):
        raise ValueError(f"{name}: must be [N, K] or [experts, N, K], not {list(shape)}")
    if not all(0 < size <= _checks.MAX_LENGTH for size in shape):
        raise ValueError(f"{name}: sizes must be 1 to {_checks.MAX_LENGTH}, not {list(shape)}")


def _check_part(
    name: str, part: Any, dtype: torch.dtype, shape: tuple[int, ...], data: Tensor
) -> None:
    _checks.check_dense(name, part)
    _checks.check_dtype(name, part.dtype, (dtype,))
    if part.shape != shape or not part.is_contiguous():
        raise ValueError(f"{name}: must be {list(shape)} and contiguous, not {list(part.shape)}")
    if part.device != data.device:
        raise ValueError(f"{name}: are on {part.device}, but data is on {data.device}")


@constant
def choose(layout: str | None, format: str, device: torch.device) -> str:
    """The layout that was asked for, else the device's fastest."""
    known = FORMATS[format]
    if layout is not None:
        _checks.check_choice("layout", layout, LAYOUTS)
        check(format, layout, VERSION)
        return layout
    if known.scaling != MX:
        return PLAIN
    library, fastest = _library.load(), ctypes.c_int32()
    weight = _described(format, known.dtypes[0], torch.Size([0, 0]), PLAIN)
    target = _formats.targets_of(device)[0].encode()
    if status := library.fastest_weight_layout(weight, target, ctypes.byref(fastest)):
        library.raise_error(status, {})
    return next(name for name, number in LAYOUTS.items() if number == fastest.value)


def leading_fields(
    format: str, dtype: torch.dtype, shape: torch.Size, layout: str
) -> tuple[int, ...]:
    """Those of kiln_packed_weight before its pointers."""
    known, groups = FORMATS[format], shape[0] if len(shape) == 3 else 1
    sizes = shape[-2], shape[-1], groups
    return known.element(dtype), known.scaling, *sizes, LAYOUTS[layout], VERSION, 0


def count_bytes(format: str, dtype: torch.dtype, shape: torch.Size, layout: str) -> tuple[int, int]:
    """Of the elements, and of the scales. A compiled graph then serves this one shape."""
    return _count_bytes(format, dtype, layout, *map(operator.index, shape))


@constant
def _count_bytes(format: str, dtype: torch.dtype, layout: str, *sizes: int) -> tuple[int, int]:
    shape = torch.Size(sizes)
    library, weight = _library.load(), _described(format, dtype, shape, layout)
    data, scales = ctypes.c_size_t(), ctypes.c_size_t()
    if status := library.packed_weight_bytes(weight, ctypes.byref(data), ctypes.byref(scales)):
        library.raise_error(status, {"weight": "w"})
    return data.value, scales.value


def _described(format: str, dtype: torch.dtype, shape: torch.Size, layout: str) -> bytes:
    return struct.pack(WEIGHT_FORMAT, *leading_fields(format, dtype, shape, layout), 0, 0)
