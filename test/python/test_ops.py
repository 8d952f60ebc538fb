"""The custom ops: torch.compile(fullgraph=True), torch.library.opcheck and autocast."""

import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import kiln_kernels as kiln

F32 = torch.float32


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def copies(inputs):
    return [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]


def outcome(function, inputs):
    """The results, the inputs afterwards, and any gradients."""
    inputs = copies(inputs)
    results = function(*inputs)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(results[0].float().square().sum(), leaves) if leaves else ()
    return [x.detach().float() for x in (*results, *inputs, *gradients) if x is not None]


def assert_compiles(function, *inputs, backend="aot_eager", **options):
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    torch.testing.assert_close(outcome(compiled, inputs), outcome(function, inputs), rtol=0, atol=0)


def assert_is_sound(function, *inputs, ops):
    """It compiles to the same bits, and each op passes opcheck on what the graph gives it."""
    assert_compiles(function, *inputs)
    checked = []

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "kiln":
                calls.append((target, args))
            return super().call_function(target, args, kwargs)

    calls = []
    torch.compile(function, backend=lambda graph, _: Checker(graph).run)(*copies(inputs))
    for op, args in calls:
        args = [copies([x])[0] if isinstance(x, torch.Tensor) else x for x in args]
        torch.library.opcheck(op, tuple(args))
        checked.append(op.name().removeprefix("kiln::"))
    assert checked == ops


def test_attention_with_its_gradients(randn, device):
    def attend(q, k, v, bias, sinks, state):
        options = {"bias": bias, "sinks": sinks, "rng_state": state, "deterministic": True}
        return kiln.flash_attn_func(q, k, v, 0.25, causal=True, **options)

    inputs = randn(2, 9, 2, 64), *randn(2, 2, 11, 1, 64), randn(2, 1, 11), randn(2)
    inputs = [x.requires_grad_() for x in copies(inputs)]
    assert_is_sound(attend, *inputs, torch.tensor([1, 2], device=device), ops=["attention"])


def test_the_backward_op(randn):
    class Catcher(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.kiln.attention_backward.default:
                calls.append(tuple(x.detach() if torch.is_tensor(x) else x for x in args))
            return op(*args, **kwargs or {})

    calls = []
    q, bias, sinks = (x.requires_grad_() for x in (randn(1, 5, 2, 64), randn(5), randn(2)))
    with Catcher():
        kiln.flash_attn_func(q, q, q, deterministic=True, bias=bias, sinks=sinks).sum().backward()
    (arguments,) = calls
    torch.library.opcheck(torch.ops.kiln.attention_backward.default, arguments)


def test_pages_under_packed_queries(randn, device):
    def attend(q, pool, starts, lengths, table):
        return kiln.flash_attn_varlen_func(
            q, pool, pool, starts, None, 3, 16, block_table=table, seqused_k=lengths
        )

    indices = (int32(values, device) for values in ([0, 1, 4], [9, 16], [[2, 0], [1, 3]]))
    assert_is_sound(attend, randn(4, 2, 64), randn(4, 8, 1, 64), *indices, ops=["attention"])


def test_packed_sequences_with_a_wide_bias_and_all_results(randn, device):
    def attend(qkv, bias, starts, state):
        options = {"bias": bias, "rng_state": state, "return_attn_probs": True}
        return kiln.flash_attn_varlen_qkvpacked_func(
            qkv, starts, 20, 0.5, deterministic=True, **options
        )

    inputs = randn(12, 3, 2, 64).requires_grad_(), randn(12, 20).requires_grad_()
    state = torch.tensor([1, 2], device=device)
    assert_is_sound(attend, *inputs, int32([0, 5, 12], device), state, ops=["attention"])


def test_one_graph_serves_every_length(randn):
    compiled = torch.compile(
        kiln.flash_attn_func, backend="aot_eager", fullgraph=True, dynamic=True
    )
    for index, length in enumerate((5, 9)):
        q, k, v = copies(randn(3, 2, length, 3, 64))
        with torch._dynamo.config.patch(error_on_recompile=index > 0):
            assert torch.equal(compiled(q, k, v), kiln.flash_attn_func(q, k, v))


def test_compiled_dropout_draws_anew_and_follows_the_seed(randn):
    q = randn(1, 9, 1, 64)
    attend = torch.compile(
        lambda: [kiln.flash_attn_func(q, q, q, 0.5) for _ in range(2)],
        backend="aot_eager",
        fullgraph=True,
    )
    torch.manual_seed(0)
    first, second = attend()
    torch.manual_seed(0)
    assert torch.equal(attend()[0], first)
    assert not torch.equal(first, second)


def test_a_compiled_call_is_still_checked(randn):
    attend = torch.compile(kiln.flash_attn_func, backend="aot_eager", fullgraph=True)
    q, k = randn(1, 4, 3, 64), randn(1, 4, 2, 64)
    with pytest.raises(ValueError, match=r"^k: its 2 heads"):
        attend(q, k, k)
    with pytest.raises(RuntimeError, match="alibi_slopes: requires grad"):
        attend(q, q, q, alibi_slopes=randn(3, dtype=F32).requires_grad_())


@pytest.mark.emulator  # On a GPU, a failed assertion ends the process's use of the device.
def test_a_compiled_lse_refuses_a_gradient(randn):
    attend = torch.compile(kiln.flash_attn_func, backend="aot_eager", fullgraph=True)
    q = randn(1, 4, 1, 64).requires_grad_()
    with pytest.raises(RuntimeError, match="the lse has no gradient"):
        attend(q, q, q, return_attn_probs=True)[1].sum().backward()


def test_a_cache_and_a_merge(randn, device):
    def decode(q, k_cache, v_cache, k, v, lengths):
        new = kiln.flash_attn_with_kvcache(
            q, k_cache, v_cache, k, v, cache_seqlens=lengths, return_softmax_lse=True
        )
        old = kiln.flash_attn_with_kvcache(
            q, k_cache, v_cache, cache_seqlens=6, return_softmax_lse=True
        )
        return kiln.merge_attention_states([new[0], old[0]], [new[1], old[1]])

    inputs = randn(2, 1, 2, 64), *randn(2, 2, 8, 1, 64), *randn(2, 2, 1, 1, 64)
    ops = ["append_and_attend", "attend_to_cache", "merge_attention_states"]
    assert_is_sound(decode, *inputs, int32([3, 5], device), ops=ops)


def test_a_latent_cache(randn):
    def decode(q, cache, k):
        return kiln.flash_attn_with_kvcache(q, cache, cache[..., :64], k, cache_seqlens=3)

    assert_compiles(decode, randn(1, 1, 2, 128), randn(1, 8, 1, 128), randn(1, 1, 1, 128))


def test_products(randn, device):
    dense = kiln.pack_weight(randn(32, 64), "mxfp4")
    gate_up = kiln.pack_weight(randn(2, 64, 32), "bf16")
    down = kiln.pack_weight(randn(2, 16, 32), "bf16")

    def layers(x, ends, ids, weights):
        values, scales = kiln.quantize(x, "mxfp4")
        (y,) = kiln.grouped_flatmm([values], [dense], x_scale=[scales])
        grouped = kiln.grouped_flatmm(y, gate_up, ends, out_dtype=F32)
        return grouped, kiln.fused_moe(y, gate_up, down, ids, weights)

    inputs = randn(3, 64), int32([1, 3], device), int32([[0], [1], [0]], device), randn(3, 1)
    assert_is_sound(layers, *inputs, ops=["quantize", "flatmm", "grouped_flatmm", "fused_moe"])


@pytest.mark.parametrize("format", ["fp16", "fp8_block"])
def test_packing_and_unpacking(randn, format):
    def multiply(x, w):
        packed = kiln.pack_weight(w, format)
        return kiln.flatmm(x, packed), packed.dequantize()

    inputs = randn(2, 64, dtype=torch.float16), randn(16, 64)
    assert_is_sound(multiply, *inputs, ops=["pack", "flatmm", "unpack"])


def test_packing_mx_as_it_is(randn):
    def repack(w):
        packed = kiln.PackedWeight.from_mx(*kiln.quantize(w, "mxfp4"), "mxfp4")
        return packed.to_mx()

    assert_is_sound(repack, randn(16, 64), ops=["quantize", "pack", "unpack"])


def test_a_weight_leaves_a_graph_of_any_shape(randn):
    pack = torch.compile(kiln.pack_weight, backend="aot_eager", fullgraph=True, dynamic=True)
    for w in (randn(16, 64), randn(48, 32)):
        assert torch.equal(pack(w, "bf16").dequantize(), w)


def test_the_op_that_unpacks_checks_its_output(randn):
    w = kiln.pack_weight(randn(16, 64), "bf16")
    with pytest.raises(ValueError, match=r"^plain: must be \[16, 64\]"):
        torch.ops.kiln.unpack(randn(8, 64), None, w.data, None, "bf16", w.dtype, w.shape, w.layout)


class Block(torch.nn.Module):
    """It calls each kind of function."""

    def __init__(self, randn):
        super().__init__()
        self.packed = kiln.pack_weight(randn(16, 64), "fp8")

    def forward(self, qkv):
        out, lse, _ = kiln.flash_attn_qkvpacked_func(qkv, return_attn_probs=True)
        other = kiln.flash_attn_with_kvcache(out, out, out, return_softmax_lse=True)
        out, _ = kiln.merge_attention_states([out, other[0]], [lse, other[1]])
        values, scales = kiln.quantize(out, "fp8")
        return kiln.flatmm(values, self.packed, scales)


@pytest.mark.parametrize(
    "trace",
    [
        lambda block, x: make_fx(block)(x),
        lambda block, x: torch.export.export(block, (x,)).module(),
    ],
    ids=["make_fx", "export"],
)
def test_other_tracers_see_the_calls(randn, trace):
    block, (x, y) = Block(randn), randn(2, 1, 5, 3, 1, 64)
    block(x)
    assert torch.equal(trace(block, x)(y), block(y))


def test_a_tensor_that_wraps_another_is_read(randn):
    """It has no address of its own, so it would look like no bias at all."""
    q, bias = randn(1, 5, 1, 64), randn(5)
    out = kiln.flash_attn_func(q, q, q, bias=AsyncCollectiveTensor(bias))
    assert torch.equal(out, kiln.flash_attn_func(q, q, q, bias=bias))


@pytest.mark.gpu
def test_inductor_trains(randn):
    def attend(q, k, v):
        return kiln.flash_attn_func(q * 2, k, v, causal=True, deterministic=True)

    inputs = [x.requires_grad_() for x in copies(randn(3, 2, 40, 2, 64))]
    assert_compiles(attend, *inputs, backend="inductor")


@pytest.mark.gpu
def test_inductor_appends_to_a_latent_cache(randn, device):
    def decode(q, cache, k, lengths):
        return kiln.flash_attn_with_kvcache(q * 2, cache, cache[..., :64], k, cache_seqlens=lengths)

    inputs = randn(1, 1, 2, 128), randn(1, 8, 1, 128), randn(1, 1, 1, 128), int32([3], device)
    assert_compiles(decode, *inputs, backend="inductor")


@pytest.mark.gpu
def test_inductor_with_cuda_graphs(randn):
    packed = kiln.pack_weight(randn(32, 128), "bf16")

    def layer(q, k, v):
        return kiln.flatmm(kiln.flash_attn_func(q * 2, k, v, causal=True).flatten(2), packed)

    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # It warms up, records, and replays.
        inputs = copies(randn(3, 2, 40, 2, 64))
        assert torch.equal(compiled(*inputs), layer(*inputs))


def test_autocast_gives_float32_leaves_their_gradients(randn, device):
    def attend(x):
        with torch.autocast(device, torch.bfloat16):
            return kiln.flash_attn_func(x, x, x, deterministic=True)

    def by_hand(x):
        return kiln.flash_attn_func(x.bfloat16(), x.bfloat16(), x.bfloat16(), deterministic=True)

    x = randn(1, 5, 1, 64, dtype=F32).requires_grad_()
    torch.testing.assert_close(outcome(attend, [x]), outcome(by_hand, [x]), rtol=0, atol=0)


def test_autocast_of_groups_and_experts(randn, device):
    w, ends = kiln.pack_weight(randn(2, 32, 32), "fp8"), int32([1, 3], device)
    dense, routes = kiln.pack_weight(randn(8, 32), "bf16"), (ends.new_ones(3, 1), randn(3, 1))

    def layers(x):
        grouped, listed = kiln.grouped_flatmm(x, w, ends), kiln.grouped_flatmm([x], [dense])
        return grouped, listed, kiln.fused_moe(x, w, w, *routes)

    x = randn(3, 32, dtype=F32)
    with torch.autocast(device, torch.bfloat16):
        results = layers(x)
    torch.testing.assert_close(results, layers(x.bfloat16()), rtol=0, atol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(randn, device, compiled):
    packed = kiln.pack_weight(randn(16, 64), "fp16")
    cache = randn(1, 8, 1, 64, dtype=torch.float16)

    def layer(x):
        out = kiln.flash_attn_func(x, x.bfloat16(), x, bias=x[0, :, 0, :5])
        return out, kiln.flatmm(x, packed), kiln.flash_attn_with_kvcache(x, cache, cache)

    x = randn(1, 5, 1, 64, dtype=F32)
    with torch.autocast(device, torch.bfloat16):
        results = (
            torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
        )(x)
    low = x.bfloat16()
    expected = (
        kiln.flash_attn_func(low, low, low, bias=low[0, :, 0, :5]),
        kiln.flatmm(x.half(), packed),
        kiln.flash_attn_with_kvcache(x.half(), cache, cache),
    )
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
