"""Every bad or unsupported argument is refused by its name."""

import math

import pytest
import torch

from kiln_kernels import (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    force_pipeline,
)

# (argument, what to make of its good value, exception)
COMMON = [
    ("dropout_p", lambda _: 1.0, ValueError),
    ("dropout_p", lambda _: 1 - 1e-12, ValueError),
    ("dropout_p", lambda _: -0.1, ValueError),
    ("dropout_p", lambda _: None, TypeError),
    ("softcap", lambda _: -1.0, ValueError),
    ("softcap", lambda _: math.inf, ValueError),
    ("softcap_kind", lambda _: "sine", ValueError),
    ("return_attn_probs", lambda _: "no", TypeError),
    ("top_left", lambda _: "no", TypeError),
    ("batch_invariant", lambda _: "yes", TypeError),
    ("min_seqlen_q", lambda _: -1, ValueError),
    ("seqused_q", lambda lengths: lengths.long(), TypeError),
    ("seqused_k", lambda lengths: lengths.repeat(2), ValueError),
    ("sink_tokens", lambda _: -1, ValueError),
    ("sink_tokens", lambda _: 1.0, TypeError),
    ("alibi_slopes", lambda slopes: slopes[:3], ValueError),
    ("alibi_slopes", lambda slopes: slopes.double(), TypeError),
    ("sinks", lambda sinks: sinks[:3], ValueError),
    ("sinks", lambda sinks: sinks.int(), TypeError),
    ("bias", lambda bias: bias[:5], ValueError),
    ("bias", lambda bias: bias.float(), TypeError),
    ("bias", lambda bias: bias.to("meta"), ValueError),
    ("rng_state", lambda state: state[:1], ValueError),
    ("rng_state", lambda state: state.tolist(), TypeError),
    ("alibi_slopes", lambda slopes: slopes.requires_grad_(), NotImplementedError),
    ("q", lambda q: q.tolist(), TypeError),
    ("k", lambda _: None, TypeError),
    ("q", lambda q: q.double(), TypeError),
    ("k", lambda k: k.half(), TypeError),
    ("v", lambda v: v.to_sparse(), TypeError),
    ("q", lambda q: q[0], ValueError),
    ("k", lambda k: k[..., :32], ValueError),
    ("v", lambda v: v[..., :5, :, :], ValueError),
    ("v", lambda v: v[..., :1, :], ValueError),
    ("v", lambda v: v[..., :0], ValueError),
    ("v", lambda v: v.to("meta"), ValueError),
    ("q", lambda q: q[..., :1, :, :].expand(*q.shape[:-3], 2**31, -1, -1), ValueError),
    ("softmax_scale", lambda _: "1", TypeError),
    ("softmax_scale", lambda _: math.nan, ValueError),
    ("softmax_scale", lambda _: 1e39, ValueError),
    ("causal", lambda _: "no", TypeError),
    ("window_size", lambda _: 5, TypeError),
    ("window_size", lambda _: (1, 2, 3), TypeError),
    ("window_size", lambda _: (1.5, 2), TypeError),
]
BATCH = [("k", lambda k: k[:1], ValueError)]
VARLEN = [
    ("cu_seqlens_k", lambda _: None, TypeError),
    ("cu_seqlens_q", lambda starts: starts.tolist(), TypeError),
    ("cu_seqlens_k", lambda starts: starts.long(), TypeError),
    ("cu_seqlens_q", lambda starts: starts[None], ValueError),
    ("cu_seqlens_q", lambda starts: starts[:0], ValueError),
    ("cu_seqlens_k", lambda starts: starts[:2], ValueError),
    ("cu_seqlens_k", lambda starts: starts.to("meta"), ValueError),
    ("max_seqlen_q", lambda _: -1, ValueError),
    ("max_seqlen_k", lambda _: 6.0, TypeError),
]


@pytest.fixture
def batch(randn):
    return {"q": randn(2, 6, 4, 64), "k": randn(2, 6, 2, 64), "v": randn(2, 6, 2, 64)}


@pytest.fixture
def extras(randn):
    return {
        "alibi_slopes": randn(4, dtype=torch.float32),
        "sinks": randn(4),
        "bias": randn(6),
        "seqused_q": randn(2, dtype=torch.int32),
        "seqused_k": randn(2, dtype=torch.int32),
        "rng_state": randn(2, dtype=torch.int64),
    }


@pytest.fixture
def varlen(batch, device):
    starts = torch.tensor([0, 6, 12], dtype=torch.int32, device=device)
    packed = {name: tensor.flatten(0, 1) for name, tensor in batch.items()}
    return packed | {
        "cu_seqlens_q": starts,
        "cu_seqlens_k": starts,
        "max_seqlen_q": 6,
        "max_seqlen_k": 6,
    }


def assert_refused(function, arguments, name, spoil, exception):
    function(**arguments)  # That it is remembered must not let the bad call through.
    arguments[name] = spoil(arguments.get(name))
    with pytest.raises(exception, match=f"^{name}: "):
        function(**arguments)


@pytest.mark.parametrize(("name", "spoil", "exception"), COMMON + BATCH)
def test_batch(batch, extras, name, spoil, exception):
    assert_refused(flash_attn_func, batch | extras, name, spoil, exception)


@pytest.mark.parametrize(("name", "spoil", "exception"), COMMON + VARLEN)
def test_varlen(varlen, extras, name, spoil, exception):
    assert_refused(flash_attn_varlen_func, varlen | extras, name, spoil, exception)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cu_seqlens_q", [-1, 5, 11]),
        ("cu_seqlens_q", [0, 6, 5]),
        ("cu_seqlens_k", [1, 7, 13]),
        ("max_seqlen_q", 5),
        ("max_seqlen_k", 5),
    ],
)
def test_lengths_that_the_host_can_see(varlen, name, value):
    # On a GPU the cu_seqlens arrays are refused for being on the host, before their values count.
    arguments = varlen | {"cu_seqlens_" + name[-1]: varlen["cu_seqlens_q"].cpu()}
    arguments[name] = torch.tensor(value, dtype=torch.int32)
    wanted = f"^cu_seqlens_{name[-1]}: is on cpu" if varlen["q"].is_cuda else f"^{name}: "
    with pytest.raises(ValueError, match=wanted):
        flash_attn_varlen_func(**arguments)


def test_descales_need_float8(batch, device):
    with pytest.raises(ValueError, match=r"^k_descale: needs float8 inputs"):
        flash_attn_func(**batch, k_descale=torch.ones((), device=device))


def test_float8_encodings_do_not_mix(batch):
    q, k, v = (tensor.to(torch.float8_e4m3fn) for tensor in batch.values())
    with pytest.raises(TypeError, match=r"^k: is torch.float8_e4m3fnuz, but q is .*e4m3fn$"):
        flash_attn_func(q, k.view(torch.float8_e4m3fnuz), v)


def test_packed_tensor_of_the_wrong_shape(batch):
    with pytest.raises(ValueError, match=r"^qkv: must be \[batch, seqlen, 3, heads, head_dim\]"):
        flash_attn_qkvpacked_func(batch["q"])


def test_heads_that_do_not_divide(randn):
    with pytest.raises(ValueError, match=r"^k: its 3 heads do not divide q's 4"):
        flash_attn_func(randn(1, 2, 4, 64), *randn(2, 1, 2, 3, 64))


def test_head_too_large(randn):
    with pytest.raises((ValueError, NotImplementedError), match=r"^q: head_dim_qk .*limit"):
        flash_attn_func(*randn(3, 1, 2, 1, 520))


def test_device_that_the_library_does_not_serve(batch, device):
    other = "cpu" if device == "cuda" else "meta"
    with pytest.raises(ValueError, match=f"^q: is on {other}, .* takes {device} tensors"):
        flash_attn_func(*(tensor.to(other) for tensor in batch.values()))


def test_unknown_pipeline():
    with pytest.raises(ValueError, match=r"^pipeline: "), force_pipeline("v4"):
        pass


@pytest.mark.usefixtures("hopper")
def test_pipeline_that_cannot_serve(randn):
    with pytest.raises(NotImplementedError, match=r"^pipeline: no v3 "), force_pipeline("v3"):
        flash_attn_func(*randn(3, 1, 2, 1, 7))
