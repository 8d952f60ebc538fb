"""Packs checked tensors into kiln_attention_args, and launches the call."""

import math
import struct
from collections.abc import Callable
from operator import methodcaller
from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _dispatch, _tape
from kiln_kernels._cache import CACHE_FORMAT, NO_CACHE, Cache
from kiln_kernels._checks import DTYPES
from kiln_kernels._fields import contiguous_channels, scores_view, strided, view
from kiln_kernels._launch import Pack, launch
from kiln_kernels._library import Library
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


class Sequences(NamedTuple):
    """The first fields of kiln_sequences."""

    max_length: int
    starts: Tensor | None = None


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
    keeps_lse: bool = False,
    first: Callable[[], None] | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Attends over [batch, row, head, channel] tensors, or packed ones without the first axis.

    `options` come from Options.checked(). Returns (out, lse, random_bytes), with an lse only for
    `return_attn_probs` or `keeps_lse`. `first` is as for launch().
    """
    q, k, v = contiguous_channels(q), contiguous_channels(k), contiguous_channels(v)
    *outer, rows, heads_q, _ = q.shape
    scores_shape = (*outer, heads_q, rows, keys.max_length)

    out_dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    out = _tape.new(q, (*outer, rows, heads_q, v.shape[-1]), out_dtype)
    lse = random_bytes = None
    if options.return_attn_probs or keeps_lse:
        lse = _tape.new(q, scores_shape[:-1], torch.float32)
    if options.return_attn_probs and options.dropout_p:
        random_bytes = _tape.step(methodcaller("new_zeros", scores_shape, dtype=torch.uint8), q)
    if options.seqused_q is not None or options.min_seqlen_q:  # The kernel leaves rows out.
        _tape.step(Tensor.zero_, out)
        if lse is not None:
            _tape.step(methodcaller("fill_", -math.inf), lse)

    pack = packer(q, k, v, out, lse, random_bytes, batch, queries, keys, options, cache)
    launch(library, library.forward, pack, q, first=first)
    return out, lse, random_bytes


def packer(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor | None,
    random_bytes: Tensor | None,
    batch: int,
    queries: Sequences,
    keys: Sequences,
    options: Options,
    cache: Cache = NO_CACHE,
) -> Pack:
    """kiln_attention_args. It holds only addresses, so the caller must keep the tensors."""
    *_, rows, heads_q, head_dim_qk = q.shape
    *_, heads_kv, head_dim_v = v.shape
    before_workspace = (
        _ARGS.size,
        *(DTYPES[q.dtype], batch, heads_q, heads_kv, head_dim_qk, head_dim_v),
        *(queries.max_length, *strided(queries.starts, 0), *strided(options.seqused_q, 0), 0),
        *(keys.max_length, *strided(keys.starts, 0), *strided(options.seqused_k, 0), 0),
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
        *(DTYPES[out.dtype], _LAYOUT_ROW_MAJOR, options.sink_tokens, options.min_seqlen_q),
        *strided(options.q_descale, 2),
        *strided(options.k_descale, 2),
        *strided(options.v_descale, 2),
        *(options.softcap, SOFT_CAP_KINDS.index(options.softcap_kind)),
        *scores_view(options.bias),
        *strided(options.alibi_slopes, 1),
        *strided(options.sinks, 0),
        *(options.dropout_p, 0, 0, *_addresses(options.rng_state)),
        *scores_view(random_bytes),
        *cache.fields(),
        *(0 if k.dtype == q.dtype else DTYPES[k.dtype], options.num_splits),
        *_NO_PARTIALS,
        *(options.batch_invariant, 0.0),
    )
    return lambda *workspace: (_tape.pack(_ARGS, *before_workspace, *workspace, *after_workspace),)


def _addresses(pair: Tensor | None) -> tuple[int, int]:
    if pair is None:
        return 0, 0
    return pair.data_ptr(), _tape.number(lambda x: x.data_ptr() + x.itemsize, pair)
