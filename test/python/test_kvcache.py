"""flash_attn_with_kvcache, the paged varlen call and merge_attention_states against float64."""

import inspect
import math
import warnings
from itertools import pairwise

import pytest
import torch

from kiln_kernels import (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    merge_attention_states,
)
from kiln_kernels.testing import Reference, cached_rows, rotated

pytestmark = pytest.mark.usefixtures("hopper")

F32 = torch.float32
LENGTHS = [70, 0, 33]


@pytest.fixture
def ints(device):
    return lambda values: torch.tensor(values, dtype=torch.int32, device=device)


@pytest.fixture
def paged(randn, ints):
    """Three sequences with room for 80 rows, in pages of 16 that lie in no order."""
    table = torch.randperm(16, generator=torch.Generator().manual_seed(0))[:15].view(3, 5)
    return {
        "q": randn(3, 2, 4, 64),
        "k_cache": randn(16, 16, 2, 64),
        "v_cache": randn(16, 16, 2, 64),
        "cache_seqlens": ints(LENGTHS),
        "block_table": ints(table.tolist()),
    }


@pytest.fixture
def new_rows(randn):
    return {"k": randn(3, 2, 2, 64), "v": randn(3, 2, 2, 64)}


@pytest.fixture
def tables(randn):
    angles = 3 * randn(80, 16, dtype=F32)
    return {"rotary_cos": angles.cos().bfloat16(), "rotary_sin": angles.sin().bfloat16()}


def rows_of(call, name, sequence, length):
    addressing = ("cache_batch_idx", "cache_leftpad", "block_table")
    return cached_rows(call[name], sequence, length, *map(call.get, addressing))


def assert_right(results, call, lengths, bias=None, **options):
    out, lse = results
    for b, length in enumerate(lengths):
        k, v = rows_of(call, "k_cache", b, length), rows_of(call, "v_cache", b, length)
        own_bias = None if bias is None else bias[b, ..., : k.shape[1]]
        reference = Reference(call["q"][b, None], k, v, bias=own_bias, **options)
        accuracy = reference.judge(out[b, None])
        assert accuracy.ok, (b, accuracy)
        torch.testing.assert_close(lse[b, None].double(), reference.lse, rtol=1e-3, atol=1e-3)


def attend(call, **options):
    return flash_attn_with_kvcache(**call, **options, return_softmax_lse=True)


def test_signature_is_flash_attns():
    parameters = inspect.signature(flash_attn_with_kvcache).parameters.values()
    positional = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert " ".join(each.name for each in positional) == (
        "q k_cache v_cache k v rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad "
        "block_table softmax_scale causal window_size softcap rotary_interleaved alibi_slopes "
        "num_splits return_softmax_lse"
    )
    defaults = [each.default for each in positional[3:]]
    assert defaults == [None] * 9 + [False, (-1, -1), 0.0, True, None, 0, False]


OPTIONS = {
    "causal": lambda randn: {"causal": True, "softmax_scale": 0.2},
    "window": lambda randn: {"window_size": (20, 0), "sink_tokens": 3, "sinks": randn(4)},
    "capped bias": lambda randn: {"bias": randn(3, 4, 2, 80), "softcap": 1.5},
    "alibi": lambda randn: {"alibi_slopes": randn(4, dtype=F32).abs() / 8},
}


@pytest.mark.parametrize("num_splits", [0, 1, 3])
@pytest.mark.parametrize("name", OPTIONS)
def test_options_on_pages(paged, randn, name, num_splits):
    options = OPTIONS[name](randn)
    assert_right(attend(paged, **options, num_splits=num_splits), paged, LENGTHS, **options)


@pytest.mark.parametrize(("cache_seqlens", "length"), [(None, 40), (25, 25), (0, 0)])
def test_one_length_for_all(randn, ints, cache_seqlens, length):
    k_cache, v_cache = randn(2, 3, 2, 40, 64).transpose(2, 3)
    call = {"q": randn(2, 1, 4, 64), "k_cache": k_cache, "v_cache": v_cache}
    assert_right(attend(call, cache_seqlens=cache_seqlens), call, [length] * 2)
    call["cache_leftpad"] = ints([7, 0])
    assert_right(attend(call, cache_seqlens=cache_seqlens), call, [length] * 2)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window_size": (9, -1)}])
@pytest.mark.parametrize("layout", ["pages", "padded slots"])
def test_append_with_rotary(paged, new_rows, tables, randn, ints, layout, options, interleaved):
    call = paged
    if layout == "padded slots":
        call |= {"k_cache": randn(4, 80, 2, 64), "v_cache": randn(4, 80, 2, 64)}
        call |= {"cache_batch_idx": ints([3, 0, 2]), "cache_leftpad": ints([5, 0, 33])}
        del call["block_table"]
    before = {name: tensor.clone() for name, tensor in call.items()}
    results = attend(call, **new_rows, **tables, **options, rotary_interleaved=interleaved)

    def turned(x, steps):
        positions = call["cache_seqlens"][:, None] + ints(steps)
        return rotated(x, *tables.values(), positions, interleaved)

    for name, rows in (("k_cache", turned(new_rows["k"], [0, 1])), ("v_cache", new_rows["v"])):
        found = [rows_of(call, name, b, length + 2)[:, -2:] for b, length in enumerate(LENGTHS)]
        torch.testing.assert_close(torch.cat(found), rows, rtol=2**-7, atol=0)
        assert (call[name] != before[name]).any(-1).sum() == rows[..., 0].numel()
    assert all(torch.equal(call[name], before[name]) for name in ("q", "cache_seqlens"))
    call["q"] = turned(call["q"], [0, 1] if options else [0, 0])
    assert_right(results, call, [length + 2 for length in LENGTHS], **options)


def test_float8_cache_under_bfloat16(paged, new_rows, randn):
    for name in ("k_cache", "v_cache"):
        paged[name] = (4 * paged[name]).to(torch.float8_e4m3fn)
    descales = {name: 0.2 + randn(2, dtype=F32).abs() / 9 for name in ("k_descale", "v_descale")}
    results = attend(paged, **new_rows, **descales)
    stored = rows_of(paged, "v_cache", 1, 2).float() * descales["v_descale"][:, None]
    torch.testing.assert_close(stored[0], new_rows["v"][1].float(), rtol=2**-4, atol=2**-10)
    assert_right(results, paged, [length + 2 for length in LENGTHS], **descales)


@pytest.mark.parametrize("with_v", [False, True])
def test_latent_attention(paged, randn, with_v):
    k_cache, k = randn(16, 16, 1, 576), randn(3, 1, 1, 576)
    paged |= {"q": randn(3, 1, 16, 576), "k_cache": k_cache, "v_cache": k_cache[..., :512]}
    results = attend(paged, k=k, v=k[..., :512] if with_v else None)
    assert torch.equal(rows_of(paged, "k_cache", 1, 1)[0], k[1])
    assert_right(results, paged, [length + 1 for length in LENGTHS])


def test_a_view_of_k_takes_its_descale(paged, randn):
    k_cache = (4 * randn(16, 16, 2, 64)).to(torch.float8_e4m3fn)
    paged |= {"k_cache": k_cache, "v_cache": k_cache[..., :32]}
    descale = 0.2 + randn(2, dtype=F32).abs() / 9
    results = attend(paged, k_descale=descale)
    assert_right(results, paged, LENGTHS, k_descale=descale, v_descale=descale)


@pytest.mark.parametrize(("new", "causal"), [(2, False), (1, True)])
def test_rotary_tables_must_reach_a_known_length(paged, new_rows, tables, new, causal):
    call = paged | {name: rows[:, :new] for name, rows in new_rows.items()}
    call |= {name: table[:11] for name, table in tables.items()}
    attend(call | {"cache_seqlens": 9}, causal=causal)
    with pytest.raises(ValueError, match=r"^rotary_cos: has 11 positions, but the call needs 12"):
        attend(call | {"cache_seqlens": 10}, causal=causal)


def test_an_empty_batch_may_append(paged, new_rows):
    call = paged | new_rows
    call |= {name: call[name][:0] for name in ("q", "k", "v", "cache_seqlens", "block_table")}
    assert attend(call)[0].shape == (0, 2, 4, 64)


def test_a_neighbour_changes_no_bit(paged):
    alone = paged | {name: paged[name][:1] for name in ("q", "cache_seqlens", "block_table")}
    together = attend(paged, batch_invariant=True)
    for whole, part in zip(together, attend(alone, batch_invariant=True), strict=True):
        assert torch.equal(whole[:1], part)


def test_append_past_the_end_is_dropped_and_reported(paged, new_rows, ints):
    paged["cache_seqlens"] = ints([80, 80, 0])
    before, overflows = paged["k_cache"].clone(), ints([10])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = attend(paged, **new_rows, overflows=overflows)
    assert overflows.item() == 12
    assert (paged["k_cache"] != before).flatten(2).any(2).sum() == 2
    assert_right(results, paged, [80, 80, 2])

    def overflow_and_go_on():
        attend(paged, **new_rows)[0].cpu()  # Waits for the kernel.
        attend(paged | {"cache_seqlens": 0}, **new_rows)

    with pytest.warns(RuntimeWarning, match=r"^cache_seqlens: the new rows of \d sequence"):
        overflow_and_go_on()


@pytest.mark.parametrize("lengths_from", ["cu_seqlens_k", "seqused_k"])
def test_varlen_on_pages(paged, randn, ints, lengths_from):
    starts, q = [0, 70, 72, 73], randn(73, 4, 64)
    lengths = {"cu_seqlens_k": ints([0, 70, 70, 103]), "seqused_k": ints(LENGTHS)}
    out = flash_attn_varlen_func(
        q,
        paged["k_cache"],
        paged["v_cache"],
        ints(starts),
        max_seqlen_q=70,
        max_seqlen_k=70,
        causal=True,
        block_table=paged["block_table"],
        **({"cu_seqlens_k": None} | {lengths_from: lengths[lengths_from]}),
    )
    for b, (start, end) in enumerate(pairwise(starts)):
        k, v = (rows_of(paged, name, b, LENGTHS[b]) for name in ("k_cache", "v_cache"))
        assert Reference(q[None, start:end], k, v, causal=True).judge(out[None, start:end]).ok


@pytest.mark.parametrize("form", ["list", "tensor", "packed"])
@pytest.mark.parametrize("cuts", [(0, 50), (0, 9, 50), (0, 20, 20, 50)])
def test_merged_parts_are_the_whole(randn, cuts, form):
    q, (k, v) = randn(1 if form == "packed" else 2, 5, 4, 64), randn(2, 2, 50, 2, 64)
    k, v = k[: len(q)], v[: len(q)]
    parts = [Reference(q, k[:, start:end], v[:, start:end]) for start, end in pairwise(cuts)]
    lses = [part.lse.float() for part in parts]
    outs = [part.out.float() + (math.nan if part.lse.isinf().all() else 0) for part in parts]
    if form == "tensor":
        outs, lses = torch.stack(outs), torch.stack(lses)
    if form == "packed":
        outs, lses = [out[0] for out in outs], [lse[0] for lse in lses]
    out, lse = merge_attention_states(outs, lses)
    whole = Reference(q, k, v)
    assert (out.shape, lse.shape) == (outs[0].shape, lses[0].shape)
    torch.testing.assert_close(out.view_as(whole.out), whole.out.float())
    torch.testing.assert_close(lse.view_as(whole.lse), whole.lse.float())


def test_merge_takes_attentions_own_results(randn):
    q, k, v = randn(2, 5, 4, 64), randn(2, 50, 2, 64), randn(2, 50, 2, 64)
    halves = zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)
    outs, lses, _ = zip(
        *(flash_attn_func(q, *kv, return_attn_probs=True) for kv in halves), strict=True
    )
    assert Reference(q, k, v).judge(merge_attention_states(outs, lses)[0]).ok


@pytest.mark.gpu
def test_one_graph_serves_every_step(paged, new_rows, tables, ints):
    options = {**new_rows, **tables, "causal": True}
    attend(paged, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = attend(paged, **options)
    for lengths in ([1, 78, 40], [3, 0, 42]):
        paged["cache_seqlens"].copy_(ints(lengths))
        graph.replay()
        q = rotated(paged["q"], *tables.values(), ints(lengths)[:, None] + ints([0, 1]), True)
        assert_right(results, paged | {"q": q}, [length + 2 for length in lengths], causal=True)


@pytest.mark.gpu
def test_a_step_does_not_wait_for_the_device(paged, new_rows, tables):
    attend(paged, **new_rows, **tables)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    attend(paged, **new_rows, **tables)
    assert not torch.cuda.current_stream().query()


# (argument, what to make of its good value, exception)
BAD = [
    ("q", lambda q: q[0], ValueError),
    ("q", lambda q: q.requires_grad_(), NotImplementedError),
    ("k_cache", lambda cache: cache.half(), TypeError),
    ("k_cache", lambda cache: cache[..., :32], ValueError),
    ("k_cache", lambda cache: cache.mT.contiguous().mT, ValueError),
    ("v_cache", lambda cache: cache.to(torch.float8_e4m3fn), TypeError),
    ("v_cache", lambda cache: cache[:9], ValueError),
    ("k", lambda k: k[:2], ValueError),
    ("k", lambda k: k.float(), TypeError),
    ("v", lambda v: v[:, :1], ValueError),
    ("v", lambda _: None, ValueError),
    ("rotary_cos", lambda _: None, ValueError),
    ("rotary_cos", lambda cos: cos.repeat(1, 3), ValueError),
    ("rotary_sin", lambda sin: sin[:5], ValueError),
    ("rotary_sin", lambda sin: sin.float(), TypeError),
    ("rotary_interleaved", lambda _: "no", TypeError),
    ("cache_seqlens", lambda _: None, ValueError),
    ("cache_seqlens", lambda _: 79, ValueError),
    ("cache_seqlens", lambda _: -1, ValueError),
    ("cache_seqlens", lambda _: LENGTHS, TypeError),
    ("cache_seqlens", lambda lengths: lengths.long(), TypeError),
    ("cache_seqlens", lambda lengths: lengths[:1], ValueError),
    ("cache_batch_idx", lambda _: torch.zeros(3, dtype=torch.int32), ValueError),
    ("cache_leftpad", lambda _: 3, TypeError),
    ("block_table", lambda table: table.long(), TypeError),
    ("block_table", lambda table: table[:2], ValueError),
    ("block_table", lambda table: table[:, :0], ValueError),
    ("num_splits", lambda _: 129, ValueError),
    ("softcap", lambda _: math.inf, ValueError),
    ("softcap", lambda _: -1.0, ValueError),
    ("return_softmax_lse", lambda _: "yes", TypeError),
    ("overflows", lambda _: 0, TypeError),
]


@pytest.mark.parametrize(("name", "spoil", "exception"), BAD)
def test_bad_input_is_named_and_appends_nothing(paged, new_rows, tables, name, spoil, exception):
    call, before = paged | new_rows | tables, paged["v_cache"].clone()
    call[name] = spoil(call.get(name))
    with pytest.raises(exception, match=f"^{name}: "):
        flash_attn_with_kvcache(**call)
    assert torch.equal(paged["v_cache"], before)


def test_arguments_that_need_others(paged, new_rows, tables):
    with pytest.raises(ValueError, match=r"^rotary_cos: needs k and v"):
        attend(paged, **tables)
    with pytest.raises(ValueError, match=r"^v: is given, but k is not"):
        attend(paged, v=new_rows["v"])
    with pytest.raises(ValueError, match=r"^v: must be None or a view of k"):
        attend(paged | {"v_cache": paged["k_cache"]}, **new_rows)
    with pytest.raises(ValueError, match=r"^k_cache: its 2 slots are too few"):
        flash_attn_with_kvcache(paged["q"], paged["k_cache"][:2], paged["v_cache"][:2])


def test_bad_parts_are_named(randn):
    outs, lses = randn(2, 1, 5, 4, 64), randn(2, 1, 4, 5, dtype=F32)
    for name, exception, arguments in (
        ("outs", TypeError, (None, lses)),
        ("outs", ValueError, ([], [])),
        ("outs", ValueError, ([outs[0], outs[1].half()], lses)),
        ("outs", TypeError, (outs.double(), lses)),
        ("outs", ValueError, (outs[0, 0], lses)),
        ("lses", TypeError, (outs, lses.half())),
        ("lses", ValueError, (outs, lses[:1])),
        ("lses", ValueError, (outs, lses.mT)),
    ):
        with pytest.raises(exception, match=f"^{name}: "):
            merge_attention_states(*arguments)


def test_a_strided_cache_of_one_channel_gains_its_new_rows(randn):
    q, k, v = randn(3, 1, 1, 2, 1)
    k_cache, v_cache = randn(2, 1, 8, 2, 3)[..., ::3]
    out = flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=0)
    assert torch.equal(out, v)
