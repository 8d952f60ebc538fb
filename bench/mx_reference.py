"""The MX formats in plain PyTorch. Nothing here uses Kiln's kernels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

MX_BLOCK = 32
_UNIT_SCALE, _NAN_SCALE = 127, 255


class Element(NamedTuple):
    bits: int
    fraction_bits: int
    least_exponent: int  # Of a normal number.
    largest: float

    def magnitudes(self, device: torch.device) -> Tensor:
        """Of each code without its sign bit. Only E4M3 has one past the largest, which is NaN."""
        codes = torch.arange(2 ** (self.bits - 1), device=device)
        exponents, fractions = codes >> self.fraction_bits, codes % 2**self.fraction_bits
        steps = fractions + (exponents > 0) * 2**self.fraction_bits
        values: Tensor = steps * _power(
            exponents.clamp_min(1) - 1 + self.least_exponent - self.fraction_bits
        )
        return values.masked_fill(values > self.largest, math.nan)

    def encode(self, values: Tensor) -> Tensor:
        """To nearest even, with saturation."""
        sizes = values.abs().clamp_max(self.largest)
        exponents = torch.frexp(sizes.clamp_min(2.0**self.least_exponent)).exponent - 1
        steps = (sizes * _power(self.fraction_bits - exponents)).round().int()
        codes = ((exponents - self.least_exponent) << self.fraction_bits) + steps
        return codes | values.signbit().int() << self.bits - 1


ELEMENTS = {
    "mxfp8": Element(8, 3, -6, 448),
    "mxfp6": Element(6, 3, 0, 7.5),
    "mxfp4": Element(4, 1, 0, 6),
}


@dataclass(frozen=True)
class Mx:
    """Values and scales, as kiln_kernels.quantize() gives them."""

    values: Tensor
    scales: Tensor
    format: str

    @classmethod
    def of_codes(cls, codes: Tensor, scales: Tensor, format: str) -> "Mx":
        data = _regrouped(codes, ELEMENTS[format].bits, 8).to(torch.uint8)
        values = data.view(torch.float8_e4m3fn) if format == "mxfp8" else data
        return cls(values, scales.to(torch.uint8), format)

    @classmethod
    def of(cls, x: Tensor, format: str, scale_rule: str = "ocp") -> "Mx":
        """Rounds finite values. It takes experts one at a time, for the memory's sake."""
        if x.ndim > 2:
            parts = [cls.of(each, format, scale_rule) for each in x]
            values = torch.stack([part.values.view(torch.uint8) for part in parts])
            scales = torch.stack([part.scales for part in parts])
            return cls(values.view(parts[0].values.dtype), scales, format)
        element, blocks = ELEMENTS[format], x.double().unflatten(-1, (-1, MX_BLOCK))
        largest = blocks.abs().amax(-1).clamp_min(2.0**-200)
        exponents = torch.frexp(largest).exponent - math.frexp(element.largest)[1]
        if scale_rule == "round_up":
            exponents += largest > element.largest * _power(exponents)
        exponents = exponents.clamp_min(-_UNIT_SCALE)
        codes = element.encode(blocks * _power(-exponents)[..., None])
        return cls.of_codes(codes.flatten(-2), exponents + _UNIT_SCALE, format)

    @property
    def shape(self) -> torch.Size:
        return torch.Size([*self.scales.shape[:-1], self.scales.shape[-1] * MX_BLOCK])

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.scales.nbytes

    def __getitem__(self, index: int | slice) -> "Mx":
        return Mx(self.values[index], self.scales[index], self.format)

    def codes(self) -> Tensor:
        return _regrouped(self.values.view(torch.uint8), 8, ELEMENTS[self.format].bits)

    def exact(self) -> Tensor:
        magnitudes = ELEMENTS[self.format].magnitudes(self.values.device)
        elements = torch.cat([magnitudes, -magnitudes])[self.codes()]
        scales = _power(self.scales.int() - _UNIT_SCALE)
        scales = scales.masked_fill(self.scales == _NAN_SCALE, math.nan)
        return elements * scales.repeat_interleave(MX_BLOCK, -1)


def _power(exponents: Tensor) -> Tensor:
    """Of two, in float64. A GPU's exp2 need not be exact."""
    return (exponents.long() + 1023 << 52).view(torch.float64)


def _regrouped(fields: Tensor, bits: int, new_bits: int) -> Tensor:
    """Cuts each row's little-endian stream of bits into fields of another width."""
    span = math.lcm(bits, new_bits)
    places, new_places = (
        torch.arange(0, span, width, dtype=torch.int32, device=fields.device)
        for width in (bits, new_bits)
    )
    runs: Tensor = fields.int().unflatten(-1, (-1, len(places)))
    words = (runs << places).sum(-1, dtype=torch.int32)
    return (words[..., None] >> new_places & (1 << new_bits) - 1).flatten(-2)
