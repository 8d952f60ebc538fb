"""Autograd through the attention functions, against autograd in float64."""

import math
from itertools import accumulate, pairwise

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import kiln_kernels
from kiln_kernels import flash_attn_func, flash_attn_varlen_func, force_pipeline, record_choices
from kiln_kernels.testing import GradientReference

pytestmark = pytest.mark.usefixtures("hopper")

F32 = torch.float32


def leaves(*tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.fixture
def qkv(randn):
    return leaves(randn(2, 45, 4, 64), randn(2, 70, 2, 64), randn(2, 70, 2, 64))


@pytest.fixture
def d_out(randn):
    return randn(2, 45, 4, 64)


def assert_right(reference, **gradients):
    assert gradients.keys() == reference.gradients.keys()
    for name, gradient in gradients.items():
        accuracy = reference.judge(name, gradient)
        assert accuracy.ok, (name, accuracy)


def assert_differentiates(q, k, v, d_out, **options):
    inputs = {"q": q, "k": k, "v": v}
    inputs |= {name: options[name].requires_grad_() for name in {"bias", "sinks"} & set(options)}
    found = torch.autograd.grad(flash_attn_func(q, k, v, **options), list(inputs.values()), d_out)
    reference = GradientReference(q, k, v, d_out, **options)
    assert_right(reference, **dict(zip(inputs, found, strict=True)))


def assert_equal(these, those):
    assert all(torch.equal(this, that) for this, that in zip(these, those, strict=True))


OPTIONS = {
    "causal": lambda randn: {"causal": True, "softmax_scale": 0.2},
    "softsign": lambda randn: {"softcap": 1.5, "softcap_kind": "softsign"},
    "top left": lambda randn: {"top_left": True, "window_size": (9, 2), "sink_tokens": 3},
    "bias after the cap": lambda randn: {"bias": randn(2, 4, 45, 70), "softcap": 2.0},
    "bias of each key": lambda randn: {"bias": randn(2, 1, 1, 70), "causal": True},
    "transposed bias": lambda randn: {"bias": randn(70, 45).T},
    "alibi": lambda randn: {"alibi_slopes": randn(4, dtype=F32).abs() / 8},
    "sinks": lambda randn: {"sinks": randn(4) + 3, "causal": True},
    "dropout": lambda randn: {"dropout_p": 0.2, "rng_state": randn(2).long() * 2**40 - 7},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options(qkv, d_out, randn, name):
    assert_differentiates(*qkv, d_out, **OPTIONS[name](randn))


@pytest.mark.parametrize("dtype", [torch.float16, F32])
def test_types_and_unequal_heads(randn, dtype):
    shapes = (1, 50, 2, 40), (1, 37, 1, 40), (1, 37, 1, 24), (1, 50, 2, 24)
    *inputs, d_out = (randn(*shape, dtype=dtype) for shape in shapes)
    assert_differentiates(*leaves(*inputs), d_out, causal=True)


def test_channels_need_not_be_contiguous(randn):
    *inputs, d_out = randn(4, 1, 64, 2, 40).transpose(2, 4)
    assert_differentiates(*leaves(*inputs), d_out)
    assert_differentiates(*leaves(*inputs), d_out.new_ones(()).expand(d_out.shape))


def test_the_judge_fails_a_lost_query(qkv, d_out):
    lost = d_out.clone()
    lost[1, 44] = 0
    reference, wrong = GradientReference(*qkv, d_out), GradientReference(*qkv, lost)
    for name in "qkv":
        assert reference.judge(name, reference.gradients[name].bfloat16()).ok
        assert not reference.judge(name, wrong.gradients[name].bfloat16()).ok
        assert not reference.judge(name, wrong.gradients[name].bfloat16() * math.nan).ok


@pytest.mark.parametrize("pipeline", ["auto", "v2"])
def test_one_long_sequence_among_many_short_ones(randn, device, pipeline):
    starts = list(accumulate([3, 0, 5] * 10 + [300] + [0, 2] * 10, initial=70))
    *inputs, d_out = randn(4, starts[-1] + 9, 2, 64)
    q, k, v = leaves(*inputs)
    bounds = *int32([starts, starts], device), 300, 300
    with force_pipeline(pipeline):
        flash_attn_varlen_func(q, k, v, *bounds, causal=True).backward(d_out)

    rows = slice(starts[0], starts[-1])
    owner = torch.bucketize(torch.arange(rows.start, rows.stop), torch.tensor(starts), right=True)
    apart = torch.where(owner == owner[:, None], 0, -math.inf).to(device, q.dtype)
    whole = GradientReference(*(x[None, rows] for x in (q, k, v, d_out)), causal=True, bias=apart)
    for name, x in zip("qkv", (q, k, v), strict=True):
        assert whole.judge(name, x.grad[None, rows]).ok, name


def test_varlen_with_an_empty_sequence_and_spare_rows(randn, device):
    starts_q, starts_k = [0, 40, 40, 77], [0, 50, 60, 125]
    q, k, v, bias = leaves(randn(80, 4, 64), randn(130, 2, 64), randn(130, 2, 64), randn(4, 80, 72))
    d_out = randn(80, 4, 64)
    d_out[77:] = math.nan
    options = {"dropout_p": 0.25, "rng_state": torch.tensor([5, 9], device=device), "causal": True}
    starts = int32([starts_q, starts_k], device)
    flash_attn_varlen_func(q, k, v, *starts, 40, 65, bias=bias, **options).backward(d_out)

    unowned_bias = bias.grad.clone()
    for b in (0, 2):
        rows, keys = (slice(*list(pairwise(side))[b]) for side in (starts_q, starts_k))
        scores = (None, slice(None), rows, slice(keys.stop - keys.start))
        own = q[None, rows], k[None, keys], v[None, keys], d_out[None, rows]
        assert_right(
            GradientReference(*own, bias=bias[scores], first_sequence=b, **options),
            **{"q": q.grad[None, rows], "k": k.grad[None, keys], "v": v.grad[None, keys]},
            bias=bias.grad[scores],
        )
        unowned_bias[scores] = 0
    for unowned in (q.grad[77:], k.grad[50:60], v.grad[50:60], k.grad[125:], v.grad[125:]):
        assert not unowned.any()
    assert not unowned_bias.any()


def test_unused_and_skipped_rows_get_zeros(qkv, d_out, device):
    used = {"seqused_q": int32([30, 5], device), "seqused_k": int32([61, 70], device)}
    dq, dk, dv = torch.autograd.grad(flash_attn_func(*qkv, min_seqlen_q=5, **used), qkv, d_out)
    q, k, v = qkv
    reference = GradientReference(q[:1, :30], k[:1, :61], v[:1, :61], d_out[:1, :30])
    assert_right(reference, q=dq[:1, :30], k=dk[:1, :61], v=dv[:1, :61])
    assert not any(x.any() for x in (dq[0, 30:], dk[0, 61:], dv[0, 61:], dq[1], dk[1], dv[1]))


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_an_empty_side_gives_zeros(randn, queries, keys):
    inputs = leaves(randn(2, queries, 2, 64), randn(2, keys, 2, 64), randn(2, keys, 2, 64))
    torch.use_deterministic_algorithms(True)  # New tensors then start as NaN.
    try:
        flash_attn_func(*inputs).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert not any(tensor.grad.any() for tensor in inputs)


@pytest.mark.parametrize("varlen", [False, True])
@pytest.mark.parametrize("packing", ["qkv", "kv"])
def test_packed_gradients_are_written_in_place(randn, device, monkeypatch, packing, varlen):
    whole, d_out = randn(1, 40, 3, 2, 64), randn(1, 40, 2, 64)
    reference = GradientReference(*whole.unbind(2), d_out, causal=True)
    parts = [whole] if packing == "qkv" else [whole[:, :, 0], whole[:, :, 1:]]
    inputs = leaves(*(part[0] if varlen else part for part in parts))
    lengths = [int32([0, 40], device)] * len(parts) + [40] * len(parts) if varlen else []
    function = getattr(kiln_kernels, f"flash_attn_{'varlen_' * varlen}{packing}packed_func")
    with monkeypatch.context() as patch:
        patch.delattr(torch, "stack")
        function(*inputs, *lengths, causal=True).backward(d_out[0] if varlen else d_out)
    found = torch.cat([tensor.grad.reshape(1, 40, -1, 2, 64) for tensor in inputs], 2)
    assert_right(reference, **dict(zip("qkv", found.unbind(2), strict=True)))


def test_pipeline_and_choices_follow_the_forward_call(qkv, d_out):
    with force_pipeline("general"), record_choices() as choices:
        out = flash_attn_func(*qkv)
    out.backward(d_out)
    assert [(choice.instance[:8], choice.general) for choice in choices] == [
        ("fmha_fwd", True),
        ("fmha_bwd", True),
    ]


def repeated_gradients(randn, device, monkeypatch, **options):
    """Half of dQ's channels get parts that cancel, so that any other order of their sum shows."""
    rows = 256 if device == "cpu" else 2048
    q, (k, v) = randn(1, rows // 4, 2, 64), randn(2, 1, rows, 1, 64)
    q[..., 32:] = 0
    mirrored = torch.cat([k[..., :32], -k[..., 32:]], dim=-1)
    inputs = leaves(q, torch.cat([k, mirrored], dim=1), torch.cat([v, v], dim=1))
    runs = []
    with record_choices() as choices:
        out = flash_attn_func(*inputs, **options)
        for seed in range(3 if device == "cpu" else 30):
            monkeypatch.setenv("KILN_EMULATOR_SEED", str(seed))
            runs.append(torch.autograd.grad(out, inputs, out.detach(), retain_graph=True))
    return runs, choices[-1].instance


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
@pytest.mark.parametrize("by_switch", [False, True])
def test_deterministic_runs_have_the_same_bits(randn, device, monkeypatch, by_switch, target):
    monkeypatch.setenv("KILN_TARGET", target)
    torch.use_deterministic_algorithms(by_switch)
    try:
        runs, instance = repeated_gradients(randn, device, monkeypatch, deterministic=not by_switch)
    finally:
        torch.use_deterministic_algorithms(False)
    assert "_ndeterministic" not in instance
    for run in runs:
        assert_equal(run, runs[0])


def test_without_determinism_those_inputs_show_it(randn, device, monkeypatch):
    monkeypatch.setenv("KILN_TARGET", "gfx942")
    runs, instance = repeated_gradients(randn, device, monkeypatch)
    if device == "cpu":  # The emulator's blocks may always come in one order.
        assert "_ndeterministic" in instance
    else:
        assert not all(torch.equal(run[0], runs[0][0]) for run in runs)


def test_a_tangent_is_refused(qkv):
    q, k, v = (tensor.detach() for tensor in qkv)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=r"^k: has a tangent"):
        flash_attn_func(q, forward_ad.make_dual(k, k), v)


def dropped(q, k, v):
    return flash_attn_func(q, k, v, 0.3, deterministic=True)


def test_backward_drops_what_forward_drew_from_the_generator(qkv, d_out, device):
    torch.manual_seed(3)
    rng_state = torch.empty(2, dtype=torch.int64, device=device).random_()
    torch.manual_seed(3)
    out = dropped(*qkv)
    assert not torch.equal(out, dropped(*qkv))
    found = dict(zip("qkv", torch.autograd.grad(out, qkv, d_out), strict=True))
    assert_right(GradientReference(*qkv, d_out, dropout_p=0.3, rng_state=rng_state), **found)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(qkv, d_out, reentrant):
    torch.manual_seed(0)
    expected = torch.autograd.grad(dropped(*qkv), qkv, d_out)
    torch.manual_seed(0)
    out = checkpoint(dropped, *qkv, use_reentrant=reentrant)
    torch.manual_seed(1)
    out.backward(d_out)
    assert_equal((tensor.grad for tensor in qkv), expected)


def test_a_compiled_caller_gets_the_same_gradients(randn):
    def attend(qkv):
        return kiln_kernels.flash_attn_qkvpacked_func(qkv * 2, deterministic=True).square().sum()

    inputs = leaves(randn(1, 30, 3, 2, 64))
    compiled = torch.compile(attend, backend="eager")
    assert_equal(*(torch.autograd.grad(loss(*inputs), inputs) for loss in (compiled, attend)))


def test_saved_tensors_may_move(randn, device):
    inputs, d_out = leaves(*randn(3, 50, 2, 64)), randn(50, 2, 64)
    starts, slopes = int32([0, 20, 50], device), randn(2, dtype=F32).abs()

    def attend():
        options = {"alibi_slopes": slopes, "deterministic": True}
        return flash_attn_varlen_func(*inputs, starts, starts, 30, 30, **options)

    expected = torch.autograd.grad(attend(), inputs, d_out)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        out = attend()
    for tensor in (starts, slopes, out.detach()):
        tensor.zero_()
    assert_equal(torch.autograd.grad(out, inputs, d_out), expected)


def test_what_has_no_gradient_is_refused_by_name(qkv, d_out, device):
    q, k, v = qkv
    out, lse, _ = flash_attn_func(q, k, v, return_attn_probs=True)
    starts, table = int32([0, 45], device), int32([[0]], device)
    attempts = {
        "return_attn_probs": lambda: lse.sum().backward(),
        "create_graph": lambda: torch.autograd.grad(out, q, d_out, create_graph=True),
        "q: .*float8": lambda: flash_attn_func(*(x.to(torch.float8_e4m3fn) for x in qkv)),
        "k: .*block_table": lambda: flash_attn_varlen_func(
            q[0].detach(), k, v, starts, starts, 45, 45, block_table=table
        ),
        "q: .*cache": lambda: kiln_kernels.flash_attn_with_kvcache(q, k.detach(), v.detach()),
    }
    for message, attempt in attempts.items():
        with pytest.raises(NotImplementedError, match=f"^{message}"):
            attempt()


@pytest.mark.gpu
def test_each_replay_of_a_training_step_draws_anew(qkv, d_out):
    def step():
        return torch.autograd.grad(dropped(*qkv), qkv, d_out)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradients = step()
    torch.manual_seed(1)
    expected = [step(), step()]
    assert not torch.equal(expected[0][0], expected[1][0])
    torch.manual_seed(1)
    for wanted in expected:
        graph.replay()
        assert_equal(gradients, wanted)


@pytest.mark.gpu
def test_backward_waits_on_its_stream_for_a_seed_that_is_still_being_written(qkv, d_out):
    seed = torch.tensor([7, 11], device="cuda")

    def step(rng_state, gradient):
        out = flash_attn_func(*qkv, 0.3, deterministic=True, rng_state=rng_state)
        return torch.autograd.grad(out, qkv, gradient)

    stream = torch.cuda.Stream()
    late_seed, late_d_out = torch.zeros_like(seed), torch.full_like(d_out, math.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        expected = [gradient.cpu() for gradient in step(seed, d_out)]
        torch.cuda._sleep(400_000_000)
        found = step(late_seed.copy_(seed), late_d_out.copy_(d_out))
    assert not stream.query()
    stream.synchronize()
    assert_equal((gradient.cpu() for gradient in found), expected)
