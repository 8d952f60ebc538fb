"""Backward attention: its cases and its contenders. Only the backward pass is timed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench import attention_forward, attention_inputs, sweep
from bench.attention_shapes import GRIDS, Shape
from bench.race import Call, Inputs, Operation
from kiln_kernels.testing import Accuracy, GradientReference

Gradients = tuple[Tensor, ...]  # Of q, k and v.

_PAIRS = [
    ("kiln", "cudnn"),
    ("kiln", "kiln-plain"),
    ("kiln", "fa2"),
    ("kiln-deterministic", "cudnn"),
    ("kiln-deterministic", "kiln"),
    ("kiln-v2", "fa2"),
]

# Each is a forward call, whose output autograd differentiates.
CONTENDERS: dict[str, Call] = {
    "kiln": attention_forward.CONTENDERS["kiln"],
    "kiln-deterministic": functools.partial(
        attention_forward.CONTENDERS["kiln"], deterministic=True
    ),
    **{
        name: attention_forward.CONTENDERS[name]
        for name in ("kiln-v2", "kiln-plain", "cudnn", "fa2")
    },
}


@dataclass(frozen=True)
class BackwardCase:
    shape: Shape

    @classmethod
    def parse(cls, name: str) -> "BackwardCase":
        shape = Shape.parse(name)
        if shape.is_quantized or shape.number("pages:", 0):
            raise ValueError(f"{name!r}: 8-bit types and pages have no gradient")
        return cls(shape)

    @property
    def name(self) -> str:
        return str(self.shape)

    @property
    def flops(self) -> float:
        """Three products over Q's channels and two over V's, where forward has one of each."""
        qk, v = self.shape.head_dim_qk, self.shape.head_dim_v
        return self.shape.forward_flops * (3 * qk + 2 * v) / (qk + v)

    def case_for(self, contender: str) -> "BackwardCase | None":
        """Features are measured against Kiln's plain attention."""
        if contender == "kiln-plain":
            return BackwardCase(self.shape.plain) if self.shape.features else None
        return self if contender.startswith("kiln") or not self.shape.features else None

    def draw_inputs(self, device: str) -> Inputs:
        inputs = attention_inputs.draw_inputs(self.shape, device)
        q = inputs["q"]
        inputs["d_out"] = q.new_empty((*q.shape[:-1], self.shape.head_dim_v)).normal_()
        for name in "qkv":
            inputs[name].requires_grad_()
        return inputs

    def judge(self, inputs: Inputs) -> Callable[[Gradients], Accuracy]:
        """Checks all of one sequence's gradients in one key head. The rest need only be finite."""
        group = self.shape.heads_q // self.shape.heads_kv
        # Dropout's mask depends on the head's place, which the reference counts from the first.
        is_first = "dropout" in self.shape.features
        sequence = 0 if is_first else self.shape.batch - 1
        head = 0 if is_first else self.shape.heads_kv - 1
        heads_q = slice(head * group, (head + 1) * group)

        def part(name: str, tensor: Tensor) -> Tensor:
            side, heads = ("k", slice(head, head + 1)) if name in "kv" else ("q", heads_q)
            if (starts := inputs.get(f"cu_seqlens_{side}")) is None:
                return tensor.detach()[None, sequence, :, heads]
            return tensor.detach()[None, starts[sequence] : starts[sequence + 1], heads]

        options: dict[str, Any] = attention_inputs.options_of(self.shape)
        for name in inputs.keys() & {"alibi_slopes", "sinks", "bias"}:
            options[name] = inputs[name][heads_q] if len(inputs[name]) > 1 else inputs[name]
        reference = GradientReference(
            *(part(name, inputs[name]) for name in ("q", "k", "v", "d_out")),
            rng_state=inputs.get("rng_state"),
            **options,
        )

        def judge_all(gradients: Gradients) -> Accuracy:
            if not all(gradient.isfinite().all() for gradient in gradients):
                return Accuracy(float("nan"), 0.0, ok=False)
            each = (reference.judge(n, part(n, g)) for n, g in zip("qkv", gradients, strict=True))
            return max(each, key=lambda accuracy: (not accuracy.ok, accuracy.error))

        return judge_all

    def call(self, contender: str) -> Call:
        forward = attention_forward.with_options(CONTENDERS[contender], self.shape)
        outputs: dict[int, Any] = {}  # Of the forward call, for each set of inputs.

        def backward(d_out: Tensor, **inputs: Tensor) -> Gradients:
            if id(d_out) not in outputs:
                outputs[id(d_out)] = forward(**inputs)
            leaves = [inputs[name] for name in "qkv"]
            return torch.autograd.grad(outputs[id(d_out)], leaves, d_out, retain_graph=True)

        return backward


OPERATION = Operation(
    title="Backward attention",
    stem="attention_backward",
    contenders=CONTENDERS,
    pairs=_PAIRS,
    grids={
        grid: [BackwardCase(shape) for shape in GRIDS[grid]]
        for grid in ("main", "odd", "features", "few-keys")
    },
    sweeps={"random": sweep.backward},
    parse=BackwardCase.parse,
)
