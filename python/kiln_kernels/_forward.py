"""Packs checked tensors into kiln_attention_args, and launches the call."""

import ctypes
import math
import struct
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _dispatch
from kiln_kernels._cache import CACHE_FORMAT, NO_CACHE, Cache
from kiln_kernels._checks import DTYPES
from kiln_kernels._fields import contiguous_channels, current_stream, strided, view
from kiln_kernels._library import CChoice, Library
from kiln_kernels._options import SOFT_CAP_KINDS, Options

# One struct.pack() is several times quicker than setting the fields of a ctypes.Structure.
_ARGS = struct.Struct(
    "N"  # struct_size
    "6i"  # dtype, batch, num_heads_q, num_heads_kv, head_dim_qk, head_dim_v
    "i3P i3P"  # queries, keys
    "P3q P3q P3q P3q"  # q, k, v, o
    "P2q"  # lse
    "if"  # has_scale, scale
    "3i"  # mask
    "i"  # pipeline
    "PN"  # workspace
    "4i"  # out_dtype, v_layout, sink_tokens, skip_up_to
    "P2q P2q P2q"  # q_descale, k_descale, v_descale
    "fi"  # soft_cap
    "P3q"  # bias
    "Pq"  # alibi
    "P"  # sink_logits
    "f2Q2P P3q"  # dropout
    f"{CACHE_FORMAT}"  # cache
    "2i"  # kv_dtype, num_splits
    "P3q P2q 2q"  # partials
    "if"  # batch_invariant, out_scale
)
_MASK_BOTTOM_RIGHT = 1
_MASK_TOP_LEFT = 2
_LAYOUT_ROW_MAJOR = 0
_NO_PARTIALS = (0,) * 9

Fields = tuple[float, ...]


class Sequences(NamedTuple):
    """The first fields of kiln_sequences."""

    max_length: int
    starts: int = 0  # An address.


def forward(
    library: Library,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    batch: int,
    queries: Sequences,
    keys: Sequences,
    options: Options,
    cache: Cache = NO_CACHE,
) -> Tensor | tuple[Tensor, Tensor, Tensor | None]:
    """Attends over [batch, row, head, channel] tensors, or packed ones without the first axis.

    `options` come from Options.checked().
    """
    q, k, v = contiguous_channels(q), contiguous_channels(k), contiguous_channels(v)
    *outer, rows, heads_q, head_dim_qk = q.shape
    *_, heads_kv, head_dim_v = v.shape
    scores_shape = (*outer, heads_q, rows, keys.max_length)

    out_dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    out = q.new_empty((*outer, rows, heads_q, head_dim_v), dtype=out_dtype)
    lse = random_bytes = None
    if options.return_attn_probs:
        lse = q.new_empty(scores_shape[:-1], dtype=torch.float32)
        if options.dropout_p:
            random_bytes = q.new_zeros(scores_shape, dtype=torch.uint8)
    if options.seqused_q is not None or options.min_seqlen_q:  # The kernel leaves rows out.
        out.zero_()
        if lse is not None:
            lse.fill_(-math.inf)

    before_workspace = (
        _ARGS.size,
        *(DTYPES[q.dtype], batch, heads_q, heads_kv, head_dim_qk, head_dim_v),
        *(*queries, *strided(options.seqused_q, 0), 0),
        *(*keys, *strided(options.seqused_k, 0), 0),
        *view(q),
        *view(k),
        *view(v),
        *view(out),
        *((0, 0, 0) if lse is None else (lse.data_ptr(), heads_q * rows, rows)),
        *((0, 0.0) if options.softmax_scale is None else (1, options.softmax_scale)),
        *(_MASK_TOP_LEFT if options.top_left else _MASK_BOTTOM_RIGHT, *options.window_size),
        _dispatch.forced_pipeline.get(),
    )
    after_workspace = (
        *(DTYPES[out_dtype], _LAYOUT_ROW_MAJOR, options.sink_tokens, options.min_seqlen_q),
        *strided(options.q_descale, 2),
        *strided(options.k_descale, 2),
        *strided(options.v_descale, 2),
        *(options.softcap, SOFT_CAP_KINDS.index(options.softcap_kind)),
        *_scores_view(options.bias),
        *strided(options.alibi_slopes, 1),
        *strided(options.sinks, 0),
        *(options.dropout_p, 0, 0, *_addresses(options.rng_state)),
        *_scores_view(random_bytes),
        *cache.fields(),
        *(0 if k.dtype == q.dtype else DTYPES[k.dtype], options.num_splits),
        *_NO_PARTIALS,
        *(options.batch_invariant, 0.0),
    )
    _launch(library, before_workspace, after_workspace, q)
    return out if lse is None else (out, lse, random_bytes)


def _scores_view(tensor: Tensor | None) -> tuple[int, ...]:
    """As view(), for [batch, head, query, key]."""
    return strided(tensor if tensor is None or tensor.ndim == 4 else tensor[None], 3)


def _addresses(pair: Tensor | None) -> tuple[int, int]:
    return (0, 0) if pair is None else (pair.data_ptr(), pair.data_ptr() + pair.itemsize)


def _launch(library: Library, before: Fields, after: Fields, q: Tensor) -> None:
    """Launches the call whose fields lie on either side of its workspace."""
    args = _ARGS.pack(*before, 0, 0, *after)
    size = ctypes.c_size_t()
    if status := library.forward_workspace_bytes(args, ctypes.byref(size)):
        library.raise_error(status)
    if size.value:
        # The allocator reuses it only for later work on this stream, so it may go when we return.
        workspace = q.new_empty(size.value, dtype=torch.uint8)
        args = _ARGS.pack(*before, workspace.data_ptr(), size.value, *after)

    if status := library.forward(args, current_stream(q)):
        library.raise_error(status)
    if _dispatch.recorders.get():
        _record(library, args, size.value)


def _record(library: Library, args: bytes, workspace_bytes: int) -> None:
    choice = ctypes.POINTER(CChoice)()
    if status := library.explain_forward(args, ctypes.byref(choice)):
        library.raise_error(status)
    if choice.contents.instance is not None:
        _dispatch.record(choice.contents, workspace_bytes)
