"""Judges an attention output against float64, by Kiln's rule of accuracy.

No element may be further from float64 than twice the largest error of plain attention in the input
type, plus one unit in its own last place. Nothing here uses Kiln's kernels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Accuracy:
    error: float  # The output's largest.
    plain_error: float  # The largest of plain attention in the input type.
    ok: bool


class Reference:
    """Float64 attention for flash_attn_func's arguments.

    `rows` picks the query rows to judge, which keeps long sequences cheap. The default is all.
    """

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        rows: Tensor | None = None,
    ) -> None:
        self._shape = (*q.shape[:-1], v.shape[-1])
        self._dtype = q.dtype
        self._rows = (torch.arange(q.shape[1]) if rows is None else rows).to(q.device)
        left, right = window_size
        hidden = _hidden(self._rows + k.shape[1] - q.shape[1], k, left, 0 if causal else right)
        scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale

        q = q[:, self._rows]
        self.out, self.lse = _attend(q.double(), k.double(), v.double(), scale, hidden)
        plain, _ = _attend(q, k, v, scale, hidden)
        self._plain_error = _largest((plain.double() - self.out).abs())

    def judge(self, out: Tensor) -> Accuracy:
        """Judges a whole output. Rows that were not picked need only be finite."""
        if out.shape != self._shape or out.dtype != self._dtype:
            raise ValueError(
                f"out: must be {list(self._shape)} of {self._dtype}, "
                f"not {list(out.shape)} of {out.dtype}"
            )
        errors = (out[:, self._rows].double() - self.out).abs()
        bounds = 2 * self._plain_error + _last_place(self.out, self._dtype)
        ok = bool((errors <= bounds).all() and out.isfinite().all())
        return Accuracy(_largest(errors), self._plain_error, ok)


def _hidden(diagonal: Tensor, k: Tensor, left: int, right: int) -> Tensor:
    """[row, key]: whether the mask hides the pair. `diagonal` is each row's own key."""
    ahead = torch.arange(k.shape[1], device=k.device) - diagonal[:, None]
    return ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Plain attention in the tensors' own type: (out, lse)."""
    grouped = q.unflatten(2, (k.shape[2], q.shape[2] // k.shape[2]))
    scores = (torch.einsum("bihgd,bjhd->bhgij", grouped, k) * scale).masked_fill(hidden, -math.inf)
    probabilities = scores.softmax(-1).masked_fill(hidden, 0)  # An empty row's softmax is NaN.
    out = torch.einsum("bhgij,bjhd->bihgd", probabilities, v)
    return out.flatten(2, 3), scores.logsumexp(-1).flatten(1, 2)


def _last_place(values: Tensor, dtype: torch.dtype) -> Tensor:
    info = torch.finfo(dtype)
    return values.abs().clamp_min(info.smallest_normal).log2().floor().exp2() * info.eps


def _largest(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0
