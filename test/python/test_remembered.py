"""A call that is like an earlier one skips Python's checks, and must never be stale for that.

record_choices() keeps a call from being remembered, so the same call under it is the reference.
"""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kiln_kernels as kiln
from kiln_kernels import _checks, _remember

pytestmark = pytest.mark.usefixtures("hopper")

F32, FP8 = torch.float32, torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def forget():
    _remember._form.cache_clear()


@pytest.fixture
def checks(monkeypatch):
    """The names of the tensors that Python has checked."""
    names, check = [], _checks.check_dense
    monkeypatch.setattr(
        _checks, "check_dense", lambda name, x: (names.append(name), check(name, x))
    )
    return names


class Inputs:
    """Draws a call's tensors from a seed, and keeps them, so that no address comes twice."""

    def __init__(self, seed, device):
        self.seed, self.device, self.drawn = seed, device, []
        self.generator = torch.Generator().manual_seed(seed)

    def __call__(self, *shape, dtype=torch.bfloat16):
        self.drawn.append(torch.randn(shape, generator=self.generator).to(self.device, dtype))
        return self.drawn[-1]

    def ints(self, *values, dtype=torch.int32):
        self.drawn.append(torch.tensor(values, dtype=dtype, device=self.device))
        return self.drawn[-1]

    def qkv(self, **options):
        return (
            self(2, 5, 2, 64, **options),
            self(2, 9, 1, 64, **options),
            self(2, 9, 1, 64, **options),
        )

    def weight(self, format, *shape):
        self.drawn.append(kiln.pack_weight(self(*shape), format))
        return self.drawn[-1]


def bound(function, *arguments, **options):
    return lambda: function(*arguments, **options)


def gradients(function, *inputs):
    leaves = [x.requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(function(*leaves).sum(), leaves)


def with_bias_and_sinks(q, k, v, bias, sinks):
    return kiln.flash_attn_func(q, k, v, 0.3, deterministic=True, bias=bias, sinks=sinks)


def merge(x, places):
    """Of the parts that lie at those places of one tensor."""
    outs, lses = x(6, 8, 2, 64), x(6, 2, 8, dtype=F32)
    return bound(kiln.merge_attention_states, [outs[n] for n in places], [lses[n] for n in places])


def product(x, format):
    values, scales = kiln.quantize(x(3, 128), format)
    return bound(kiln.flatmm, values, x.weight(format, 16, 128), scales)


CALLS = {
    "plain": lambda x: bound(kiln.flash_attn_func, *x.qkv(), window_size=[3, 1]),
    "features": lambda x: bound(
        kiln.flash_attn_func,
        *x.qkv(),
        alibi_slopes=x(2, dtype=F32),
        bias=x(9, 5).T,
        sinks=x(2),
        seqused_q=x.ints(x.seed, 4),
        return_attn_probs=True,
    ),
    "drawn dropout": lambda x: bound(kiln.flash_attn_func, *x.qkv(), 0.5, return_attn_probs=True),
    "given dropout": lambda x: bound(
        kiln.flash_attn_func, *x.qkv(), 0.5, rng_state=x.ints(1, x.seed, dtype=torch.int64)
    ),
    "float8": lambda x: bound(kiln.flash_attn_func, *x.qkv(dtype=FP8), v_descale=x(1, dtype=F32)),
    "copied channels": lambda x: bound(kiln.flash_attn_func, *x(3, 1, 64, 2, 5).transpose(2, 4)),
    "varlen": lambda x: bound(
        kiln.flash_attn_varlen_func, *x(3, 9, 2, 64), x.ints(0, x.seed, 9), x.ints(0, 4, 9), 9, 9
    ),
    "gradients": lambda x: gradients(with_bias_and_sinks, *x.qkv(), x(9), x(2)),
    "stacked gradients": lambda x: gradients(kiln.flash_attn_qkvpacked_func, x(1, 5, 3, 2, 64)),
    "pages": lambda x: bound(
        kiln.flash_attn_with_kvcache,
        *(x(2, 1, 2, 64), *x(2, 4, 8, 1, 64), *x(2, 2, 1, 1, 64), *x(2, 16, 8)),
        cache_seqlens=x.ints(x.seed, 11),
        block_table=x.ints([2, 0], [1, 3]),
        num_splits=2,
    ),
    "one length": lambda x: bound(kiln.flash_attn_with_kvcache, *x.qkv(), cache_seqlens=6),
    "two parts": lambda x: merge(x, (3, x.seed)),
    "even parts": lambda x: merge(x, range(0, 3 * x.seed, x.seed)),
    "uneven parts": lambda x: merge(x, (0, x.seed, 5)),
    "stacked parts": lambda x: bound(
        kiln.merge_attention_states, x(3, 5, 2, 64), x(3, 2, 5, dtype=F32)
    ),
    "flatmm": lambda x: bound(
        kiln.flatmm, x(2, 3, 256).transpose(0, 1), x.weight("bf16", 16, 256), bias=x(16), split_k=2
    ),
    "fp8": lambda x: product(x, "fp8"),
    "mxfp4": lambda x: product(x, "mxfp4"),
    "groups": lambda x: bound(
        kiln.grouped_flatmm, x(4, 64), x.weight("bf16", 2, 16, 64), x.ints(x.seed, 4)
    ),
    "lists": lambda x: bound(
        kiln.grouped_flatmm, [x(1, 64), x(2, 32)], [x.weight("fp8", 8, 64), x.weight("bf16", 8, 32)]
    ),
    "quantize": lambda x: bound(kiln.quantize, x(2, 3, 64), "mxfp6"),
    "moe": lambda x: bound(
        kiln.fused_moe,
        *(x(2, 32), x.weight("bf16", 3, 64, 32), x.weight("bf16", 3, 16, 32)),
        *(x.ints([x.seed], [0]), x(2, 1)),
    ),
}


def outcome(call, inputs):
    """The results, and the tensors afterwards."""
    torch.manual_seed(inputs.seed)
    results = call()
    results = [results] if isinstance(results, torch.Tensor) else results
    return [x.detach().float() for x in (*results, *inputs.drawn) if isinstance(x, torch.Tensor)]


def unremembered(call, *arguments, **options):
    with kiln.record_choices():
        return call(*arguments, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", CALLS)
def test_a_like_call_skips_the_checks_and_uses_its_own_tensors(name, device, checks):
    first, second, copy = (Inputs(seed, device) for seed in (1, 2, 2))
    earlier = outcome(CALLS[name](first), first)
    expected = unremembered(outcome, CALLS[name](copy), copy)
    call = CALLS[name](second)
    checks.clear()
    assert_same(outcome(call, second), expected)
    assert checks == ["qkv"] * (name == "stacked gradients")
    assert not torch.equal(earlier[0], expected[0])


def assert_each_is_fresh(function, *calls):
    for arguments in calls:
        assert_same(function(*arguments), unremembered(function, *arguments))


def test_tensors_that_shared_an_address_need_not(randn):
    x, y, z = randn(3, 1, 5, 1, 64)
    assert_each_is_fresh(kiln.flash_attn_func, (x, x, x), (x, y, y), (x, y, x), (x, y, z))


def test_strides_types_and_alignment_count(randn):
    x, wide = randn(1, 5, 2, 64), randn(641)
    others = x.transpose(1, 2).contiguous().transpose(1, 2), wide[1:].view(x.shape), x.half()
    assert_each_is_fresh(kiln.flash_attn_func, *((each,) * 3 for each in (x, *others)))


def test_every_detail_of_a_later_tensor_counts(randn, checks):
    """Nothing else tells these calls apart, and both rounds go from each to the next."""
    q, k = randn(1, 5, 2, 64), randn(1, 9, 2, 64)
    by_head = k.transpose(1, 2).contiguous().transpose(1, 2)
    calls = [(q, each, each.clone()) for each in (k, k[:, :7], by_head)]
    assert_each_is_fresh(kiln.flash_attn_func, *calls, *calls)
    checks.clear()
    for call in calls:
        kiln.flash_attn_func(*call)
    assert not checks
    v = by_head.clone()
    for wrong, error in ((v.half(), TypeError), (v.to("meta"), ValueError)):
        with pytest.raises(error, match=r"^v: "):
            kiln.flash_attn_func(q, by_head, wrong)
    assert kiln.flash_attn_func(q, by_head, v.requires_grad_()).requires_grad


def test_parts_that_were_evenly_spaced_need_not_be(randn):
    outs, lses = randn(4, 8, 2, 64), randn(4, 2, 8, dtype=F32)
    picks = (0, 1, 2), (0, 1, 3), (3, 2, 1)
    calls = (([outs[n] for n in pick], [lses[n] for n in pick]) for pick in picks)
    assert_each_is_fresh(kiln.merge_attention_states, *calls)


def test_a_copy_that_no_plan_can_make_is_made_each_time(randn):
    packed, values = kiln.pack_weight(randn(16, 64), "fp8"), randn(2, 3, 64, dtype=FP8)
    calls = ((values, packed, randn(3, 2, dtype=F32).T) for _ in range(2))
    assert_each_is_fresh(kiln.flatmm, *calls)


def test_a_setting_in_a_tensor_or_a_list_is_read_each_time(randn):
    q, k, v = randn(3, 1, 5, 1, 64)
    scale, left = torch.tensor(0.5), torch.tensor(1)
    for window in ([3, 0], (left, 0)):
        for softmax_scale in (scale, None):
            for value in (1, 2):
                scale.fill_(value / 8), left.fill_(value)
                if isinstance(window, list):
                    window[0] = value
                assert_each_is_fresh(
                    kiln.flash_attn_func, (q, k, v, 0.0, softmax_scale, False, window)
                )


def test_backward_has_the_settings_that_forward_had(randn):
    q, window = randn(1, 5, 1, 64).requires_grad_(), [1, 0]
    expected = torch.autograd.grad(kiln.flash_attn_func(q, q, q, window_size=window).sum(), q)
    out = kiln.flash_attn_func(q, q, q, window_size=window)
    window[0] = 4
    assert_same(torch.autograd.grad(out.sum(), q), expected)


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("sink_tokens", 1, 1.0), ("window_size", (1, 2), (1.0, 2))]
)
def test_an_equal_value_of_a_wrong_type_is_refused(randn, name, good, bad):
    q = randn(1, 5, 1, 64)
    kiln.flash_attn_func(q, q, q, **{name: good})
    with pytest.raises(TypeError, match=f"^{name}: "):
        kiln.flash_attn_func(q, q, q, **{name: bad})


def test_gradients_and_tangents_are_still_refused(randn):
    x, packed = randn(2, 64), kiln.pack_weight(randn(16, 64), "bf16")
    kiln.flatmm(x, packed)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=r"^x: has a tangent"):
        kiln.flatmm(forward_ad.make_dual(x, x), packed)
    with torch.no_grad():
        kiln.flatmm(x.requires_grad_(), packed)
    with pytest.raises(NotImplementedError, match=r"^x: requires grad"):
        kiln.flatmm(x, packed)


def test_a_weight_whose_memory_was_freed_is_refused(randn):
    x, packed = randn(2, 64), kiln.pack_weight(randn(16, 64), "bf16")
    kiln.flatmm(x, packed)
    packed.data.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"^packed: .* is null"):
        kiln.flatmm(x, packed)


def test_a_forced_pipeline_counts(randn):
    q = randn(1, 5, 1, 64, dtype=F32)
    kiln.flash_attn_func(q, q, q)
    with kiln.force_pipeline("v3"), pytest.raises(NotImplementedError, match=r"^pipeline: "):
        kiln.flash_attn_func(q, q, q)


@pytest.mark.emulator
def test_the_emulated_target_counts(randn, monkeypatch):
    x = randn(2, 64)
    assert kiln.quantize(x, "fp8")[0].dtype == FP8
    monkeypatch.setenv("KILN_TARGET", "gfx942")
    assert kiln.quantize(x, "fp8")[0].dtype == torch.float8_e4m3fnuz


@pytest.mark.emulator
def test_lengths_on_the_host_are_checked_each_time(randn):
    q, starts = randn(9, 1, 64), torch.tensor([0, 4, 9], dtype=torch.int32)
    kiln.flash_attn_varlen_func(q, q, q, starts, starts, 5, 5)
    starts[1] = 2
    with pytest.raises(ValueError, match=r"^max_seqlen_q: is 5"):
        kiln.flash_attn_varlen_func(q, q, q, starts, starts, 5, 5)


def test_threads_share_a_plan(randn):
    packed, xs = kiln.pack_weight(randn(16, 64), "bf16"), randn(32, 2, 64)
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda x: kiln.flatmm(x, packed), xs))
    assert_same(outs, [unremembered(kiln.flatmm, x, packed) for x in xs])


def test_no_plan_keeps_a_tensor(device):
    inputs = Inputs(1, device)
    results = [make(inputs)() for make in CALLS.values()]
    alive = [weakref.ref(x) for x in (*inputs.drawn, *results) if not isinstance(x, tuple | list)]
    del inputs, results
    gc.collect()
    assert not any(reference() is not None for reference in alive)


def test_the_plans_are_bounded(randn, checks, monkeypatch):
    monkeypatch.setattr(_remember, "_MAX_PLANS", 2)
    for rows in (1, 2, 3, 1):
        kiln.quantize(randn(rows, 32), "fp8")
    assert checks == ["x"] * 4


def test_deterministic_algorithms_fill_the_rows_of_no_group(randn, device):
    arguments = randn(2, 64), kiln.pack_weight(randn(1, 16, 64), "bf16"), Inputs(0, device).ints(1)
    kiln.grouped_flatmm(*arguments).zero_()
    torch.use_deterministic_algorithms(True)
    try:
        outs = [kiln.grouped_flatmm(*arguments) for _ in range(2)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(out[1].isnan().all() for out in outs)


def test_a_result_outside_inference_mode_is_an_ordinary_tensor(randn):
    x = randn(2, 64)
    for mode in (torch.inference_mode, torch.no_grad) * 2:
        with mode():
            assert kiln.quantize(x, "fp8")[0].is_inference() == (mode is torch.inference_mode)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_like_call_is_captured_from_the_current_stream(name, device):
    """The first call ran on the default stream, where no launch would join the graph."""
    first, second, copy = (Inputs(seed, device) for seed in (1, 2, 2))
    CALLS[name](first)()
    expected = unremembered(outcome, CALLS[name](copy), copy)
    call, graph = CALLS[name](second), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    assert_same(outcome(lambda: (graph.replay(), results)[1], second), expected)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_runs_on_its_tensors_device():
    for make in CALLS.values():
        here = Inputs(1, "cuda:0")
        expected = outcome(make(here), here)
        for current in (1, 1, 0, 0):
            there = Inputs(1, "cuda:1")
            with torch.cuda.device(current):
                found = outcome(make(there), there)
                assert torch.cuda.current_device() == current
            assert_same(found, [x.to("cuda:1") for x in expected])
