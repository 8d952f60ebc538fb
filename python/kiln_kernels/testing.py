"""Judges attention's output and gradients against float64, by Kiln's rule of accuracy.

No element may be further from float64 than twice the largest error of plain attention in the input
type, plus one unit in its own last place. With float8 inputs, the first term is instead what
rounding the probabilities to that type allows. Nothing here uses Kiln's kernels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_SQUASHES: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "softsign": torch.nn.functional.softsign,
}


@dataclass(frozen=True)
class Accuracy:
    error: float  # The output's largest.
    plain_error: float  # The largest of plain attention in the input type.
    ok: bool


class Reference:
    """Float64 attention for flash_attn_func's arguments. Dropout needs its rng_state.

    `rows` picks the query rows to judge, which keeps long sequences cheap. The default is all.
    To judge one sequence of a packed batch, pass it as a batch of one, and its index as
    `first_sequence`: dropout depends on it. Likewise, cut off the rows that are not used,
    and take a cache's from cached_rows().
    """

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        softcap: float = 0.0,
        alibi_slopes: Tensor | None = None,
        bias: Tensor | None = None,
        sinks: Tensor | None = None,
        sink_tokens: int = 0,
        q_descale: Tensor | None = None,
        k_descale: Tensor | None = None,
        v_descale: Tensor | None = None,
        rng_state: Tensor | None = None,
        softcap_kind: str = "tanh",
        top_left: bool = False,
        rows: Tensor | None = None,
        first_sequence: int = 0,
    ) -> None:
        batch, seqlen_q, heads, head_dim = q.shape
        _, seqlen_k, heads_kv, head_dim_v = v.shape
        self._shape = (batch, seqlen_q, heads, head_dim_v)
        self._dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
        self._rows = (torch.arange(seqlen_q) if rows is None else rows).to(q.device)

        keys = torch.arange(seqlen_k, device=q.device)
        ahead = keys - (self._rows + (0 if top_left else seqlen_k - seqlen_q))[:, None]
        left, right = window_size[0], 0 if causal else window_size[1]
        behind = (ahead < -left) & (left >= 0) & (keys >= sink_tokens)
        hidden = behind | ((ahead > right) & (right >= 0))

        terms = []
        if bias is not None:
            terms.append(bias.expand(*bias.shape[:-2], seqlen_q, seqlen_k)[..., self._rows, :])
        if alibi_slopes is not None:
            terms.append(-alibi_slopes.double()[..., None, None] * ahead.abs())

        self.random_bytes = gains = None
        if dropout_p:
            if rng_state is None:
                raise ValueError("rng_state: is needed to know what dropout drops")
            streams = first_sequence * heads + torch.arange(batch * heads, device=q.device)
            self.random_bytes = _random_bytes(rng_state, streams.view(-1, heads), self._rows, keys)
            threshold = int(255 * (1 - torch.tensor(dropout_p, dtype=torch.float32)))
            gains = (self.random_bytes <= threshold).double() / (1 - dropout_p)

        scale = head_dim**-0.5 if softmax_scale is None else softmax_scale
        softmax = _Softmax(scale, softcap, _SQUASHES[softcap_kind], terms, hidden, sinks, gains)
        exact_q = _dequantized(q, q_descale, heads_kv)[:, self._rows]
        exact_k = _dequantized(k, k_descale, heads_kv)
        exact_v = _dequantized(v, v_descale, heads_kv)
        probabilities, self.lse = softmax(exact_q, exact_k)
        self.out = _weigh(probabilities, exact_v)

        if q.itemsize == 1:
            plain = _weigh(_rounded(probabilities, q.dtype), exact_v)
        else:
            plain = _weigh(softmax(q[:, self._rows], exact_k.to(q.dtype))[0], exact_v.to(q.dtype))
        self.plain_out = plain
        self._plain_error = _largest((plain.double() - self.out).abs())
        self._bounds = _last_place(self.out, self._dtype) + (
            _rounding_bound(probabilities, exact_v, self.out, q.dtype)
            if q.itemsize == 1
            else 2 * self._plain_error
        )

    def judge(self, out: Tensor) -> Accuracy:
        """Judges a whole output. Rows that were not picked need only be finite."""
        if out.shape != self._shape or out.dtype != self._dtype:
            raise ValueError(
                f"out: must be {list(self._shape)} of {self._dtype}, "
                f"not {list(out.shape)} of {out.dtype}"
            )
        errors = (out[:, self._rows].double() - self.out).abs()
        ok = bool((errors <= self._bounds).all() and out.isfinite().all())
        return Accuracy(_largest(errors), self._plain_error, ok)


class GradientReference:
    """Float64 gradients, by autograd. It takes the options of Reference, but for `rows`.

    No element may be further from float64 than three times the largest error of autograd on plain
    attention, plus one unit in the last place of the largest element, in q's type.
    """

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, d_out: Tensor, **options: Any) -> None:
        given = {"q": q, "k": k, "v": v, "bias": options.get("bias"), "sinks": options.get("sinks")}
        inputs = {name: tensor for name, tensor in given.items() if tensor is not None}

        @torch.enable_grad()
        def differentiate(exact: bool) -> dict[str, Tensor]:
            leaves = {
                name: tensor.detach().to(torch.float64 if exact else tensor.dtype).requires_grad_()
                for name, tensor in inputs.items()
            }
            arguments: dict[str, Any] = options | leaves
            out = Reference(**arguments).plain_out
            found = torch.autograd.grad(out, list(leaves.values()), d_out.to(out.dtype))
            return dict(zip(leaves, found, strict=True))

        self._dtype = q.dtype
        self.gradients = differentiate(exact=True)  # By the input's name.
        self._plain = differentiate(exact=False)

    def judge(self, name: str, gradient: Tensor) -> Accuracy:
        """Judges the gradient of "q", "k", "v", "bias" or "sinks"."""
        exact, plain = self.gradients[name], self._plain[name]
        if gradient.shape != plain.shape or gradient.dtype != plain.dtype:
            raise ValueError(
                f"gradient: must be {list(plain.shape)} of {plain.dtype}, "
                f"not {list(gradient.shape)} of {gradient.dtype}"
            )
        error, plain_error = (_largest((x.double() - exact).abs()) for x in (gradient, plain))
        bound = 3 * plain_error + _largest(_last_place(exact, self._dtype))
        return Accuracy(error, plain_error, error <= bound)


def cached_rows(
    cache: Tensor,
    sequence: int,
    length: int,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
) -> Tensor:
    """One sequence's keys or values, as a batch of one. `length` includes its left padding."""
    first = 0 if cache_leftpad is None else int(cache_leftpad[sequence])
    if block_table is None:
        slot = sequence if cache_batch_idx is None else int(cache_batch_idx[sequence])
        return cache[None, slot, first:length]
    pages = block_table[sequence, : math.ceil(length / cache.shape[1])]
    rows = cache.view(torch.uint8)[pages].view(cache.dtype)  # Not every PyTorch indexes float8.
    return rows.flatten(0, 1)[None, first:length]


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """Rotary embedding of [batch, row, head, channel] at [batch, row] positions, rounded once."""
    pairs = cos.shape[1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    cos, sin = cos[positions][:, :, None].double(), sin[positions][:, :, None].double()
    a, b, result = x[..., first].double(), x[..., second].double(), x.clone()
    result[..., first], result[..., second] = a * cos - b * sin, b * cos + a * sin
    return result


@dataclass(frozen=True)
class _Softmax:
    """Its tensors, sinks aside, broadcast to [batch, head, row, key]."""

    scale: float
    softcap: float
    squash: Callable[[Tensor], Tensor]
    terms: list[Tensor]  # Added to the scores.
    hidden: Tensor
    sinks: Tensor | None
    gains: Tensor | None  # Dropout's.

    def __call__(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """(probabilities, lse), in the tensors' own type."""
        grouped = q.unflatten(2, (k.shape[2], q.shape[2] // k.shape[2]))
        scores = torch.einsum("bihgd,bjhd->bhgij", grouped, k).flatten(1, 2) * self.scale
        if self.softcap:
            scores = self.squash(scores / self.softcap) * self.softcap
        for term in self.terms:
            scores = scores + term.to(q.dtype)
        scores = scores.masked_fill(self.hidden, -math.inf)
        if self.sinks is not None:
            sinks = self.sinks.to(q.dtype).reshape(-1, 1, 1).expand(*scores.shape[:-1], 1)
            scores = torch.cat([scores, sinks], -1)
        # An empty row's softmax is NaN.
        probabilities = scores.softmax(-1).masked_fill(scores.isneginf(), 0)[..., : k.shape[1]]
        if self.gains is not None:
            probabilities = (probabilities * self.gains).to(q.dtype)
        return probabilities, scores.logsumexp(-1)


def _weigh(weights: Tensor, v: Tensor) -> Tensor:
    grouped = weights.unflatten(1, (v.shape[2], weights.shape[1] // v.shape[2]))
    return torch.einsum("bhgij,bjhd->bihgd", grouped, v).flatten(2, 3)


def _dequantized(tensor: Tensor, descale: Tensor | None, heads_kv: int) -> Tensor:
    if descale is None:
        return tensor.double()
    batch, _, heads, _ = tensor.shape
    factors = descale.double().expand(batch, heads_kv).repeat_interleave(heads // heads_kv, 1)
    return tensor.double() * factors[:, None, :, None]


def _row_maxima(probabilities: Tensor) -> Tensor:
    """Positive even for a row without keys."""
    padded = torch.nn.functional.pad(probabilities, (0, 1), value=1e-300)
    return padded.amax(-1, keepdim=True)


def _rounded(probabilities: Tensor, dtype: torch.dtype) -> Tensor:
    unit = _row_maxima(probabilities) / torch.finfo(dtype).max
    return (probabilities / unit).float().to(dtype).double() * unit


def _rounding_bound(probabilities: Tensor, v: Tensor, out: Tensor, dtype: torch.dtype) -> Tensor:
    """What rounding the probabilities to a float8 type may cost each element.

    Each moves by at most half a step of the type, whose subnormals count too. The errors of many
    keys mostly cancel: their plain sum would be larger than the output of a long row, and so pass
    anything. Four times their root sum of squares is some nine standard deviations. What the
    errors have in common moves the output in proportion.
    """
    half_step = 2.0 ** -(4 if dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz) else 3)
    floor = _row_maxima(probabilities) * torch.finfo(dtype).smallest_normal
    sizes = torch.where(probabilities > 0, torch.maximum(probabilities, floor), 0)
    spread = torch.minimum(_weigh(sizes, v.abs()), 4 * _weigh(sizes**2, v**2).sqrt())
    return half_step * (spread + out.abs())


def _random_bytes(rng_state: Tensor, streams: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """Composable Kernel's dropout bytes, as [batch, head, row, key]. A stream is a head's index."""
    seed, offset = rng_state.tolist()
    rows = rows[:, None]
    index = offset + 64 * streams[..., None, None] + keys % 32 + 32 * (rows % 16 // 8)
    words = _philox(seed, index & _WORD, index >> 32 & _WORD, rows // 32, keys // 32)
    byte = rows % 8 + 8 * (rows % 32 // 16)
    word = torch.zeros_like(index)
    for place, candidate in enumerate(words):
        word = torch.where(byte // 4 == place, candidate, word)
    return (word >> (byte % 4 * 8) & 0xFF).to(torch.uint8)


def _philox(seed: int, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, ...]:
    """Seven rounds of Philox4x32. Products wrap in int64, which keeps all their bits."""
    for step in range(7):
        key_low, key_high = seed + step * 0x9E3779B9, (seed >> 32) + step * 0xBB67AE85
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = (second >> 32 & _WORD) ^ b ^ (key_low & _WORD), second & _WORD
        c, d = (first >> 32 & _WORD) ^ d ^ (key_high & _WORD), first & _WORD
    return a, b, c, d


def _last_place(values: Tensor, dtype: torch.dtype) -> Tensor:
    info = torch.finfo(dtype)
    return values.abs().clamp_min(info.smallest_normal).log2().floor().exp2() * info.eps


def _largest(values: Tensor) -> float:
    return float(values.detach().max()) if values.numel() else 0.0
