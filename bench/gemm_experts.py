"""Experts: a grouped GEMM on rows that are already sorted, and a whole layer.

A layer's peer is Kiln's own two grouped GEMMs, with no sort, gather, activation or sum.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import kiln_kernels
from bench import sweep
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
from bench.gemm_reference import FP8_SUMS, Bounded, Layer, Operand, Scaled, grouped_product
from bench.gpu import Output
from bench.race import Call, Inputs, Operation, tensors_of
from kiln_kernels.testing import Accuracy

SHAPE_HELP = 'such as "e8 top2 t16 n28672 k4096" or "e32 top4 t256 n5760 k2880 fp8 layer"'
_SHAPE = re.compile(f"e{SIZE} top{SIZE} t{SIZE} n{SIZE} k{SIZE}{FORMAT}( layer)?")


@dataclass(frozen=True)
class ExpertsCase:
    """The first weight is [experts, n, k]. A layer's second is [experts, k, n / 2]."""

    experts: int
    top_k: int
    tokens: int
    n: int
    k: int
    format: str
    weight_only: bool  # The activations are bf16, whatever the format.
    is_layer: bool
    is_sorted: bool  # The inputs have a row for each route, in the order of the experts.

    @classmethod
    def parse(cls, text: str) -> "ExpertsCase":
        match = _SHAPE.fullmatch(" ".join(text.replace(",", " ").split()))
        if not match:
            raise ValueError(f"{text!r} is not a shape, {SHAPE_HELP}")
        experts, top_k, tokens, n, k = map(int, match.groups()[:5])
        if top_k > experts:
            raise ValueError(f"{text!r}: there are not {top_k} experts to choose")
        format, weight_only, is_layer = match[6] or "bf16", bool(match[7]), bool(match[8])
        if is_layer and n % 2:
            raise ValueError(f"{text!r}: a layer's n must be even")
        check_format(text, format, weight_only, k, n // 2 if is_layer else k)
        return cls(experts, top_k, tokens, n, k, format, weight_only, is_layer, not is_layer)

    @property
    def name(self) -> str:
        sizes = f"e{self.experts} top{self.top_k} t{self.tokens} n{self.n} k{self.k}"
        return sizes + format_words(self.format, self.weight_only) + " layer" * self.is_layer

    @property
    def flops(self) -> float:
        return (3 if self.is_layer else 2) * self.tokens * self.top_k * self.n * self.k

    @property
    def x_format(self) -> str:
        return "bf16" if self.weight_only else self.format

    def case_for(self, contender: str) -> "ExpertsCase | None":
        if contender == "kiln-gemms":
            return replace(self, is_sorted=True) if self.is_layer else None
        if contender == "grouped_mm":
            return None if self.is_layer else replace(self, format="bf16", weight_only=False)
        return self

    def draw_inputs(self, device: str) -> Inputs:
        # Few tokens reach only some experts, so every contender must have the same routes.
        generator = torch.Generator().manual_seed(0)
        scores = torch.rand(self.tokens, self.experts, generator=generator).to(device)
        logits, ids = scores.topk(self.top_k)
        rows = ids.numel() if self.is_sorted else self.tokens
        inputs: Inputs = {
            "x": draw_rows(rows, self.k, self.x_format, device),
            "w": draw_weight((self.experts, self.n, self.k), self.format, device),
        }
        if self.is_layer:
            inputs["down"] = draw_weight((self.experts, self.k, self.n // 2), self.format, device)
        if not self.is_sorted:
            return inputs | {"ids": ids.int(), "weights": logits.softmax(-1)}
        if self.is_layer:
            inputs["hidden"] = draw_rows(rows, self.n // 2, self.x_format, device)
        return inputs | {"ends": ids.flatten().bincount(minlength=self.experts).cumsum(0).int()}

    def judge(self, inputs: Inputs) -> Callable[[Any], Accuracy]:
        if not self.is_sorted:
            layer = Layer(inputs["w"].plain, inputs["down"].plain)
            return layer(inputs["x"], inputs["ids"], inputs["weights"]).judge

        def expect(x: str, w: str) -> Bounded:
            ends, sums = inputs["ends"].tolist(), FP8_SUMS * is_8_bit(self.x_format)
            return grouped_product(inputs[x].exact(), inputs[w].plain, ends, sums=sums)

        expected = [expect("x", "w"), *([expect("hidden", "down")] if self.is_layer else [])]

        def judge(out: Output) -> Accuracy:
            each = map(Bounded.judge, expected, tensors_of(out))
            return max(each, key=lambda accuracy: (not accuracy.ok, accuracy.error))

        return judge

    def call(self, contender: str) -> Call:
        if contender == "grouped_mm":
            return _grouped_mm
        if not self.is_layer:
            return _grouped
        return _two_gemms if self.is_sorted else _layer


def _grouped(x: Operand, w: Weight, ends: Tensor) -> Tensor:
    return kiln_kernels.grouped_flatmm(x.values, w.packed, ends, x.scales)


def _grouped_mm(x: Scaled, w: Weight, ends: Tensor) -> Tensor:
    return torch._grouped_mm(x.values, w.plain.values.mT, ends)


def _two_gemms(x: Operand, w: Weight, hidden: Operand, down: Weight, ends: Tensor) -> Output:
    return _grouped(x, w, ends), _grouped(hidden, down, ends)


def _layer(x: Operand, w: Weight, down: Weight, ids: Tensor, weights: Tensor) -> Tensor:
    return kiln_kernels.fused_moe(x.values, w.packed, down.packed, ids, weights, x_scale=x.scales)


# The gates and up values of Mixtral 8×7B, Qwen3 30B-A3B and gpt-oss 20b.
_MAIN = [
    model.format(tokens)
    for model in (
        "e8 top2 t{} n28672 k4096",
        "e128 top8 t{} n1536 k2048",
        "e32 top4 t{} n5760 k2880",
    )
    for tokens in (16, 256, 4096)
]

_W4 = [f"{name} mxfp4 weight-only" for name in _MAIN]

_NAMES = {
    "main": _MAIN,
    "layer": [f"{name} layer" for name in _MAIN],
    "odd": ["e60 top4 t3 n2816 k2048", "e64 top6 t700 n2816 k2048", "e16 top1 t1500 n4000 k5120"],
    "mxfp4-few": [name for name in _W4 if " t4096 " not in name],
    "mxfp4-4096": [name for name in _W4 if " t4096 " in name],
    "mxfp4-layer": [f"{name} layer" for name in _W4],
}

OPERATION = Operation(
    title="Experts",
    stem="experts",
    contenders=("kiln", "kiln-gemms", "grouped_mm"),
    pairs=[("kiln", "grouped_mm"), ("kiln", "kiln-gemms")],
    grids={grid: list(map(ExpertsCase.parse, names)) for grid, names in _NAMES.items()},
    sweeps={
        "random": sweep.experts((16, sweep.LENGTHS[1])),
        "mxfp4-random-few": sweep.experts((16, 256), "mxfp4 weight-only"),
    },
    parse=ExpertsCase.parse,
    shows_times=True,
)
