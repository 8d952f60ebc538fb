"""Checks arguments, above all attention's. Each message starts with the argument's name."""

import math
import operator
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln_kernels import _tape
from kiln_kernels._library import LibraryInfo

T = TypeVar("T")

DTYPES = {
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.float8_e4m3fn: 4,
    torch.float8_e5m2: 5,
    torch.float8_e4m3fnuz: 6,
    torch.float8_e5m2fnuz: 7,
}
MAX_LENGTH = 1 << 29
_FLOAT32_MAX = torch.finfo(torch.float32).max
_DIFFERENTIABLE = frozenset(("q", "k", "v", "qkv", "kv", "bias", "sinks"))

BATCH_AXES = ("batch", "seqlen", "heads", "head_dim")
PACKED_AXES = ("total_rows", "heads", "head_dim")


def check_inputs(q: Tensor, k: Tensor, v: Tensor, axes: tuple[str, ...], info: LibraryInfo) -> None:
    """Checks types and devices, and that the shapes fit `axes` and each other."""
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_input(name, tensor, q, axes)
        check_same_type(name, tensor, "q", q)
    check_served("q", q, info)
    if k.shape[:-3] != q.shape[:-3]:
        raise ValueError(f"k: {list(k.shape)} must match q's {list(q.shape)} in batch")
    check_shapes(q, k, v, "k", "v")


def check_input(name: str, tensor: Tensor, q: Tensor, axes: tuple[str, ...]) -> None:
    check_tensor(name, tensor, q)
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{name}: must be float16, bfloat16, float32 or float8, not {tensor.dtype}")
    if tensor.ndim != len(axes):
        raise ValueError(f"{name}: must be [{', '.join(axes)}], not {list(tensor.shape)}")
    if max(tensor.shape) > MAX_LENGTH:
        raise ValueError(f"{name}: {list(tensor.shape)} has an axis longer than {MAX_LENGTH}")


def check_same_type(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.dtype != other.dtype:
        raise TypeError(f"{name}: is {tensor.dtype}, but {other_name} is {other.dtype}")


def check_served(name: str, tensor: Tensor, info: LibraryInfo) -> None:
    if not (tensor.is_cpu if info.device_type == "cpu" else tensor.is_cuda):
        raise ValueError(
            f"{name}: is on {tensor.device}, but {info.path} was built for the {info.backend} back "
            f"end, which takes {info.device_type} tensors. For another, reinstall with GPU_TARGETS "
            "(such as sm_90a) or KILN_EMULATE=ON in the environment, or set KILN_LIBRARY=FILE"
        )


def check_shapes(q: Tensor, k: Tensor, v: Tensor, k_name: str, v_name: str) -> None:
    """Checks that K's heads fit Q's, and that V is as K."""
    *_, heads_q, head_dim = q.shape
    *k_outer, heads_kv, head_dim_k = k.shape
    *v_outer, heads_v, _ = v.shape
    if head_dim_k != head_dim:
        raise ValueError(f"{k_name}: {list(k.shape)} must match q's {list(q.shape)} in head_dim")
    if v_outer != k_outer or heads_v != heads_kv:
        raise ValueError(
            f"{v_name}: {list(v.shape)} must match {k_name}'s {list(k.shape)}, head_dim aside"
        )
    if heads_kv == 0 or heads_q % heads_kv != 0:
        raise ValueError(f"{k_name}: its {heads_kv} heads do not divide q's {heads_q}")


def check_type(name: str, tensor: Tensor, q: Tensor, *dtypes: torch.dtype) -> None:
    check_tensor(name, tensor, q)
    check_dtype(name, tensor.dtype, dtypes)


def check_dtype(name: str, dtype: object, dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in dtypes:
        raise TypeError(f"{name}: must be {' or '.join(map(str, dtypes))}, not {dtype}")


def check_tensor(name: str, tensor: Tensor, q: Tensor) -> None:
    check_dense(name, tensor)
    if tensor.device != q.device:
        raise ValueError(f"{name}: is on {tensor.device}, but q is on {q.device}")
    if tensor.requires_grad and name not in _DIFFERENTIABLE:
        refuse_gradients("it", **{name: tensor})
    refuse_tangent(name, tensor)


def check_dense(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name}: must be dense, not sparse or nested")


def refuse_gradients(subject: str, **tensors: object) -> None:
    """Refuses the first of the tensors that autograd would follow."""
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor) and tensor.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                f"{name}: requires grad, but there is no gradient for {subject}. "
                "Call under torch.no_grad(), or detach it"
            )


def refuse_tangent(name: str, tensor: Tensor) -> None:
    # Outside a dual level there is none, and looking for one is slow.
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(f"{name}: has a tangent, but there is no forward-mode gradient")


def check_starts(side: str, starts: Tensor, max_seqlen: int, q: Tensor, rows: int | None) -> int:
    """Checks cu_seqlens_<side> and max_seqlen_<side>, and returns a bound on the lengths.

    `rows` are those of the packed tensor; paged keys have none. The values of a GPU tensor are
    taken on trust: reading them would wait for the device.
    """
    name = f"cu_seqlens_{side}"
    check_type(name, starts, q, torch.int32)
    if starts.ndim != 1 or starts.numel() == 0:
        raise ValueError(f"{name}: must be [batch + 1], not {list(starts.shape)}")
    max_length = check_count(f"max_seqlen_{side}", max_seqlen)
    if starts.is_cpu:
        _tape.branch(lambda x: _check_start_values(side, x.tolist(), max_length, rows), starts)
    return max_length if rows is None else min(max_length, rows)


def _check_start_values(side: str, starts: list[int], max_length: int, rows: int | None) -> bool:
    lengths = [end - start for start, end in pairwise(starts)]
    if starts[0] < 0 or min(lengths, default=0) < 0:
        raise ValueError(f"cu_seqlens_{side}: must be neither negative nor falling")
    if rows is not None and starts[-1] > rows:
        raise ValueError(f"cu_seqlens_{side}: ends at {starts[-1]}, but {side} has {rows} rows")
    if max(lengths, default=0) > max_length:
        raise ValueError(
            f"max_seqlen_{side}: is {max_length}, but a sequence has {max(lengths)} rows"
        )
    return True


def check_number(name: str, value: Any) -> float:
    try:
        finite = math.fabs(value) <= _FLOAT32_MAX
    except OverflowError:
        raise ValueError(f"{name}: must be finite in float32") from None
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name}: must be a number, not {value!r}") from None
    if not finite:
        raise ValueError(f"{name}: must be finite in float32, not {value}")
    return float(value)


def check_window(causal: bool, window_size: tuple[int, int]) -> tuple[int, int]:
    """Returns the mask's left and right bounds, with -1 for none."""
    try:
        left, right = map(operator.index, window_size)
    except (TypeError, ValueError):
        raise TypeError(f"window_size: must be two integers, not {window_size!r}") from None
    if check_flag("causal", causal):
        right = 0
    return left if 0 <= left < MAX_LENGTH else -1, right if 0 <= right < MAX_LENGTH else -1


def check_flag(name: str, value: bool) -> bool:
    if getattr(value, "ndim", 0):  # Such as a mask, given as `causal`.
        raise TypeError(f"{name}: must be True or False, not an array")
    if value not in (False, True):
        raise TypeError(f"{name}: must be True or False, not {value!r}")
    return bool(value)


def check_choice(name: str, value: object, choices: Mapping[str, T]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}: must be one of {', '.join(choices)}, not {value!r}")
    return choices[value]


def check_count(name: str, value: int) -> int:
    count = check_integer(name, value)
    if count < 0:
        raise ValueError(f"{name}: must not be negative, but is {count}")
    return min(count, MAX_LENGTH)


def check_integer(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: must be an integer, not {value!r}") from None
