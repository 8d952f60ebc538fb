"""Checks the arguments of the attention functions. Each message starts with the argument's name."""

import math
import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from kiln_kernels._library import LibraryInfo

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

BATCH_AXES = ("batch", "seqlen", "heads", "head_dim")
PACKED_AXES = ("total_rows", "heads", "head_dim")


def check_inputs(q: Tensor, k: Tensor, v: Tensor, axes: tuple[str, ...], info: LibraryInfo) -> None:
    """Checks types and devices, and that the shapes fit `axes` and each other."""
    _check_input("q", q, q, axes)
    _check_input("k", k, q, axes)
    _check_input("v", v, q, axes)
    if not (q.is_cpu if info.device_type == "cpu" else q.is_cuda):
        raise ValueError(
            f"q: is on {q.device}, but {info.path} was built for the {info.backend} back end, "
            f"which takes {info.device_type} tensors. KILN_LIBRARY=FILE loads another build"
        )
    *q_outer, _, heads_q, head_dim = q.shape
    *k_outer, rows_k, heads_kv, head_dim_k = k.shape
    *v_outer, rows_v, heads_v, _ = v.shape
    if k_outer != q_outer or head_dim_k != head_dim:
        shared = " and ".join((*axes[:-3], "head_dim"))
        raise ValueError(f"k: {list(k.shape)} must match q's {list(q.shape)} in {shared}")
    if v_outer != k_outer or rows_v != rows_k or heads_v != heads_kv:
        raise ValueError(f"v: {list(v.shape)} must match k's {list(k.shape)}, head_dim aside")
    if heads_kv == 0 or heads_q % heads_kv != 0:
        raise ValueError(f"k: its {heads_kv} heads do not divide q's {heads_q}")


def _check_input(name: str, tensor: Tensor, q: Tensor, axes: tuple[str, ...]) -> None:
    check_tensor(name, tensor, q)
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{name}: must be float16, bfloat16, float32 or float8, not {tensor.dtype}")
    if tensor.dtype != q.dtype:
        raise TypeError(f"{name}: is {tensor.dtype}, but q is {q.dtype}")
    if tensor.ndim != len(axes):
        raise ValueError(f"{name}: must be [{', '.join(axes)}], not {list(tensor.shape)}")
    if max(tensor.shape) > MAX_LENGTH:
        raise ValueError(f"{name}: {list(tensor.shape)} has an axis longer than {MAX_LENGTH}")


def check_tensor(name: str, tensor: object, q: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name}: must be dense, not sparse or nested")
    if tensor.device != q.device:
        raise ValueError(f"{name}: is on {tensor.device}, but q is on {q.device}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError(
            f"{name}: requires grad, but there is no backward pass. "
            "Call under torch.no_grad(), or detach it"
        )


def check_starts(side: str, starts: Tensor, max_seqlen: int, packed: Tensor) -> int:
    """Checks cu_seqlens_<side> and max_seqlen_<side>, and returns a bound on the lengths.

    The values of a GPU tensor are taken on trust: reading them would wait for the device.
    """
    name = f"cu_seqlens_{side}"
    check_tensor(name, starts, packed)
    if starts.dtype != torch.int32:
        raise TypeError(f"{name}: must be int32, not {starts.dtype}")
    if starts.ndim != 1 or starts.numel() == 0:
        raise ValueError(f"{name}: must be [batch + 1], not {list(starts.shape)}")
    max_length = check_integer(f"max_seqlen_{side}", max_seqlen)
    if max_length < 0:
        raise ValueError(f"max_seqlen_{side}: must not be negative, but is {max_length}")
    rows = packed.shape[0]
    if starts.is_cpu:
        _check_start_values(side, starts.tolist(), max_length, rows)
    return min(max_length, rows)


def _check_start_values(side: str, starts: list[int], max_length: int, rows: int) -> None:
    lengths = [end - start for start, end in pairwise(starts)]
    if starts[0] < 0 or min(lengths, default=0) < 0:
        raise ValueError(f"cu_seqlens_{side}: must be neither negative nor falling")
    if starts[-1] > rows:
        raise ValueError(f"cu_seqlens_{side}: ends at {starts[-1]}, but {side} has {rows} rows")
    if max(lengths, default=0) > max_length:
        raise ValueError(
            f"max_seqlen_{side}: is {max_length}, but a sequence has {max(lengths)} rows"
        )


def check_number(name: str, value: Any) -> float:
    try:
        finite = math.fabs(value) <= _FLOAT32_MAX
    except (TypeError, ValueError):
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
    if value not in (False, True):
        raise TypeError(f"{name}: must be True or False, not {value!r}")
    return bool(value)


def check_integer(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: must be an integer, not {value!r}") from None
