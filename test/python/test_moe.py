"""Whole mixture-of-experts layers."""

import pytest
import torch

from bench.gemm_reference import Layer, Scaled
from kiln_kernels import force_pipeline, fused_moe, pack_weight, quantize, record_choices

EXPERTS, TOP_K = 4, 2


@pytest.fixture
def make_call(randn):
    """Gives fused_moe()'s arguments."""

    def make(outer=(7,), format="bf16", k=48, inner=40, n=24, halves=2):
        logits, ids = randn(*outer, EXPERTS, dtype=torch.float32).topk(TOP_K)
        return {
            "x": randn(*outer, k, dtype=torch.float16 if format == "fp16" else torch.bfloat16),
            "gate_up": pack_weight(randn(EXPERTS, halves * inner, k) * k**-0.5, format),
            "down": pack_weight(randn(EXPERTS, n, inner) * inner**-0.5, format),
            "topk_ids": ids,
            "topk_weights": logits.softmax(-1),
        }

    return make


def is_right(out, x, gate_up, down, topk_ids, topk_weights, x_scale=None, **options):
    def exact(packed):
        scales = packed.scales
        if scales is None:
            return Scaled(packed.dequantize())
        blocks = packed.format == "fp8_block"
        scaled = Scaled(packed.dequantize(), *((scales, 128) if blocks else (scales[..., None],)))
        values = (scaled.values / scaled.element_scales()).to(packed.dtype)
        return Scaled(values, scaled.scales, scaled.block_rows)

    rows = Scaled(x.flatten(0, -2), x_scale)
    routes = topk_ids.flatten(0, -2), topk_weights.flatten(0, -2)
    return Layer(exact(gate_up), exact(down), **options)(rows, *routes, out.dtype).judge(out).ok


@pytest.mark.parametrize("halves", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        *({"activation": name} for name in ("silu", "gelu", "gelu_tanh", "none", "swiglu")),
        {"activation": "swiglu", "alpha": 0.7, "limit": 0.9},
    ],
)
def test_activations_and_biases(make_call, randn, halves, options):
    call = make_call(format="fp16", halves=halves) | options
    call |= {"gate_up_bias": 4 * randn(EXPERTS, halves * 40), "down_bias": randn(EXPERTS, 24)}
    out = fused_moe(**call)
    assert (out.shape, out.dtype) == ((7, 24), torch.float16)
    assert is_right(out, **call)
    other = "gelu" if call["activation"] == "silu" else "silu"
    assert not is_right(out, **call | {"activation": other})


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("format", ["fp8", "bf8", "fp8_block"])
def test_8_bit_formats(make_call, format, quantized):
    call = make_call(format=format, k=144, inner=160)
    if quantized:
        call["x"], call["x_scale"] = quantize(call["x"], format)
    out = fused_moe(**call)
    assert out.dtype == torch.bfloat16
    assert is_right(out, **call)
    assert not is_right(out.roll(1, 0), **call)


@pytest.mark.parametrize("pipeline", ["auto", "v2"])
def test_both_products_are_recorded(make_call, hopper, pipeline):
    call = make_call(k=128, inner=64, n=128)
    with force_pipeline(pipeline), record_choices() as choices:
        out = fused_moe(**call)
    assert [choice.pipeline for choice in choices] == [hopper if pipeline == "auto" else "v2"] * 2
    assert is_right(out, **call)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_ids_of_no_expert_add_nothing(make_call, randn, dtype):
    call = make_call() | {"down_bias": randn(EXPERTS, 24)}
    ids = call["topk_ids"] = call["topk_ids"].to(dtype)
    ids[0], ids[1, 0], ids[2, 1], ids[3, 0] = -1, -1, EXPERTS, torch.iinfo(dtype).min + 1
    ids[4, 0] = ids[4, 1]
    call["topk_weights"][0] = torch.nan
    out = fused_moe(**call)
    assert not out[0].any()
    assert is_right(out, **call)


def test_leading_axes_and_views(make_call, randn):
    call = make_call(outer=(2, 3))
    call["x"] = randn(2, 3, 60)[..., 5:53]
    call["topk_ids"] = call["topk_ids"].repeat(1, 1, 2)[..., 1:3]
    call["topk_weights"] = randn(2, 3, 2 * TOP_K)[..., ::2]
    out = fused_moe(**call, out_dtype=torch.float32)
    assert (out.shape, out.dtype) == ((2, 3, 24), torch.float32)
    assert is_right(out, **call)


def test_no_tokens(make_call):
    assert fused_moe(**make_call(outer=(0,))).shape == (0, 24)


@pytest.mark.parametrize(
    ("name", "change", "error"),
    [
        ("x", lambda x: x[:, 1:], ValueError),
        ("x", lambda x: x.half(), TypeError),
        ("x", lambda x: x.requires_grad_(), NotImplementedError),
        ("gate_up", lambda w: w.dequantize(), TypeError),
        ("gate_up", lambda w: pack_weight(w.dequantize()[1:], "bf16"), ValueError),
        ("gate_up", lambda w: pack_weight(w.dequantize()[:, 1:], "bf16"), ValueError),
        ("down", lambda w: pack_weight(w.dequantize()[0], "bf16"), ValueError),
        ("topk_ids", lambda ids: ids.float(), TypeError),
        ("topk_ids", lambda ids: ids[1:], ValueError),
        ("topk_ids", lambda ids: ids[:, :0], ValueError),
        ("topk_weights", lambda weights: weights[:, :1], ValueError),
        ("topk_weights", lambda weights: weights.requires_grad_(), NotImplementedError),
        ("activation", lambda _: "relu", ValueError),
        ("alpha", lambda _: 1.0, ValueError),
        ("down_bias", lambda _: torch.zeros(24, device="meta"), ValueError),
    ],
)
def test_bad_input_is_named(make_call, name, change, error):
    call = make_call()
    with pytest.raises(error, match=f"^{name}: "):
        fused_moe(**call | {name: change(call.get(name))})


def test_limits_are_named(make_call):
    call = make_call()
    with pytest.raises(ValueError, match=r"^limit: must be positive"):
        fused_moe(**call, activation="swiglu", limit=0)
    wide = {name: call[name].repeat(1, 200) for name in ("topk_ids", "topk_weights")}
    with pytest.raises(NotImplementedError, match=r"^topk_ids: .*255"):
        fused_moe(**call | wide)
