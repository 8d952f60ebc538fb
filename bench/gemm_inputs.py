"""Random activations and weights, in the forms that Kiln and its peers take."""

from dataclasses import dataclass

import torch

import kiln_kernels
from bench.gemm_reference import SCALE_BLOCK, Scaled

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "bf8": torch.float8_e5m2,
    "fp8_block": torch.float8_e4m3fn,
}
SIZE = "([1-9][0-9]{0,8})"  # In a shape's name.
FORMAT = f"(?: ({'|'.join(DTYPES)}))?"


@dataclass(frozen=True)
class Weight:
    plain: Scaled  # For the peers and the reference.
    packed: kiln_kernels.PackedWeight

    @property
    def nbytes(self) -> int:
        """A contender reads only one of the two."""
        return self.packed.nbytes


def draw_rows(rows: int, k: int, format: str, device: str) -> Scaled:
    x = torch.randn(rows, k, dtype=_drawn_dtype(format), device=device)
    return Scaled.of(x, DTYPES[format], 1 if format == "fp8_block" else None)


def draw_weight(shape: tuple[int, ...], format: str, device: str) -> Weight:
    """Its products are of the activations' size."""
    w = torch.empty(shape, dtype=_drawn_dtype(format), device=device).normal_(0, shape[-1] ** -0.5)
    plain = Scaled.of(w, DTYPES[format], SCALE_BLOCK if format == "fp8_block" else None)
    return Weight(plain, kiln_kernels.pack_weight(plain.values, format, scales=plain.scales))


def is_8_bit(format: str) -> bool:
    return DTYPES[format].itemsize == 1


def _drawn_dtype(format: str) -> torch.dtype:
    return torch.bfloat16 if is_8_bit(format) else DTYPES[format]
