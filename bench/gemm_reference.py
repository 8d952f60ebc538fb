"""GEMM and mixtures of experts in float64, with a bound on each element's error.

The bounds are for random inputs, whose rounding errors mostly cancel. Their worst case would pass a
kernel that drops whole terms of a long sum. Nothing here uses Kiln's kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from bench.mx_reference import Mx
from kiln_kernels.testing import Accuracy

SCALE_BLOCK = 128
FP8_SUMS = 2.0**-9  # The H100's tensor core keeps some 14 bits of a sum of 8-bit products.
BF16_SUMS = 2.0**-8  # PyTorch lets cuBLAS round the parts of a split sum to the output's type.
_STEEPEST_GATE = 1.13  # GELU's largest slope.
_GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda gate: functional.gelu(gate, approximate="tanh"),
    "none": lambda gate: gate,
}


@dataclass(frozen=True)
class Bounded:
    """A kernel's values may be `error` away from these."""

    value: Tensor
    error: Tensor

    def rounded(self, dtype: torch.dtype) -> "Bounded":
        info = torch.finfo(dtype)
        size = (self.value.abs() + self.error).clamp_min(info.smallest_normal)
        # PyTorch's eps is wrong for one of the 8-bit types.
        half_step = 2.0 ** -(3 if "e5m2" in str(dtype) else 4) if info.bits == 8 else info.eps / 2
        return Bounded(self.value, self.error + half_step * size)

    def in_mx(self, format: str, scale_rule: str) -> "Bounded":
        """Steps this coarse would bound nothing, so it rounds the values and both their bounds."""
        margin = self.error.copysign(self.value)
        middle, *ends = (
            Mx.of(self.value + side * margin, format, scale_rule).exact() for side in (0, -1, 1)
        )
        return Bounded(middle, torch.maximum(*((end - middle).abs() for end in ends)))

    def judge(self, out: Tensor) -> Accuracy:
        """Allows for the rounding to the output's type."""
        errors = (out.double() - self.value.view(out.shape)).abs().view(self.value.shape)
        ok = bool((errors <= self.rounded(out.dtype).error).all())
        least = (self.value.to(out.dtype) - self.value).abs()
        error, plain_error = (float(each.max()) if out.numel() else 0 for each in (errors, least))
        return Accuracy(error, plain_error, ok)


@dataclass(frozen=True)
class Scaled:
    """Elements and any scales: [..., rows, 1], or one for each 128 columns of `block_rows`."""

    values: Tensor
    scales: Tensor | None = None
    block_rows: int = 1

    @classmethod
    def of(cls, x: Tensor, dtype: torch.dtype, block_rows: int | None = None) -> "Scaled":
        """Rounds to a type. Of 8 bits, a scale covers a row, or 128 columns of `block_rows`."""
        if dtype.itemsize > 1:
            return cls(x.to(dtype))
        if block_rows is None:
            largest = x.abs().amax(-1, keepdim=True).float()
        else:
            window = block_rows, SCALE_BLOCK
            largest = functional.max_pool2d(x.abs().float()[None], window, ceil_mode=True)[0]
        scales = largest / largest.new_tensor(torch.finfo(dtype).max)  # A number is inverted first.
        each = cls(x, scales, block_rows or 1).element_scales()
        return cls((x.float() / each).to(dtype), scales, block_rows or 1)

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def __getitem__(self, index: int) -> "Scaled":
        scales = None if self.scales is None else self.scales[index]
        return Scaled(self.values[index], scales, self.block_rows)

    def element_scales(self) -> Tensor:
        assert self.scales is not None
        *_, rows, columns = self.values.shape
        scales = self.scales.repeat_interleave(self.block_rows, -2)[..., :rows, :]
        if scales.shape[-1] == 1:
            return scales
        return scales.repeat_interleave(SCALE_BLOCK, -1)[..., :columns]

    def exact(self) -> Tensor:
        values = self.values.double()
        return values if self.scales is None else values * self.element_scales()


Operand = Scaled | Mx


def product(x: Tensor | Bounded, w: Tensor, bias: Tensor | None = None, sums: float = 0) -> Bounded:
    """x @ w.T + bias, of float64. `sums` is the relative error of sums beyond float32's.

    No partial sum is much larger than the whole plus four times the terms' root sum of squares.
    """
    values, squares = x.value if isinstance(x, Bounded) else x, w.square().T
    value = values @ w.T
    size = value.abs() + 4 * (values.square() @ squares).sqrt()
    if bias is not None:
        value, size = value + bias, size + bias.abs()
    error = (sums + 2.0**-22 * (16 + w.shape[1] / 16)) * size
    if isinstance(x, Bounded):
        error += 4 * (x.error.square() @ squares).sqrt()
    return Bounded(value, error)


def grouped_product(
    x: Tensor, w: Operand, ends: list[int], bias: Tensor | None = None, sums: float = 0
) -> Bounded:
    """Of the rows up to the last end."""
    parts = [
        product(x[start:end], w[group].exact(), None if bias is None else bias[group], sums)
        for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        if start < end
    ]
    return Bounded(torch.cat([p.value for p in parts]), torch.cat([p.error for p in parts]))


@dataclass(frozen=True)
class Layer:
    """A mixture of experts, with the options of fused_moe()."""

    gate_up: Operand
    down: Operand
    activation: str = "silu"
    gate_up_bias: Tensor | None = None
    down_bias: Tensor | None = None
    alpha: float = 1.702
    limit: float = 7
    scale_rule: str = "ocp"

    def __call__(
        self, x: Operand, ids: Tensor, weights: Tensor, out_dtype: torch.dtype = torch.bfloat16
    ) -> Bounded:
        """Each route's term, and each sum so far, may be rounded to the output's type."""
        experts, n, _ = self.down.shape
        exact = x.exact()
        terms = Bounded(*exact.new_zeros(2, *ids.shape, n))
        for expert in ids[(ids >= 0) & (ids < experts)].unique().tolist():
            routes = torch.where(ids == expert)
            y = self._expert(expert, exact[routes[0]], x)
            weight = weights[routes].double()[:, None]
            terms.value[routes], terms.error[routes] = weight * y.value, weight.abs() * y.error
        total = Bounded(*exact.new_zeros(2, len(ids), n))
        for slot in range(ids.shape[1]):
            term = Bounded(terms.value[:, slot], terms.error[:, slot]).rounded(out_dtype)
            total = Bounded(total.value + term.value, total.rounded(out_dtype).error + term.error)
        return total

    def _expert(self, expert: int, rows: Tensor, x: Operand) -> Bounded:
        sums = FP8_SUMS if isinstance(x, Scaled) and x.values.itemsize == 1 else 0
        first_bias, second_bias = (
            None if bias is None else bias[expert] for bias in (self.gate_up_bias, self.down_bias)
        )
        hidden = self._activate(product(rows, self.gate_up[expert].exact(), first_bias, sums))
        return product(self._stored(hidden, x), self.down[expert].exact(), second_bias, sums)

    def _stored(self, hidden: Bounded, x: Operand) -> Bounded:
        """As the second product reads them."""
        if self.down.values.itemsize > 1:
            return hidden.rounded(self.down.values.dtype)
        if x.values.itemsize > 1:
            return hidden.rounded(x.values.dtype)
        hidden = hidden.rounded(torch.bfloat16)
        if not isinstance(self.down, Mx):
            return hidden.rounded(self.down.values.dtype)
        if not isinstance(x, Mx):
            return hidden
        has_pair = "mxfp6" not in (x.format, self.down.format)
        return hidden.in_mx(x.format if has_pair else self.down.format, self.scale_rule)

    def _activate(self, y: Bounded) -> Bounded:
        inner = self.down.shape[-1]
        gate, gate_error = y.value[:, :inner], y.error[:, :inner]
        up, up_error = y.value[:, inner:], y.error[:, inner:]
        if y.value.shape[1] == inner:
            up, up_error = torch.ones_like(gate), torch.zeros_like(gate)
        if self.activation == "swiglu":
            gate, up = gate.clamp_max(self.limit), up.clamp(-self.limit, self.limit) + 1
            opened = gate * torch.sigmoid(self.alpha * gate)
        else:
            opened = _GATES[self.activation](gate)
        error = _STEEPEST_GATE * gate_error + 2.0**-20 * gate.abs()
        return Bounded(opened * up, error * (up.abs() + up_error) + opened.abs() * up_error)
