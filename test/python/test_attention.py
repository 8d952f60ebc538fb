"""flash_attn_func and flash_attn_varlen_func against float64."""

import inspect
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import pytest
import torch
from torch import profiler

import kiln_kernels
from kiln_kernels import flash_attn_func, flash_attn_varlen_func, force_pipeline, record_choices
from kiln_kernels.testing import Reference

pytestmark = pytest.mark.usefixtures("hopper")


def assert_right(out, q, k, v, lse=None, **options):
    reference = Reference(q, k, v, **options)
    accuracy = reference.judge(out)
    assert accuracy.ok, accuracy
    if lse is not None:
        assert lse.dtype == torch.float32
        torch.testing.assert_close(lse.double(), reference.lse, rtol=1e-5, atol=1e-4)


def starts_of(lengths, device):
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)


def test_signatures_are_flash_attn_2s():
    def spelled(function):
        parameters = inspect.signature(function).parameters.values()
        positional = (each for each in parameters if each.kind != each.KEYWORD_ONLY)
        return " ".join(str(each.replace(annotation=each.empty)) for each in positional)

    options = (
        "dropout_p=0.0 softmax_scale=None causal=False window_size=(-1, -1) softcap=0.0 "
        "alibi_slopes=None deterministic=False return_attn_probs=False"
    )
    assert spelled(flash_attn_func) == f"q k v {options}"
    assert spelled(flash_attn_varlen_func) == (
        f"q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {options} block_table=None"
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("dim_qk", "dim_v"), [(64, 64), (128, 128), (192, 128), (256, 256), (7, 9)]
)
def test_types_and_head_sizes(randn, dtype, dim_qk, dim_v):
    q, k = randn(2, 33, 4, dim_qk, dtype=dtype), randn(2, 70, 2, dim_qk, dtype=dtype)
    v = randn(2, 70, 2, dim_v, dtype=dtype)
    out = flash_attn_func(q, k, v)
    assert out.is_contiguous()
    assert_right(out, q, k, v)


@pytest.mark.parametrize(("seqlen_q", "seqlen_k"), [(150, 150), (1, 200), (200, 45)])
@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        {"window_size": (17, 5)},
        {"window_size": (0, -1)},
        {"window_size": (9, 30), "causal": True},
        {"window_size": (2**40, 2**40)},
        {"softmax_scale": 0.3},
        {"softmax_scale": 0.0, "causal": True},
        {"softmax_scale": -0.1, "causal": True},
    ],
    ids=str,
)
def test_masks_scale_and_lse(randn, seqlen_q, seqlen_k, options):
    q, k, v = randn(2, seqlen_q, 2, 64), randn(2, seqlen_k, 1, 64), randn(2, seqlen_k, 1, 64)
    out, lse, probabilities = flash_attn_func(q, k, v, return_attn_probs=True, **options)
    assert probabilities is None
    assert_right(out, q, k, v, lse, **options)


def test_causal_mask_is_aligned_to_the_bottom_right(device):
    def visible_keys(seqlen_q, seqlen_k):
        q = torch.zeros(1, seqlen_q, 1, 8, dtype=torch.float16, device=device)
        v = torch.eye(seqlen_k, 8, dtype=torch.float16, device=device)[None, :, None]
        return flash_attn_func(q, v, v, causal=True).count_nonzero(-1).flatten().tolist()

    assert visible_keys(2, 5) == [4, 5]
    assert visible_keys(5, 2) == [0, 0, 0, 1, 2]


VIEWS = {
    "packed qkv": lambda randn: randn(2, 40, 3, 4, 64).unbind(2),
    "heads first": lambda randn: randn(3, 2, 4, 40, 64).transpose(2, 3),
    "broadcast": lambda randn: randn(3, 1, 40, 1, 64).expand(3, 2, 40, 4, 64),
    "every other row": lambda randn: randn(3, 2, 80, 4, 64)[:, :, ::2],
    "misaligned": lambda randn: randn(3, 2, 40, 4, 67)[..., 1:65],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_in_place(randn, view):
    q, k, v = VIEWS[view](randn)
    with profiler.profile(activities=[profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        out = flash_attn_func(q, k, v, causal=True)
    operators = {event.name for event in profile.events()}
    assert "aten::new_empty" in operators
    assert "aten::copy_" not in operators
    assert_right(out, q, k, v, causal=True)


def test_strided_channels_are_copied(randn):
    q, k, v = randn(3, 2, 40, 4, 128)[..., ::2]
    assert_right(flash_attn_func(q, k, v), q, k, v)


def test_copies_outlive_the_call_under_torch_compile(randn):
    def attend(q, k, v):
        return flash_attn_func(q + 1, k, v, causal=True, sinks=q[0, 0, :, 0]) * 2

    qkv = randn(3, 2, 300, 4, 128)[..., ::2]
    assert torch.equal(torch.compile(attend, backend="eager")(*qkv), attend(*qkv))


@pytest.mark.parametrize(("batch", "seqlen_q", "seqlen_k"), [(0, 5, 5), (2, 0, 5), (2, 5, 0)])
def test_empty_axes(randn, batch, seqlen_q, seqlen_k):
    q, k = randn(batch, seqlen_q, 2, 64), randn(batch, seqlen_k, 2, 64)
    with record_choices():
        out, lse, _ = flash_attn_func(q, k, k, return_attn_probs=True)
    assert torch.equal(out, torch.zeros_like(q))
    assert torch.equal(lse, torch.full((batch, 2, seqlen_q), -math.inf, device=q.device))


@pytest.mark.parametrize("pipeline", ["auto", "v2"])
@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"window_size": (20, 3), "softmax_scale": 0.2}], ids=str
)
def test_varlen(randn, device, hopper, pipeline, options):
    lengths_q, lengths_k = [3, 0, 210, 17, 9], [50, 4, 210, 0, 2]
    starts_q, starts_k = starts_of(lengths_q, device), starts_of(lengths_k, device)
    q = randn(sum(lengths_q), 4, 64)
    k, v = randn(sum(lengths_k) + 5, 2, 2, 64).unbind(1)
    k[-5:] = v[-5:] = math.nan  # Spare rows, which belong to no sequence.
    with force_pipeline(pipeline), record_choices() as choices:
        out, lse, _ = flash_attn_varlen_func(
            q, k, v, starts_q, starts_k, 210, 210, return_attn_probs=True, **options
        )
    assert choices[0].pipeline == (hopper if pipeline == "auto" else pipeline)
    spans = zip(pairwise(starts_q.tolist()), pairwise(starts_k.tolist()), strict=True)
    for span_q, span_k in spans:
        rows, keys = (None, slice(*span_q)), (None, slice(*span_k))
        assert_right(out[rows], q[rows], k[keys], v[keys], lse[None, :, rows[1]], **options)


def test_varlen_takes_loose_bounds_and_strided_starts(randn, device):
    q, k, v = randn(3, 30, 2, 64)
    starts = torch.tensor([0, -1, 30, -1], dtype=torch.int32, device=device)[::2]
    out = flash_attn_varlen_func(q, k, v, starts, starts, 2**40, torch.tensor(99))
    assert_right(out[None], q[None], k[None], v[None])


def test_varlen_without_sequences(randn, device):
    q, starts = randn(0, 2, 64), starts_of([], device)
    assert flash_attn_varlen_func(q, q, q, starts, starts, 0, 0).shape == q.shape


def test_every_emulated_target_or_the_gpu(randn, monkeypatch):
    q, k, v = randn(3, 1, 100, 2, 64)
    for target in kiln_kernels.library_info().targets:
        monkeypatch.setenv("KILN_TARGET", target)
        assert kiln_kernels.current_target() == target or q.is_cuda
        assert_right(flash_attn_func(q, k, v, causal=True), q, k, v, causal=True)


def test_choices_are_steered_and_recorded(randn, hopper):
    q, k, v = randn(3, 1, 64, 2, 128)
    with record_choices() as outer:
        with force_pipeline("v2"), record_choices() as inner:
            flash_attn_func(q, k, v)
        flash_attn_func(q, k, v)
        flash_attn_func(q[..., 1:], k[..., 1:], v)
    flash_attn_func(q, k, v)
    assert inner == outer[:1]
    assert [choice.pipeline for choice in outer] == ["v2", hopper, "v2"]
    assert [choice.general for choice in outer[1:]] == [False, True]
    assert all("d128_bf16" in choice.instance in choice.explanation for choice in outer)


def test_threads_get_the_same_bits(randn):
    q, k, v = randn(3, 2, 200, 2, 64)
    expected = flash_attn_func(q, k, v, causal=True)
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda _: flash_attn_func(q, k, v, causal=True), range(4)))
    assert all(torch.equal(out, expected) for out in outs)


def test_inputs_that_require_grad_work_without_grad_mode(randn):
    q, k, v = (tensor.requires_grad_() for tensor in randn(3, 1, 9, 1, 64).unbind())
    with torch.no_grad():
        assert_right(flash_attn_func(q, k, v), q, k, v)
