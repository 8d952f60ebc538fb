"""Rounds activations to 8 bits, or to MX."""

import struct
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _formats, _library, _mx, _operands, _tape
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._fields import stream_of
from kiln_kernels._formats import MX, MX_BLOCK, PER_BLOCK
from kiln_kernels._operands import MATRIX_FORMAT, MX_OPTIONS_FORMAT, SCALES_FORMAT, as_rows
from kiln_kernels._remember import remembered

_ARGS = struct.Struct(
    "N2i"  # struct_size, m, k
    f"{MATRIX_FORMAT} {MATRIX_FORMAT} {SCALES_FORMAT}"  # source, values, scales
    f"{MX_OPTIONS_FORMAT}"
)
_ARGUMENTS = {"m": "x", "k": "x", "source": "x"}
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
    if needs_op((x,)):
        _checks.refuse_gradients("Kiln's GEMM", x=x)
        values, scales = _quantize_op(x, format, dtype, scale_rule)
    else:
        values, scales = _quantize((x,), (format, dtype, scale_rule))
    return values, scales


@remembered
def _quantize(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
    (x,), (format, dtype, scale_rule) = tensors, settings
    library = _library.load()
    known = _checks.check_choice("format", format, _FORMATS)
    _operands.check_x(x, library.info, _formats.FLOATS)
    rule = _mx.check_rule(scale_rule, known.scaling == MX)
    values, scales = _new_results(x, known, dtype)
    k = x.shape[-1]
    rows = as_rows(x)
    args = _tape.pack(
        _ARGS,
        *(_ARGS.size, len(rows), k),
        *_operands.matrix(rows),
        *(known.element(values.dtype), values.data_ptr(), k),
        *_operands.Scales(known.scaling, as_rows(scales)).fields(),
        *(0, rule),
    )
    _tape.enqueue(library, library.quantize, (args,), stream_of(x), _ARGUMENTS)
    return values, scales


def _new_results(
    x: Tensor, known: _formats.Format, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    *outer, k = x.shape
    if k == 0:
        raise ValueError(f"x: {list(x.shape)} has no columns")
    if known.scaling == MX:
        _mx.check_columns("x", k)
        scales = _tape.new(x, (*outer, k // MX_BLOCK), torch.uint8)
        width = k // MX_BLOCK * known.block_bytes
    else:
        blocks = _formats.blocks(k) if known.scaling == PER_BLOCK else 1
        scales, width = _tape.new(x, (*outer, blocks), torch.float32), k
    values = _tape.new(x, (*outer, width), known.choose_dtype(dtype, x.device))
    return values, scales


_quantize_op = define_op(
    "quantize(Tensor x, str format, ScalarType? dtype, str scale_rule) -> (Tensor, Tensor)",
    lambda x, *settings: tuple(_quantize((x,), settings)),
    lambda x, format, dtype, _: _new_results(
        x, _checks.check_choice("format", format, _FORMATS), dtype
    ),
)
