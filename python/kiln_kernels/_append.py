"""Checks the new rows of a cache and their rotary tables, and launches kiln_append_kv()."""

import ctypes
import struct
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _checks, _tape
from kiln_kernels._cache import CACHE_FORMAT, Cache
from kiln_kernels._fields import contiguous, contiguous_channels, stream_of, strided, view
from kiln_kernels._library import ARGUMENTS, Library
from kiln_kernels._options import Options

_ARGS = struct.Struct(
    "N"  # struct_size
    "6i"  # dtype, batch, num_heads_q, num_heads_kv, head_dim_qk, head_dim_v
    "3i"  # query_length, new_length, capacity
    "P"  # lengths
    "P3q P3q P3q P3q P3q P3q"  # q, rotated_q, k_new, v_new, k, v
    "2i"  # v_layout, kv_dtype
    f"{CACHE_FORMAT}"  # cache
    "2i2P2i"  # rotary
    "P2q P2q"  # k_descale, v_descale
    "P"  # overflows
)
_LAYOUT_ROW_MAJOR = 0
_NO_ROTARY = (0,) * 6


class NewRows(NamedTuple):
    k: Tensor
    v: Tensor | None  # None where V is the start of K's rows.
    overflows: Tensor | None


class Rotary(NamedTuple):
    cos: Tensor
    sin: Tensor
    interleaved: bool

    def fields(self, masked: bool) -> tuple[int, ...]:
        positions, pairs = self.cos.shape
        tables = self.cos.data_ptr(), self.sin.data_ptr()
        return 2 * pairs, not self.interleaved, *tables, positions, not masked


def check_new_rows(
    k: Tensor | None,
    v: Tensor | None,
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    overflows: Tensor | None,
) -> NewRows | None:
    if k is None:
        if v is not None or overflows is not None:
            raise ValueError(f"{'overflows' if v is None else 'v'}: is given, but k is not")
        return None
    _check_rows("k", k, q, k_cache)
    if v is not None:
        _check_rows("v", v, q, v_cache)
        if v.shape[1] != k.shape[1]:
            raise ValueError(f"v: has {v.shape[1]} rows, but k has {k.shape[1]}")
    if is_start_of(v_cache, k_cache):
        if v is not None and not is_start_of(v, k):
            raise ValueError("v: must be None or a view of k, as v_cache is a view of k_cache")
        v = None
    elif v is None:
        raise ValueError("v: is needed with k, unless v_cache is a view of k_cache")
    if overflows is not None:
        _checks.check_type("overflows", overflows, q, torch.int32)
        if overflows.numel() != 1:
            raise ValueError(f"overflows: must have one element, not {list(overflows.shape)}")
    return NewRows(contiguous_channels(k), None if v is None else contiguous_channels(v), overflows)


def _check_rows(name: str, rows: Tensor, q: Tensor, cache: Tensor) -> None:
    _checks.check_input(name, rows, q, _checks.BATCH_AXES)
    _checks.check_same_type(name, rows, "q", q)
    if rows.shape[0] != q.shape[0] or rows.shape[2:] != cache.shape[2:]:
        wanted = f"[{q.shape[0]}, seqlen_new, {cache.shape[2]}, {cache.shape[3]}]"
        raise ValueError(f"{name}: must be {wanted}, not {list(rows.shape)}")


def is_start_of(v: Tensor, k: Tensor) -> bool:
    return v.data_ptr() == k.data_ptr() and v.stride() == k.stride() and v.shape[3] <= k.shape[3]


def check_rotary(
    cos: Tensor | None, sin: Tensor | None, interleaved: bool, q: Tensor, rows: NewRows | None
) -> Rotary | None:
    interleaved = _checks.check_flag("rotary_interleaved", interleaved)
    if cos is None and sin is None:
        return None
    if cos is None or sin is None:
        raise ValueError(
            f"rotary_{'cos' if cos is None else 'sin'}: is needed with the other table"
        )
    if rows is None:
        raise ValueError("rotary_cos: needs k and v, the new rows that it turns")
    _checks.check_type("rotary_cos", cos, q, q.dtype)
    _checks.check_type("rotary_sin", sin, q, q.dtype)
    if cos.ndim != 2 or cos.numel() == 0 or 2 * cos.shape[1] > q.shape[3]:
        raise ValueError(
            f"rotary_cos: must be [positions, at most {q.shape[3] // 2}], not {list(cos.shape)}"
        )
    if sin.shape != cos.shape:
        raise ValueError(f"rotary_sin: {list(sin.shape)} must match rotary_cos's {list(cos.shape)}")
    return Rotary(contiguous(cos), contiguous(sin), interleaved)


class _OverflowWatch:
    """Counts dropped appends in host memory that kernels can write, so no reader has to wait."""

    def __init__(self) -> None:
        self._memory: Tensor | None = None
        self._count = ctypes.c_int32()
        self._reported = 0

    def address(self, q: Tensor) -> int:
        if self._memory is None:
            if q.is_cuda and torch.cuda.is_current_stream_capturing():
                return 0  # Pinning would spoil the capture.
            self._memory = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=q.is_cuda)
            self._count = ctypes.c_int32.from_address(self._memory.data_ptr())
        return ctypes.addressof(self._count)

    def report(self) -> None:
        reported, self._reported = self._reported, self._count.value
        if self._reported != reported:
            warnings.warn(
                f"cache_seqlens: the new rows of {self._reported - reported} sequence(s) did not "
                "fit their cache or the rotary tables, in this call or an earlier one, and were "
                "dropped. KILN_CHECK=1 refuses the call at fault",
                RuntimeWarning,
                stacklevel=3,
            )


overflow_watch = _OverflowWatch()


def append(
    library: Library,
    q: Tensor,
    rotated: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor,
    rows: NewRows,
    rotary: Rotary | None,
    cache: Cache,
    options: Options,
) -> None:
    """Writes the new rows after options.seqused_k, and with rotary the queries to `rotated`."""
    batch, seqlen_q, heads, head_dim = q.shape
    *_, heads_kv, head_dim_v = v_cache.shape
    source = None if rotated is None else contiguous_channels(q)
    counter = rows.overflows
    args = _tape.pack(
        _ARGS,
        _ARGS.size,
        *(_checks.DTYPES[q.dtype], batch, heads, heads_kv, head_dim, head_dim_v),
        *(seqlen_q, cache.appended, cache.capacity),
        *strided(options.seqused_k, 0),
        *view(source),
        *view(rotated),
        *view(rows.k),
        *view(rows.v),
        *view(k_cache),
        *view(v_cache),
        *(_LAYOUT_ROW_MAJOR, _checks.DTYPES[k_cache.dtype]),
        *cache._replace(appended=0).fields(),
        *(_NO_ROTARY if rotary is None else rotary.fields(options.window_size != (-1, -1))),
        # New rows that are of float8 already go in as they are.
        *strided(None if q.itemsize == 1 else options.k_descale, 2),
        *strided(None if q.itemsize == 1 else options.v_descale, 2),
        _tape.number(overflow_watch.address, q) if counter is None else counter.data_ptr(),
    )
    _tape.enqueue(library, library.append_kv, (args,), stream_of(q), ARGUMENTS)
