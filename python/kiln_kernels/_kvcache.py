"""flash-attn 2's attention over a cache of keys and values."""

import functools
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _autocast, _checks, _library, _tape
from kiln_kernels._append import (
    Rotary,
    append,
    check_new_rows,
    check_rotary,
    is_start_of,
    overflow_watch,
)
from kiln_kernels._attention_op import fake_results
from kiln_kernels._cache import Cache, check_cache_inputs, check_indices, paged_cache, slotted_cache
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._forward import Sequences, forward
from kiln_kernels._options import Options
from kiln_kernels._remember import remembered


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    sink_tokens: int = 0,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softcap_kind: str = "tanh",
    batch_invariant: bool = False,
    overflows: Tensor | None = None,
) -> Any:
    """Appends k and v to the caches in place, if they are given, and attends over the caches.

    The options that are not described here are flash_attn_func's.

    Args:
        q: [batch, seqlen_q, heads, head_dim]. It is never changed.
        k_cache: [slots, seqlen_cache, heads_kv, head_dim], or with block_table [pages, page_size,
            heads_kv, head_dim]. It has q's type, or a float8 type if q has 16 bits.
        v_cache: The same with head_dim_v. For latent attention, it is k_cache[..., :head_dim_v],
            and v_descale defaults to k_descale.
        k, v: [batch, seqlen_new, heads_kv, head_dim or head_dim_v] of q's type. They become the
            rows from cache_seqlens on, divided by their descale if only the cache is of float8.
            If v_cache is a view of k_cache, v is None or the same view of k.
        rotary_cos, rotary_sin: [positions, rotary_dim / 2] of q's type. They turn the first
            rotary_dim channels of q and k. New key t has position cache_seqlens + t. So has query
            t if there is a mask; if not, every query has position cache_seqlens.
        cache_seqlens: Each sequence's rows before the append, left padding included: an int, or
            [batch] of int32, which is not changed. None means the whole cache.
        cache_batch_idx: [batch] of int32: each sequence's slot. The default is its own index.
        cache_leftpad: [batch] of int32: each sequence's first row.
        block_table: [batch, pages of each sequence] of int32. Row r of sequence b lies in page
            block_table[b, r // page_size].
        rotary_interleaved: Pairs channel 2m with 2m + 1, rather than m with m + rotary_dim / 2.
        num_splits: The parts that the keys are cut into, up to 128. 0 cuts by the real lengths.
        return_softmax_lse: Return (out, lse), where lse is [batch, heads, seqlen_q] of float32.
        bias: Broadcasts to [batch, heads, seqlen_q, the rows that a sequence has room for]. Keys
            count from each sequence's first.
        overflows: One int32 on q's device. New rows that do not fit are dropped, and it is raised
            by 1 for each such sequence. Without it, the first append that finds the kernel done
            gives a RuntimeWarning.

    Returns:
        [batch, seqlen_q, heads, head_dim_v].
    """
    if _autocast.is_on() and getattr(q, "itemsize", 0) > 1:
        inputs = _autocast.cast(q, k, v, rotary_cos, rotary_sin, bias, like=k_cache)
        q, k, v, rotary_cos, rotary_sin, bias = inputs
    lengths, length = (
        (cache_seqlens, None) if isinstance(cache_seqlens, Tensor) else (None, cache_seqlens)
    )
    tensors = (
        q, k_cache, v_cache, overflows, k, v, rotary_cos, rotary_sin, lengths, cache_batch_idx,
        cache_leftpad, block_table, alibi_slopes, bias, sinks, q_descale, k_descale, v_descale,
    )  # fmt: skip
    settings = (
        return_softmax_lse, length, softmax_scale, causal, window_size, softcap,
        rotary_interleaved, num_splits, sink_tokens, softcap_kind, batch_invariant,
    )  # fmt: skip
    if needs_op(tensors):
        _checks.refuse_gradients("a call on a cache", q=q, k=k, v=v, bias=bias, sinks=sinks)
        _checks.refuse_gradients("it", k_cache=k_cache, v_cache=v_cache, alibi_slopes=alibi_slopes)
        out, lse = (_reading_op if k is None else _appending_op)(*tensors, *settings)
    else:
        out, lse = _attend(tensors, settings)
        if k is not None:
            overflow_watch.report()
    return (out, lse) if return_softmax_lse else out


@remembered
def _attend(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Tensor, Any]:
    (
        q, k_cache, v_cache, overflows, k, v, rotary_cos, rotary_sin, lengths, cache_batch_idx,
        cache_leftpad, block_table, alibi_slopes, bias, sinks, q_descale, k_descale, v_descale,
    ) = tensors  # fmt: skip
    (
        return_softmax_lse, length, softmax_scale, causal, window_size, softcap,
        rotary_interleaved, num_splits, sink_tokens, softcap_kind, batch_invariant,
    ) = settings  # fmt: skip
    cache_seqlens = length if lengths is None else lengths
    library = _library.load()
    names = ("k_cache", "v_cache")
    check_cache_inputs(q, k_cache, v_cache, _checks.BATCH_AXES, library.info, names)
    _checks.refuse_gradients("a call on a cache", q=q, k=k, v=v, bias=bias, sinks=sinks)
    batch, seqlen_q, *_ = q.shape
    new_rows = check_new_rows(k, v, q, k_cache, v_cache, overflows)
    rotary = check_rotary(rotary_cos, rotary_sin, rotary_interleaved, q, new_rows)
    cache = _check_addressing(block_table, cache_batch_idx, k_cache, batch)._replace(
        left_padding=check_indices("cache_leftpad", cache_leftpad, q, batch),
        appended=0 if new_rows is None else new_rows.k.shape[1],
    )
    if v_descale is None and is_start_of(v_cache, k_cache):
        v_descale = k_descale
    options = Options(
        dropout_p=0.0,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        return_attn_probs=_checks.check_flag("return_softmax_lse", return_softmax_lse),
        bias=bias,
        sinks=sinks,
        sink_tokens=sink_tokens,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        rng_state=None,
        softcap_kind=softcap_kind,
        top_left=False,
        seqused_q=None,
        seqused_k=_check_lengths(cache_seqlens, cache, q, appends=new_rows is not None),
        min_seqlen_q=0,
        batch_invariant=batch_invariant,
        num_splits=num_splits,
    ).checked(q, k_cache, batch, cache.capacity)
    if rotary is not None and length is not None:
        masked = options.window_size != (-1, -1)
        _check_positions(rotary, length + max(cache.appended, seqlen_q if masked else 1))

    first = None
    if new_rows is not None:
        rotated = None if rotary is None else _tape.new(q, q.shape)
        first = functools.partial(
            append, library, q, rotated, k_cache, v_cache, new_rows, rotary, cache, options
        )
        q = q if rotated is None else rotated
    queries, keys = Sequences(seqlen_q), Sequences(cache.capacity)
    results = forward(
        library, q, k_cache, v_cache, batch, queries, keys, options, cache, first=first
    )
    return results[:2]


def _check_addressing(
    block_table: Tensor | None, cache_batch_idx: Tensor | None, k_cache: Tensor, batch: int
) -> Cache:
    if block_table is None:
        return slotted_cache(cache_batch_idx, k_cache, batch)
    if cache_batch_idx is not None:
        raise ValueError("cache_batch_idx: does not go with block_table; pick the table's rows")
    return paged_cache(block_table, k_cache, batch)


def _check_positions(rotary: Rotary, positions: int) -> None:
    if len(rotary.cos) < positions:
        raise ValueError(
            f"rotary_cos: has {len(rotary.cos)} positions, but the call needs {positions}"
        )


def _check_lengths(
    lengths: int | Tensor | None, cache: Cache, q: Tensor, appends: bool
) -> Tensor | None:
    if lengths is None:
        if appends:
            raise ValueError("cache_seqlens: is needed to know where k and v go")
        if cache.left_padding is None:
            return None
        lengths = cache.capacity
    if isinstance(lengths, Tensor):
        return check_indices("cache_seqlens", lengths, q, q.shape[0])
    length = _checks.check_count("cache_seqlens", lengths)
    if length + cache.appended > cache.capacity:
        raise ValueError(
            f"cache_seqlens: {length} rows and {cache.appended} new ones do not fit the "
            f"{cache.capacity} that a sequence has room for"
        )
    return _tape.step(methodcaller("new_full", q.shape[:1], length, dtype=torch.int32), q)


def _run_appending_op(*arguments: Any) -> tuple[Tensor, Tensor]:
    out, lse = _attend(arguments[:_TENSORS], arguments[_TENSORS:])
    overflow_watch.report()
    return out, out.new_empty(0, dtype=torch.float32) if lse is None else lse


def _run_reading_op(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, _, _, _, k, *_ = arguments
    if k is not None:
        raise ValueError("k: is for kiln::append_and_attend, as this op changes no cache")
    return _run_appending_op(*arguments)


def _fake_op(*arguments: Any) -> tuple[Tensor, Tensor]:
    q, _, v_cache, *_ = arguments
    return fake_results(q, v_cache, has_lse=arguments[_TENSORS])


_TENSORS = 18
_SCHEMA_END = (
    "Tensor? k, Tensor? v, Tensor? rotary_cos, Tensor? rotary_sin, Tensor? cache_seqlens, "
    "Tensor? cache_batch_idx, Tensor? cache_leftpad, Tensor? block_table, Tensor? alibi_slopes, "
    "Tensor? bias, Tensor? sinks, Tensor? q_descale, Tensor? k_descale, Tensor? v_descale, "
    "bool return_softmax_lse, SymInt? cache_seqlen, float? softmax_scale, bool causal, "
    "SymInt[] window_size, float softcap, bool rotary_interleaved, int num_splits, "
    "SymInt sink_tokens, str softcap_kind, bool batch_invariant) -> (Tensor, Tensor)"
)
# Two ops, so that the compiler need not guard a cache that a call only reads.
_reading_op = define_op(
    f"attend_to_cache(Tensor q, Tensor k_cache, Tensor v_cache, Tensor? overflows, {_SCHEMA_END}",
    _run_reading_op,
    _fake_op,
)
_appending_op = define_op(
    "append_and_attend(Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor(c!)? overflows, "
    + _SCHEMA_END,
    _run_appending_op,
    _fake_op,
)
