"""Random activations and weights, in the forms that Kiln and its peers take."""

from dataclasses import dataclass

import torch

import kiln_kernels
from bench.gemm_reference import SCALE_BLOCK, Operand, Scaled
from bench.mx_reference import ELEMENTS, MX_BLOCK, Mx

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "bf8": torch.float8_e5m2,
    "fp8_block": torch.float8_e4m3fn,
}
SIZE = "([1-9][0-9]{0,8})"  # In a shape's name.
FORMAT = f"(?: ({'|'.join([*DTYPES, *ELEMENTS])}))?( weight-only)?"


@dataclass(frozen=True)
class Weight:
    plain: Operand  # For the peers and the reference.
    packed: kiln_kernels.PackedWeight

    @property
    def nbytes(self) -> int:
        """A contender reads only one of the two."""
        return self.packed.nbytes


def draw_rows(rows: int, k: int, format: str, device: str) -> Operand:
    x = torch.randn(rows, k, dtype=_drawn_dtype(format), device=device)
    if format in ELEMENTS:
        return Mx.of(x, format)
    return Scaled.of(x, DTYPES[format], 1 if format == "fp8_block" else None)


def draw_weight(shape: tuple[int, ...], format: str, device: str) -> Weight:
    """Its products are of the activations' size."""
    w = torch.empty(shape, dtype=_drawn_dtype(format), device=device).normal_(0, shape[-1] ** -0.5)
    if format in ELEMENTS:
        mx = Mx.of(w, format)
        return Weight(mx, kiln_kernels.PackedWeight.from_mx(mx.values, mx.scales, format))
    plain = Scaled.of(w, DTYPES[format], SCALE_BLOCK if format == "fp8_block" else None)
    return Weight(plain, kiln_kernels.pack_weight(plain.values, format, scales=plain.scales))


def is_8_bit(format: str) -> bool:
    """With float scales."""
    return format in DTYPES and DTYPES[format].itemsize == 1


def _is_quantized(format: str) -> bool:
    return is_8_bit(format) or format in ELEMENTS


def check_format(text: str, format: str, weight_only: bool, *depths: int) -> None:
    """Of the shape named `text`. `depths` are the K of its products."""
    if weight_only and not _is_quantized(format):
        raise ValueError(f"{text!r}: weight-only needs an 8-bit or MX format")
    if format in ELEMENTS and any(k % MX_BLOCK for k in depths):
        raise ValueError(f"{text!r}: in {format}, each K must be a multiple of {MX_BLOCK}")


def format_words(format: str, weight_only: bool) -> str:
    """As a shape's name has them."""
    return f" {format}" * (format != "bf16") + " weight-only" * weight_only


def _drawn_dtype(format: str) -> torch.dtype:
    return torch.bfloat16 if _is_quantized(format) else DTYPES[format]
