"""Rounds activations to 8 bits, or to MX."""

import struct

import torch
from torch import Tensor

from kiln_kernels import _checks, _formats, _library, _mx, _operands
from kiln_kernels._compile import define_op, runs_eagerly
from kiln_kernels._fields import current_stream
from kiln_kernels._formats import MX, MX_BLOCK, PER_BLOCK
from kiln_kernels._operands import MATRIX_FORMAT, MX_OPTIONS_FORMAT, SCALES_FORMAT, as_rows

_ARGS = struct.Struct(
    "N2i"  # struct_size, m, k
    f"{MATRIX_FORMAT} {MATRIX_FORMAT} {SCALES_FORMAT}"  # source, values, scales
    f"{MX_OPTIONS_FORMAT}"
)
_FORMATS = {name: format for name, format in _formats.FORMATS.items() if format.scaling}


def quantize(
    x: Tensor, format: str, *, dtype: torch.dtype | None = None, scale_rule: str = "ocp"
) -> tuple[Tensor, Tensor]:
    """Gives values, and the scales that they are to be multiplied by.

    Args:
        x: [..., K] of float16, bfloat16 or float32.
        format: "fp8" or "bf8" give float8, and float32 scales [..., 1]; "fp8_block" has
            [..., ⌈K/128⌉]. "mxfp8" gives float8, "mxfp6" [..., 3K/4] bytes and "mxfp4" [..., K/2];
            their scales are [..., K/32] bytes of E8M0.
        dtype: Which kind of float8, such as a PackedWeight's. The default is the device's own.
        scale_rule: For MX. With "ocp" a block's largest magnitude gets the type's highest exponent,
            and may saturate. "round_up" takes the least scale with which it does not.
    """
    if not torch.compiler.is_compiling():
        return _quantize(x, format, dtype, scale_rule)
    _checks.refuse_gradients("Kiln's GEMM", x=x)
    values, scales = _quantize_op(x, format, dtype, scale_rule)
    return values, scales


@runs_eagerly
def _quantize(
    x: Tensor, format: str, dtype: torch.dtype | None, scale_rule: str
) -> tuple[Tensor, Tensor]:
    library = _library.load()
    known = _checks.check_choice("format", format, _FORMATS)
    _operands.check_x(x, library.info, _formats.FLOATS)
    rule = _mx.check_rule(scale_rule, known.scaling == MX)
    values, scales = _new_results(x, known, dtype)
    k = x.shape[-1]
    rows = as_rows(x)
    args = _ARGS.pack(
        *(_ARGS.size, len(rows), k),
        *_operands.matrix(rows),
        *(known.element(values.dtype), values.data_ptr(), k),
        *_operands.Scales(known.scaling, as_rows(scales)).fields(),
        *(0, rule),
    )
    if status := library.quantize(args, current_stream(x)):
        library.raise_error(status, {"m": "x", "k": "x", "source": "x"})
    return values, scales


def _new_results(
    x: Tensor, known: _formats.Format, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    *outer, k = x.shape
    if k == 0:
        raise ValueError(f"x: {list(x.shape)} has no columns")
    if known.scaling == MX:
        _mx.check_columns("x", k)
        scales = x.new_empty((*outer, k // MX_BLOCK), dtype=torch.uint8)
        width = k // MX_BLOCK * known.block_bytes
    else:
        blocks = _formats.blocks(k) if known.scaling == PER_BLOCK else 1
        scales, width = x.new_empty((*outer, blocks), dtype=torch.float32), k
    values = x.new_empty((*outer, width), dtype=known.choose_dtype(dtype, x.device))
    return values, scales


_quantize_op = define_op(
    "quantize(Tensor x, str format, ScalarType? dtype, str scale_rule) -> (Tensor, Tensor)",
    _quantize,
    lambda x, format, dtype, _: _new_results(
        x, _checks.check_choice("format", format, _FORMATS), dtype
    ),
)
