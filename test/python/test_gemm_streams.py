"""GEMM with what only a GPU has: streams, graphs and an allocator."""

import math

import pytest
import torch

from kiln_kernels import (
    flatmm,
    force_pipeline,
    fused_moe,
    grouped_flatmm,
    pack_weight,
    quantize,
    record_choices,
)

pytestmark = pytest.mark.gpu
EXPERTS = 8


@pytest.fixture(
    params=[
        *("flatmm", "split_k", "fp8", "packing", "grouped", "list", "moe", "fp8_moe"),
        *("mxfp4_flatmm", "mxfp4", "mxfp4_packing", "mxfp4_moe"),
    ]
)
def function(request, randn):
    """A function of x [40, 2048]. Its groups and routes depend on x's values."""
    w, experts = randn(256, 2048), randn(EXPERTS, 256, 2048) / 45
    format = next((name for name in ("fp8", "mxfp4") if name in request.param), "bf16")
    dense, gate_up = pack_weight(w, format), pack_weight(experts, format)
    down = pack_weight(randn(EXPERTS, 512, 128), format)

    def split_k(x):
        with force_pipeline("v2"):
            return flatmm(x, dense, split_k=4)

    def quantized(x):
        values, scales = quantize(x, format)
        return flatmm(values, dense, scales)

    def grouped(x):
        ends = (x[0, :EXPERTS].abs() * 9).cumsum(0).int().clamp_max(len(x))
        ends[-1:].fill_(len(x))
        return grouped_flatmm(x, gate_up, ends)

    def moe(x):
        weights, ids = x[:, :EXPERTS].topk(2)
        x, x_scale = quantize(x, format) if format != "bf16" else (x, None)
        return fused_moe(x, gate_up, down, ids, weights, x_scale=x_scale)

    return {
        "flatmm": lambda x: flatmm(x, dense),
        "split_k": split_k,
        "fp8": quantized,
        "packing": lambda x: pack_weight(x, "fp8_block").dequantize(),
        "grouped": grouped,
        "list": lambda x: torch.cat(grouped_flatmm([x[:3], x[3:]], [dense, dense])),
        "moe": moe,
        "fp8_moe": moe,
        "mxfp4_flatmm": lambda x: flatmm(x, dense),
        "mxfp4": quantized,
        "mxfp4_packing": lambda x: pack_weight(x, "mxfp4").dequantize(),
        "mxfp4_moe": moe,
    }[request.param]


def test_graph_replays_on_new_inputs(randn, function):
    x = randn(40, 2048)
    function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = function(x)
    for _ in range(100):
        x.normal_()
        out.fill_(math.nan)
        graph.replay()
        assert torch.equal(out, function(x))


def test_call_follows_the_current_stream_and_does_not_wait(randn, function):
    source = randn(40, 2048)
    expected, x = function(source), torch.zeros_like(source)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function(x)  # Warms this stream's share of the allocator.
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        x.copy_(source)
        out = function(x)
    assert not stream.query()
    stream.synchronize()
    assert torch.equal(out, expected)


def peak_bytes(work):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = work()
    return result, torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


@pytest.mark.parametrize(
    ("format", "size"), [("bf16", 2), ("fp8", 1 + 4 / 2048), ("mxfp4", 17 / 32)]
)
def test_no_call_copies_a_weight_or_a_view(randn, format, size):
    w, x = randn(2048, 2048).T, randn(2, 4, 4096)[..., 2048:]
    packed, peak = peak_bytes(lambda: pack_weight(w, format))
    assert peak == packed.nbytes == w.numel() * size
    with record_choices() as choices:
        out, peak = peak_bytes(lambda: flatmm(x, packed))
    assert peak == out.nbytes + choices[0].workspace_bytes < packed.nbytes


def test_a_weight_on_the_host_is_refused(randn):
    with pytest.raises(ValueError, match=r"^packed: is on cpu, but x is on cuda:0"):
        flatmm(randn(2, 32), pack_weight(randn(8, 32).cpu(), "bf16"))
