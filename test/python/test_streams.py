"""What only a GPU has: streams, graphs and an allocator."""

import math

import pytest
import torch

from kiln_kernels import flash_attn_func, flash_attn_varlen_func, record_choices
from kiln_kernels.testing import Reference

pytestmark = pytest.mark.gpu


def delay():
    """Keeps the current stream busy for some tens of milliseconds."""
    torch.cuda._sleep(100_000_000)


@pytest.mark.parametrize("causal", [False, True])
def test_graph_replays_on_new_inputs(randn, causal):
    qkv = randn(3, 4, 1100, 16, 128)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_func(*qkv, causal=causal)
    for _ in range(3):
        qkv.normal_()
        out.fill_(math.nan)
        graph.replay()
        assert torch.equal(out, flash_attn_func(*qkv, causal=causal))
    assert Reference(*qkv, causal=causal).judge(out).ok


def test_each_replay_draws_a_new_dropout_seed(randn):
    qkv = randn(3, 2, 300, 4, 64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_func(*qkv, 0.3)
    torch.manual_seed(1)
    expected = [flash_attn_func(*qkv, 0.3) for _ in range(2)]
    assert not torch.equal(*expected)
    torch.manual_seed(1)
    for wanted in expected:
        graph.replay()
        assert torch.equal(out, wanted)


def test_graph_reads_cu_seqlens_at_each_replay(randn):
    qkv = randn(3, 900, 4, 64)
    starts = torch.tensor([0, 300, 900], dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_varlen_func(*qkv, starts, starts, 900, 900, causal=True)
    for split in (1, 450, 899):
        starts[1] = split
        out.fill_(math.nan)
        graph.replay()
        for rows in (slice(0, split), slice(split, 900)):
            assert Reference(*qkv[:, None, rows], causal=True).judge(out[None, rows]).ok


def test_call_follows_the_current_stream_and_does_not_wait(randn):
    source = randn(3, 2, 700, 8, 64)
    expected = flash_attn_func(*source, causal=True)
    qkv = torch.full_like(source, math.nan)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        flash_attn_func(*source, causal=True).zero_()  # Warms this stream's share of the allocator.
        torch.cuda.synchronize()
        delay()
        qkv.copy_(source)
        out = flash_attn_func(*qkv, causal=True)
    assert not stream.query()
    stream.synchronize()
    assert torch.equal(out, expected)


def test_two_streams_at_once(randn):
    inputs = randn(2, 3, 4, 1100, 16, 64)
    expected = [flash_attn_func(*qkv, causal=True) for qkv in inputs]
    torch.cuda.synchronize()
    outs = []
    for qkv in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            delay()
            outs.append([flash_attn_func(*qkv, causal=True) for _ in range(20)])
    torch.cuda.synchronize()
    for repeats, wanted in zip(outs, expected, strict=True):
        assert all(torch.equal(out, wanted) for out in repeats)


def test_call_takes_only_its_output_and_workspace(randn):
    q, k, v = randn(1, 4096, 3, 8, 128).unbind(2)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    with record_choices() as choices:
        out = flash_attn_func(q, k, v, causal=True)
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    assert peak - before == out.nbytes + choices[0].workspace_bytes
