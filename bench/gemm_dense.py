"""Dense GEMM: its cases and its contenders. Packing and quantising are not timed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import kiln_kernels
from bench import gemm_reference, sweep
from bench.gemm_inputs import (
    FORMAT,
    SIZE,
    Weight,
    check_format,
    draw_rows,
    draw_weight,
    format_words,
    is_8_bit,
)
from bench.gemm_reference import BF16_SUMS, FP8_SUMS, Operand, Scaled
from bench.race import Call, Inputs, Operation
from kiln_kernels.testing import Accuracy

SHAPE_HELP = 'such as "m16 n6144 k4096" or "m1 n4096 k4096 mxfp4 weight-only"'
_SHAPE = re.compile(f"m{SIZE} n{SIZE} k{SIZE}{FORMAT}")


@dataclass(frozen=True)
class GemmCase:
    m: int
    n: int
    k: int
    format: str
    weight_only: bool  # The activations are bf16, whatever the format.
    is_peers: bool = False

    @classmethod
    def parse(cls, text: str) -> "GemmCase":
        match = _SHAPE.fullmatch(" ".join(text.replace(",", " ").split()))
        if not match:
            raise ValueError(f"{text!r} is not a shape, {SHAPE_HELP}")
        format = match[4] or "bf16"
        check_format(text, format, bool(match[5]), int(match[3]))
        return cls(int(match[1]), int(match[2]), int(match[3]), format, bool(match[5]))

    @property
    def name(self) -> str:
        return f"m{self.m} n{self.n} k{self.k}{format_words(self.format, self.weight_only)}"

    @property
    def flops(self) -> float:
        return 2 * self.m * self.n * self.k

    @property
    def x_format(self) -> str:
        return "bf16" if self.weight_only else self.format

    def case_for(self, contender: str) -> "GemmCase | None":
        """cuBLAS has the activations' type throughout, or bf16 for MX; _scaled_mm always fp8."""
        if contender == "kiln":
            return self
        if is_8_bit(self.x_format) != (contender == "scaled_mm"):
            return None
        format = "fp8" if contender == "scaled_mm" else "fp16" if self.format == "fp16" else "bf16"
        return replace(self, format=format, weight_only=False, is_peers=True)

    def draw_inputs(self, device: str) -> Inputs:
        w = draw_weight((self.n, self.k), self.format, device)
        return {"x": draw_rows(self.m, self.k, self.x_format, device), "w": w}

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        sums = BF16_SUMS if self.is_peers else FP8_SUMS * is_8_bit(self.x_format)
        x, w = inputs["x"].exact(), inputs["w"].plain.exact()
        return gemm_reference.product(x, w, sums=sums).judge

    def call(self, contender: str) -> Call:
        return CONTENDERS[contender]


def _kiln(x: Operand, w: Weight) -> Tensor:
    return kiln_kernels.flatmm(x.values, w.packed, x.scales)


def _cublas(x: Scaled, w: Weight) -> Tensor:
    return x.values @ w.plain.values.T


def _scaled_mm(x: Scaled, w: Weight) -> Tensor:
    assert x.scales is not None
    assert w.plain.scales is not None
    return torch._scaled_mm(
        x.values, w.plain.values.T, x.scales, w.plain.scales.T, out_dtype=torch.bfloat16
    )


CONTENDERS: dict[str, Call] = {"kiln": _kiln, "cublas": _cublas, "scaled_mm": _scaled_mm}

# Llama 3 8B's layers.
_LAYERS = ("n6144 k4096", "n28672 k4096", "n4096 k14336")
_SMALL = [f"m{m} {layer}" for layer in _LAYERS for m in (1, 16, 64)]
_LARGE = [f"m{m} {layer}" for layer in _LAYERS for m in (256, 4096)]

# What a kernel tuned for those alone would get wrong.
_ODD = [
    "m3 n3584 k18944",
    "m7 n2112 k7168",
    "m33 n5760 k2880",
    "m100 n10240 k8192",
    "m129 n4608 k3584",
    "m600 n7168 k2048",
    "m1000 n11008 k4096",
    "m3001 n2880 k4096",
]

_W4 = "mxfp4 weight-only"
_MX = ("mxfp8 weight-only", "mxfp6 weight-only", "mxfp8", "mxfp6", "mxfp4")

_NAMES = {
    "small": _SMALL,
    "large": _LARGE,
    "odd": [*_ODD, "m5 n50257 k1600", "m777 n1000 k3000 fp16"],
    "fp8-small": [f"{name} fp8" for name in _SMALL],
    "fp8-large": [f"{name} fp8" for name in _LARGE],
    "fp8-odd": [f"{name} fp8" for name in _ODD[1::2]],
    "mxfp4-few": [f"m{m} {layer} {_W4}" for layer in _LAYERS for m in (1, 16)],
    **{f"mxfp4-{m}": [f"m{m} {layer} {_W4}" for layer in _LAYERS] for m in (64, 256, 4096)},
    "mxfp4-odd": [f"{name} {_W4}" for name in _ODD],
    "mx": [f"m{m} {_LAYERS[1]} {format}" for format in _MX for m in (16, 4096)],
}

OPERATION = Operation(
    title="GEMM",
    stem="gemm",
    contenders=CONTENDERS,
    pairs=[("kiln", "cublas"), ("kiln", "scaled_mm")],
    grids={grid: list(map(GemmCase.parse, names)) for grid, names in _NAMES.items()},
    sweeps={
        "random-small": sweep.gemm((1, 64)),
        "random-large": sweep.gemm(sweep.LENGTHS),
        "fp8-random-small": sweep.gemm((1, 64), "fp8"),
        "fp8-random-large": sweep.gemm(sweep.LENGTHS, "fp8"),
        "mxfp4-random-few": sweep.gemm((1, 16), _W4),
        "mxfp4-random-64": sweep.gemm((17, 64), _W4),
        "mxfp4-random-large": sweep.gemm(sweep.LENGTHS, _W4),
    },
    parse=GemmCase.parse,
    shows_times=True,
)
