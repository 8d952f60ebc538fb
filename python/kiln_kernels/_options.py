"""The optional arguments of the attention functions, and their checks."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _tape
from kiln_kernels._checks import (
    check_count,
    check_flag,
    check_integer,
    check_number,
    check_type,
    check_window,
)
from kiln_kernels._fields import contiguous

SOFT_CAP_KINDS = ("tanh", "softsign")  # In the order of KILN_SOFT_CAP_*.
_MAX_SPLITS = 128
_SINK_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Options(NamedTuple):
    """flash_attn_func and flash_attn_with_kvcache describe each."""

    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    return_attn_probs: bool = False
    bias: Tensor | None = None
    sinks: Tensor | None = None
    sink_tokens: int = 0
    q_descale: Tensor | None = None
    k_descale: Tensor | None = None
    v_descale: Tensor | None = None
    rng_state: Tensor | None = None
    softcap_kind: str = "tanh"
    top_left: bool = False
    seqused_q: Tensor | None = None
    seqused_k: Tensor | None = None
    min_seqlen_q: int = 0
    batch_invariant: bool = False
    num_splits: int = 0

    def checked(self, q: Tensor, k: Tensor, batch: int, max_keys: int) -> "Options":
        """The same options as the C ABI takes them.

        The window includes the causal mask, tensors have their whole shapes, and dropout has its
        seed and offset.
        """
        *outer, rows, heads, _ = q.shape
        heads_kv = k.shape[-2]
        dropout_p = _check_dropout_p(self.dropout_p)
        scale = self.softmax_scale
        return Options(
            dropout_p,
            None if scale is None else check_number("softmax_scale", scale),
            self.causal,
            check_window(self.causal, self.window_size),
            check_number("softcap", self.softcap),
            _check_slopes(self.alibi_slopes, q, (batch, heads)),
            check_flag("return_attn_probs", self.return_attn_probs),
            _check_bias(self.bias, q, (*outer, heads, rows, max_keys)),
            _check_sinks(self.sinks, q, heads),
            check_count("sink_tokens", self.sink_tokens),
            _check_descale("q_descale", self.q_descale, q, (batch, heads_kv)),
            _check_descale("k_descale", self.k_descale, k, (batch, heads_kv)),
            _check_descale("v_descale", self.v_descale, k, (batch, heads_kv)),
            _check_rng_state(self.rng_state, q, dropout_p),
            _check_softcap_kind(self.softcap_kind),
            check_flag("top_left", self.top_left),
            _check_lengths("seqused_q", self.seqused_q, q, batch),
            _check_lengths("seqused_k", self.seqused_k, q, batch),
            check_count("min_seqlen_q", self.min_seqlen_q),
            check_flag("batch_invariant", self.batch_invariant),
            _check_num_splits(self.num_splits),
        )


def _check_dropout_p(value: float) -> float:
    dropout_p = check_number("dropout_p", value)
    if not 0 <= dropout_p < 1:
        raise ValueError(f"dropout_p: must be at least 0 and below 1, not {value}")
    return dropout_p


def draw_rng_state(q: Tensor) -> Tensor:
    """It is drawn on the device, and read there: each replay of a graph gets new numbers."""
    if torch.compiler.is_compiling():  # random_() cannot be traced.
        return torch.randint(1 << 62, (2,), device=q.device)
    return _tape.step(Tensor.random_, _tape.new(q, (2,), torch.int64))


def _check_rng_state(state: Tensor | None, q: Tensor, dropout_p: float) -> Tensor | None:
    if state is None:
        return draw_rng_state(q) if dropout_p else None
    check_type("rng_state", state, q, torch.int64)
    if state.shape != (2,):
        raise ValueError(f"rng_state: must be [2], not {list(state.shape)}")
    return contiguous(state)


def _check_slopes(slopes: Tensor | None, q: Tensor, shape: tuple[int, int]) -> Tensor | None:
    if slopes is None:
        return None
    check_type("alibi_slopes", slopes, q, torch.float32)
    return _in_whole_rows("alibi_slopes", slopes, shape)


def _check_bias(bias: Tensor | None, q: Tensor, scores: tuple[int, ...]) -> Tensor | None:
    if bias is None:
        return None
    check_type("bias", bias, q, torch.float32 if q.itemsize == 1 else q.dtype)
    if q.ndim == 3 and bias.ndim > 0:
        bias = bias[..., : scores[-1]]  # max_seqlen_k is only a bound.
    return _in_whole_rows("bias", bias, scores)


def _check_sinks(sinks: Tensor | None, q: Tensor, heads: int) -> Tensor | None:
    if sinks is None:
        return None
    check_type("sinks", sinks, q, *_SINK_DTYPES)
    return _in_whole_rows("sinks", _tape.converted(Tensor.float, sinks), (heads,))


def _check_softcap_kind(kind: str) -> str:
    if not isinstance(kind, str) or kind not in SOFT_CAP_KINDS:
        raise ValueError(f"softcap_kind: must be {' or '.join(SOFT_CAP_KINDS)}, not {kind!r}")
    return kind


def _check_lengths(name: str, lengths: Tensor | None, q: Tensor, batch: int) -> Tensor | None:
    """Any values are safe: they can only shorten a sequence."""
    if lengths is None:
        return None
    check_type(name, lengths, q, torch.int32)
    return _in_whole_rows(name, lengths, (batch,))


def _check_num_splits(value: int) -> int:
    count = check_integer("num_splits", value)
    if not 0 <= count <= _MAX_SPLITS:
        raise ValueError(f"num_splits: must be from 0 to {_MAX_SPLITS}, not {count}")
    return count


def _check_descale(
    name: str, descale: Tensor | None, scaled: Tensor, shape: tuple[int, int]
) -> Tensor | None:
    if descale is None:
        return None
    check_type(name, descale, scaled, torch.float32)
    if scaled.itemsize != 1:
        raise ValueError(f"{name}: needs float8 inputs, but {name[0]} is {scaled.dtype}")
    return _broadcast(name, descale, shape)


def _broadcast(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    try:
        return tensor.expand(shape)
    except RuntimeError:
        raise ValueError(
            f"{name}: {list(tensor.shape)} does not broadcast to {list(shape)}"
        ) from None


def _in_whole_rows(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcasts the tensor, with a contiguous last axis. No other axis is copied out."""
    whole = _broadcast(name, tensor, shape)
    if whole.stride()[-1] == 1:
        return whole
    distinct = tuple(slice(None) if stride else slice(1) for stride in whole.stride()[:-1])
    return _tape.converted(lambda x: x.expand(shape)[distinct].contiguous(), tensor).expand(shape)
