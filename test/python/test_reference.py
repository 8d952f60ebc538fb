"""kiln_kernels.testing agrees with PyTorch, and fails what is wrong."""

import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from kiln_kernels.testing import Reference


@pytest.fixture
def inputs(randn):
    return randn(2, 30, 4, 64), randn(2, 50, 2, 64), randn(2, 50, 2, 64)


def test_agrees_with_pytorch(inputs):
    visible = torch.ones(30, 50, dtype=torch.bool).tril(20 + 3).triu(20 - 7)
    q, k, v = (tensor.cpu().double().transpose(1, 2) for tensor in inputs)
    expected = scaled_dot_product_attention(q, k, v, visible, enable_gqa=True).transpose(1, 2)
    torch.testing.assert_close(Reference(*inputs, window_size=(7, 3)).out.cpu(), expected)


def test_bias_alibi_and_sink_tokens_agree_with_pytorch(inputs, randn):
    bias, slopes = randn(4, 30, 50), randn(2, 4, dtype=torch.float32).abs()
    ahead = torch.arange(50) - torch.arange(20, 50)[:, None]
    terms = bias.cpu().double() - slopes.cpu().double()[..., None, None] * ahead.abs()
    terms[..., (ahead > 0) | ((ahead < -7) & (torch.arange(50) >= 2))] = -math.inf
    q, k, v = (tensor.cpu().double().transpose(1, 2) for tensor in inputs)
    expected = scaled_dot_product_attention(q, k, v, terms, enable_gqa=True).transpose(1, 2)
    found = Reference(*inputs, window_size=(7, 0), sink_tokens=2, bias=bias, alibi_slopes=slopes)
    torch.testing.assert_close(found.out.cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2fnuz])
def test_float8_bound_notices_lost_keys_in_a_long_row(randn, dtype):
    q, k, v = (randn(1, rows, 1, 64, dtype=dtype) for rows in (8, 4096, 4096))
    reference = Reference(q, k, v)
    assert reference.judge(reference.out.bfloat16()).ok
    assert not reference.judge(Reference(q, k[:, 512:], v[:, 512:]).out.bfloat16()).ok


def test_fails_a_small_error_in_a_picked_row_and_nan_in_any(inputs):
    right = Reference(*inputs, causal=True).out.bfloat16()
    reference = Reference(*inputs, causal=True, rows=torch.tensor([3, 29]))
    assert reference.judge(right).ok
    for row, change in [(29, 0.05), (3, math.nan), (4, math.nan)]:
        wrong = right.clone()
        wrong[1, row, 2, 5] += change
        assert not reference.judge(wrong).ok
    with pytest.raises(ValueError, match=r"^out: "):
        reference.judge(right[:1])
