"""The options, the further types and the packed forms against float64."""

import math
from itertools import pairwise

import pytest
import torch

import kiln_kernels
from kiln_kernels import flash_attn_func, flash_attn_varlen_func
from kiln_kernels.testing import Reference

pytestmark = pytest.mark.usefixtures("hopper")

F32 = torch.float32
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


@pytest.fixture
def qkv(randn):
    return randn(2, 45, 4, 64), randn(2, 70, 2, 64), randn(2, 70, 2, 64)


def assert_right(results, reference):
    out, lse, random_bytes = results
    accuracy = reference.judge(out)
    assert accuracy.ok, accuracy
    torch.testing.assert_close(lse.double(), reference.lse, rtol=1e-3, atol=1e-3)
    if reference.random_bytes is None:
        assert random_bytes is None
    else:
        assert torch.equal(random_bytes, reference.random_bytes)


OPTIONS = {
    "softcap": lambda randn: {"softcap": 1.5},
    "softsign": lambda randn: {"softcap": 1.5, "softcap_kind": "softsign"},
    "top left": lambda randn: {"top_left": True, "window_size": (5, 1)},
    "bias": lambda randn: {"bias": randn(2, 4, 45, 70), "causal": True},
    "bias of each head": lambda randn: {"bias": randn(4, 45, 70)},
    "bias of each key": lambda randn: {"bias": randn(2, 1, 1, 70)},
    "bias of each query": lambda randn: {"bias": randn(45, 1)},
    "transposed bias": lambda randn: {"bias": randn(70, 45).T},
    "bias after the cap": lambda randn: {"bias": randn(45, 70), "softcap": 0.5},
    "alibi": lambda randn: {"alibi_slopes": randn(4, dtype=F32).abs(), "causal": True},
    "alibi of each sequence": lambda randn: {"alibi_slopes": randn(4, 2, dtype=F32).abs().T},
    "sinks": lambda randn: {"sinks": randn(4) + 3, "causal": True},
    "sink tokens": lambda randn: {"window_size": (9, 2), "sink_tokens": 3},
    "dropout": lambda randn: {"dropout_p": 0.2, "rng_state": randn(2).long() * 2**40 - 7},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_batch(qkv, randn, name):
    options = OPTIONS[name](randn)
    results = flash_attn_func(*qkv, return_attn_probs=True, **options)
    assert_right(results, Reference(*qkv, **options))


def test_varlen_with_everything(randn, device):
    starts_q, starts_k = [0, 40, 43, 80], [0, 50, 120, 125]
    q, k, v = randn(80, 4, 64), randn(125, 2, 64), randn(125, 2, 64)
    bias, slopes = randn(4, 80, 72), randn(3, 4, dtype=F32).abs() / 8
    options = {
        "dropout_p": 0.25,
        "rng_state": torch.tensor([5, 2**32 - 100], device=device),
        "softcap": 2.0,
        "window_size": (20, 4),
        "sink_tokens": 2,
        "sinks": randn(4),
    }
    out, lse, random_bytes = flash_attn_varlen_func(
        *(q, k, v, *torch.tensor([starts_q, starts_k], dtype=torch.int32, device=device), 40, 70),
        **options | {"bias": bias, "alibi_slopes": slopes, "return_attn_probs": True},
    )
    for b, spans in enumerate(zip(pairwise(starts_q), pairwise(starts_k), strict=True)):
        rows, keys = (slice(*span) for span in spans)
        scores = (None, slice(None), rows, slice(keys.stop - keys.start))
        own = {"bias": bias[scores], "alibi_slopes": slopes[b], "first_sequence": b}
        reference = Reference(q[None, rows], k[None, keys], v[None, keys], **options, **own)
        assert_right((out[None, rows], lse[scores[:3]], random_bytes[scores]), reference)


def test_used_lengths_and_skipping(randn, device):
    q, k, v = randn(3, 2, 40, 2, 64)
    used_q, used_k = torch.tensor([[30, 7], [33, 40]], dtype=torch.int32, device=device)
    k[0, 33:] = v[0, 33:] = math.nan
    out, lse, _ = flash_attn_func(
        q,
        k,
        v,
        0.0,
        None,
        True,
        return_attn_probs=True,
        seqused_q=used_q,
        seqused_k=used_k,
        min_seqlen_q=7,
    )
    reference = Reference(q[:1, :30], k[:1, :33], v[:1, :33], causal=True)
    assert_right((out[:1, :30], lse[:1, :, :30], None), reference)
    assert not out.flatten(0, 1)[30:].any()
    assert lse.transpose(1, 2).flatten(0, 1)[30:].isneginf().all()


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_with_descales(randn, dtype):
    q, k, v = randn(2, 45, 4, 64, dtype=dtype), *randn(2, 2, 70, 2, 64, dtype=dtype)
    options = {
        "q_descale": randn(2, 2, dtype=F32).abs(),
        "k_descale": randn(dtype=F32).abs(),
        "v_descale": randn(2, dtype=F32),
        "bias": randn(45, 70, dtype=F32),
        "causal": True,
    }
    results = flash_attn_func(q, k, v, return_attn_probs=True, **options)
    assert results[0].dtype == torch.bfloat16
    assert_right(results, Reference(q, k, v, **options))


@pytest.mark.parametrize(("dtype", "head_dim"), [(F32, 64), (torch.bfloat16, 512)])
def test_float32_and_the_largest_head(randn, dtype, head_dim):
    qkv = randn(3, 1, 45, 2, head_dim, dtype=dtype)
    results = flash_attn_func(*qkv, causal=True, return_attn_probs=True)
    assert_right(results, Reference(*qkv, causal=True))


def test_dropout_follows_pytorchs_generator(qkv):
    torch.manual_seed(3)
    first, second = (flash_attn_func(*qkv, 0.3, return_attn_probs=True) for _ in range(2))
    assert not torch.equal(first[2], second[2])
    assert float((first[2] <= 255 * 0.7).float().mean()) == pytest.approx(0.7, abs=0.02)
    torch.manual_seed(3)
    assert torch.equal(flash_attn_func(*qkv, 0.3), first[0])


def test_generator_is_left_alone_without_dropout(qkv, device):
    torch.manual_seed(3)
    expected = torch.rand(4, device=device)
    torch.manual_seed(3)
    flash_attn_func(*qkv)
    assert torch.equal(torch.rand(4, device=device), expected)


def test_packed_forms(randn, device):
    qkv = randn(1, 30, 3, 2, 64)
    q, kv = qkv[:, :, 0], qkv[:, :, 1:]
    starts = torch.tensor([0, 30], dtype=torch.int32, device=device)
    reference = Reference(*qkv.unbind(2), softmax_scale=0.2, causal=True)
    for name, arguments in {
        "qkvpacked": (qkv,),
        "kvpacked": (q, kv),
        "varlen_qkvpacked": (qkv[0], starts, 30),
        "varlen_kvpacked": (q[0], kv[0], starts, starts, 30, 30),
    }.items():
        out = getattr(kiln_kernels, f"flash_attn_{name}_func")(*arguments, 0.0, 0.2, causal=True)
        assert reference.judge(out.view_as(q)).ok, name
