"""Rounds activations to 8 bits."""

import struct

import torch
from torch import Tensor

from kiln_kernels import _checks, _formats, _library, _operands
from kiln_kernels._compile import runs_eagerly
from kiln_kernels._fields import current_stream
from kiln_kernels._operands import MATRIX_FORMAT, SCALES_FORMAT, as_rows

_ARGS = struct.Struct(
    "N2i"  # struct_size, m, k
    f"{MATRIX_FORMAT} {MATRIX_FORMAT} {SCALES_FORMAT}"  # source, values, scales
)
_FORMATS = {name: format for name, format in _formats.FORMATS.items() if format.scaling}


@runs_eagerly
def quantize(x: Tensor, format: str, *, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
    """Gives float8 values, and the float32 scales that they are to be multiplied by.

    Args:
        x: [..., K] of float16, bfloat16 or float32.
        format: "fp8" or "bf8", whose scales are [..., 1]; or "fp8_block", with [..., ⌈K/128⌉].
        dtype: Which kind of float8, such as a PackedWeight's. The default is the device's own.
    """
    library = _library.load()
    known = _checks.check_choice("format", format, _FORMATS)
    _operands.check_x(x, library.info, _formats.FLOATS)
    *outer, k = x.shape
    if k == 0:
        raise ValueError(f"x: {list(x.shape)} has no columns")
    values = x.new_empty(x.shape, dtype=known.choose_dtype(dtype, x.device))
    blocks = _formats.blocks(k) if known.scaling == _formats.PER_BLOCK else 1
    scales = x.new_empty((*outer, blocks), dtype=torch.float32)
    rows = as_rows(x)
    args = _ARGS.pack(
        *(_ARGS.size, len(rows), k),
        *_operands.matrix(rows),
        *_operands.output_matrix(values),
        *_operands.Scales(known.scaling, as_rows(scales)).fields(),
    )
    if status := library.quantize(args, current_stream(x)):
        library.raise_error(status, {"m": "x", "k": "x", "source": "x"})
    return values, scales
