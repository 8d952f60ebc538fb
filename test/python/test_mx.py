"""The MX formats: packing, quantising, products and layers. test/numeric judges the reference."""

import pytest
import torch

from bench.gemm_reference import Layer, Scaled, grouped_product, product
from bench.mx_reference import ELEMENTS, Mx
from kiln_kernels import (
    PackedWeight,
    current_target,
    flatmm,
    fused_moe,
    grouped_flatmm,
    pack_weight,
    quantize,
    record_choices,
)

LAYOUTS = ["stripes16", "stripes16_paired"]
MX_PAIRS = [*((format, format) for format in ELEMENTS), ("mxfp8", "mxfp4"), ("mxfp4", "mxfp8")]
PAIRS = [*((half, format) for half in ("bf16", "fp16") for format in ELEMENTS), *MX_PAIRS]


@pytest.fixture
def draw(device, randn):
    """Gives an operand. In MX it has every finite code, and a scale of its own in each block."""
    generator = torch.Generator().manual_seed(0)

    def operand(format, *shape):
        if format not in ELEMENTS:
            return Scaled(
                randn(*shape, dtype=torch.float16 if format == "fp16" else torch.bfloat16)
            )
        codes = torch.randint(2 ** ELEMENTS[format].bits, shape, generator=generator)
        codes -= (codes % 128 == 127).long()
        scales = torch.randint(120, 125, (*shape[:-1], shape[-1] // 32), generator=generator)
        return Mx.of_codes(codes.to(device), scales.to(device) - 5 * (format == "mxfp8"), format)

    return operand


def pack(w, **options):
    return PackedWeight.from_mx(w.values, w.scales, w.format, **options)


def same_mx(parts, expected):
    values, scales = (part.to(expected.values.device) for part in parts)
    same_bits = torch.equal(values.view(torch.uint8), expected.values.view(torch.uint8))
    return (
        values.dtype == expected.values.dtype and same_bits and torch.equal(scales, expected.scales)
    )


def is_right(out, x, w, bias=None):
    return product(x.exact().flatten(0, -2), w.exact(), bias).judge(out).ok


@pytest.mark.parametrize("scale_rule", ["ocp", "round_up"])
@pytest.mark.parametrize("format", ELEMENTS)
def test_views_round_as_the_reference_does(randn, format, scale_rule):
    x = (randn(2, 33, 110) * randn(2, 33, 1).exp())[..., 5:101]
    expected = Mx.of(x, format, scale_rule)
    assert same_mx(quantize(x, format, scale_rule=scale_rule), expected)
    for w in (x.mT.contiguous().mT, x.cpu()):
        packed = pack_weight(w, format, scale_rule=scale_rule)
        assert (packed.format, packed.shape) == (format, x.shape)
        assert same_mx(packed.to_mx(), expected)
        assert torch.equal(packed.dequantize().cpu(), expected.exact().float().cpu())
    assert quantize(x[:, :0], format)[1].shape == (2, 0, 3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", ELEMENTS)
def test_quantised_blocks_are_taken_as_they_are(draw, format, layout):
    w = draw(format, 2, 34, 160)
    data = w.values.view(torch.uint8)
    wider = torch.cat([data, data[..., :1]], -1)[
        ..., :-1
    ]  # No whole number of FP6 from row to row.
    for blocks in (w.values, data.unflatten(-1, (5, -1)), wider, data.mT.contiguous().mT):
        packed = PackedWeight.from_mx(blocks, w.scales.mT.contiguous().mT, format, layout=layout)
        assert (packed.layout, packed.shape) == (layout, (2, 34, 160))
        assert same_mx(packed.to_mx(), w)
    assert packed.nbytes == 2 * (48 * data.shape[-1] + 64 * 8)


def shuffled(w, layout, scale_layout):
    """By Composable Kernel's formulas for each element's place. The scales' padding is NaN."""
    *_, n, columns = w.shape
    row, k = torch.arange(w.scales[..., 0].numel())[:, None], torch.arange(columns)
    if layout == "stripes16_gate_up":
        j = row % (n // 2)
        row = row // n * n + 32 * (j // 16) + 16 * (row % n // (n // 2)) + j % 16
    vector, g = 16 if w.format == "mxfp8" else 32, torch.arange(columns // 32)
    places = (
        (row // 16 * (columns // vector) + k // vector) * 16 * vector
        + row % 16 * vector
        + k % vector
    )
    codes = w.codes().flatten()[places.flatten().argsort()].view(w.shape)
    if scale_layout == "tiles4":
        blocks, rows = len(g) + -len(g) % 4, len(row) + -len(row) % 32
        places = (row // 32 * (blocks // 4) + g // 4) * 128 + row % 32 * 4 + g % 4
    else:
        blocks, rows = len(g) + -len(g) % 8, len(row) + -len(row) % 256
        places = (row // 32 * (blocks // 8) + g // 8) * 256 + g % 4 * 64 + row % 16 * 4
        places = places + g // 4 % 2 * 2 + row // 16 % 2
    scales = w.scales.new_full((rows * blocks,), 255)
    scales[places.flatten()] = w.scales.flatten()
    return Mx.of_codes(codes, scales.view(rows, blocks), w.format)


@pytest.mark.parametrize("scale_layout", ["tiles4", "tiles8"])
@pytest.mark.parametrize(
    ("layout", "rows"),
    [("stripes16", (48,)), ("stripes16", (3, 32)), ("stripes16_gate_up", (2, 96))],
)
@pytest.mark.parametrize("format", ELEMENTS)
def test_shuffled_weights_are_imported(draw, format, layout, rows, scale_layout):
    w = draw(format, *rows, 320)
    theirs = shuffled(w, layout, scale_layout)
    options = {"scales": theirs.scales, "layout": layout, "scale_layout": scale_layout}
    assert same_mx(PackedWeight.from_shuffled(theirs.values, format, **options).to_mx(), w)


def test_pytorchs_own_mx_types_are_taken(draw):
    x, w = draw("mxfp4", 3, 64), draw("mxfp4", 16, 64)
    typed = [
        (e.values.view(torch.float4_e2m1fn_x2), e.scales.view(torch.float8_e8m0fnu)) for e in (x, w)
    ]
    assert is_right(
        flatmm(typed[0][0], PackedWeight.from_mx(*typed[1], "mxfp4"), typed[0][1]), x, w
    )


@pytest.mark.parametrize("format", ["bf16", "fp8", "fp8_block", "mxfp6"])
def test_interleaved_gates_come_first(randn, format):
    w = randn(2, 6, 64) * randn(2, 6, 1)
    expected = pack_weight(torch.cat([w[:, ::2], w[:, 1::2]], 1), format).dequantize()
    assert torch.equal(pack_weight(w, format, interleaved_gates=True).dequantize(), expected)
    if format == "fp8":
        values, scales = quantize(w, format)
        packed = pack_weight(values, format, scales=scales, interleaved_gates=True)
        assert torch.equal(packed.dequantize(), expected)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_opens_in_the_targets_fastest_layout(draw, tmp_path, monkeypatch, layout, target):
    monkeypatch.setenv("KILN_TARGET", target)
    w = draw("mxfp6", 20, 96)
    pack(w, layout=layout).save(tmp_path / "w")
    loaded = PackedWeight.load(tmp_path / "w")
    fastest = LAYOUTS[current_target() not in ("gfx950", "gfx1250")]
    assert (
        loaded.layout == pack(w).layout == pack_weight(w.exact().float(), "mxfp6").layout == fastest
    )
    assert same_mx(loaded.to_mx(), w)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize(("x_format", "format"), PAIRS)
def test_each_pair(draw, randn, monkeypatch, x_format, format, target):
    monkeypatch.setenv("KILN_TARGET", target)
    x, w, bias = draw(x_format, 2, 5, 320), draw(format, 40, 320), randn(40)
    out = flatmm(x.values, pack(w), x.scales, bias)
    assert out.shape == (2, 5, 40)
    assert out.dtype == (torch.float16 if x_format == "fp16" else torch.bfloat16)
    assert is_right(out, x, w, bias)
    assert not is_right(out, x, Mx(w.values, w.scales.roll(1, -1), format), bias)


def test_a_packed_weight_gets_hoppers_own_pipeline(draw, hopper):
    x, w = draw("bf16", 9, 512), draw("mxfp4", 128, 512)
    with record_choices() as choices:
        assert is_right(flatmm(x.values, pack(w)), x, w)
    assert "_bf16xmxfp4_" in choices[0].instance
    assert choices[0].pipeline == ("v3" if current_target() == "sm_90a" else "v2")


@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("gap", [1, 48])
def test_views_of_activations_and_split_sums(draw, format, gap):
    x, w = draw(format, 5, 640), draw(format, 24, 640)
    data = x.values.view(torch.uint8)
    values = torch.cat([data[:, :gap], data], -1)[:, gap:].view(x.values.dtype)
    scales = x.scales.T.contiguous().T
    assert is_right(flatmm(values, pack(w), scales, out_dtype=torch.float32, split_k=3), x, w)
    assert flatmm(values[:0], pack(w), scales[:0]).shape == (0, 24)
    assert is_right(flatmm(values[2], pack(w), scales[2]), x[2:3], w)


@pytest.mark.parametrize(("x_format", "format"), [("bf16", "mxfp4"), ("mxfp6", "mxfp6")])
def test_groups_and_lists(draw, randn, device, x_format, format):
    x, w, bias = draw(x_format, 30, 96), draw(format, 3, 40, 96), randn(3, 40)
    packed, ends = pack(w), [10, 20, 30]
    expected = grouped_product(x.exact(), w, ends, bias)
    out = grouped_flatmm(x.values, packed, torch.tensor(ends, device=device).int(), x.scales, bias)
    assert expected.judge(out).ok

    values, scales = (None if e is None else e.unflatten(0, (3, 10)) for e in (x.values, x.scales))
    counts = torch.full([3], 10, device=device).int()
    assert expected.judge(grouped_flatmm(values, packed, None, scales, bias, row_counts=counts)).ok
    outs = grouped_flatmm(
        list(values),
        [pack(w[group]) for group in range(3)],
        x_scale=None if scales is None else list(scales),
        bias=list(bias),
    )
    assert expected.judge(torch.cat(outs)).ok


@pytest.mark.parametrize(
    ("x_format", "first", "second", "scale_rule"),
    [
        ("bf16", "mxfp4", "mxfp4", "ocp"),
        ("fp16", "mxfp8", "mxfp6", "ocp"),
        ("mxfp8", "mxfp4", "mxfp4", "ocp"),
        ("mxfp4", "mxfp4", "mxfp4", "round_up"),
        ("mxfp6", "mxfp6", "mxfp4", "ocp"),
    ],
)
def test_layers(draw, randn, x_format, first, second, scale_rule):
    x, gate_up, down = draw(x_format, 7, 96), draw(first, 4, 128, 96), draw(second, 4, 24, 64)
    logits, ids = randn(7, 4, dtype=torch.float32).topk(2)
    routes, options = (
        (ids, logits.softmax(-1)),
        {"down_bias": randn(4, 24) / 16, "scale_rule": scale_rule},
    )
    out = fused_moe(x.values, pack(gate_up), pack(down), *routes, x_scale=x.scales, **options)
    assert Layer(gate_up, down, **options)(x, *routes, out.dtype).judge(out).ok
    assert not Layer(gate_up, down, **options)(x, *routes, out.dtype).judge(out.roll(1, 0)).ok
    if scale_rule != "ocp":
        options["scale_rule"] = "ocp"
        assert not Layer(gate_up, down, **options)(x, *routes, out.dtype).judge(out).ok


def multiplied(w, x_format, format, change=lambda scales: scales):
    values, scales = quantize(w, x_format)
    return flatmm(values, pack_weight(w, format), change(scales))


def imported(w, change, format="mxfp4", **options):
    return PackedWeight.from_mx(*change(*quantize(w, "mxfp4")), format, **options)


def unshuffled(w, **options):
    return PackedWeight.from_shuffled(w.byte(), "mxfp4", **{"scale_layout": "tiles8"} | options)


def layer(w, **options):
    packed, ids = pack_weight(w.repeat(4, 1)[None], "mxfp4"), w[:, :1].int()
    return fused_moe(w, packed, packed, ids, w[:, :1], **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: pack_weight(w[:, :48], "mxfp4"), ValueError, "w: .* multiple of 32"),
        (lambda w: pack_weight(w.byte(), "mxfp4"), TypeError, "w: .*from_mx"),
        (lambda w: pack_weight(w, "mxfp4", scales=w), ValueError, "scales: "),
        (lambda w: pack_weight(w, "mxfp8", dtype=torch.float8_e4m3fnuz), TypeError, "dtype: "),
        (lambda w: pack_weight(w, "mxfp4", scale_rule="up"), ValueError, "scale_rule: "),
        (lambda w: pack_weight(w, "fp8", scale_rule="round_up"), ValueError, "scale_rule: "),
        (lambda w: pack_weight(w, "mxfp4", layout="stripes32"), ValueError, "layout: "),
        (lambda w: pack_weight(w, "bf16", layout="stripes16_paired"), ValueError, "layout: "),
        (lambda w: pack_weight(w[:3], "mxfp4", interleaved_gates=True), ValueError, "interleaved"),
        (lambda w: pack_weight(w, "fp8").to_mx(), ValueError, "format: "),
        (lambda w: unshuffled(w, scale_layout=None), ValueError, "scale_layout: "),
        (lambda w: unshuffled(w, layout="stripes32"), ValueError, "layout: "),
        (lambda w: unshuffled(w, layout="stripes16_gate_up"), ValueError, "w: .* multiple of 32"),
        (lambda w: unshuffled(w, scales=None), ValueError, "scales: "),
        (
            lambda w: unshuffled(w, scales=w[:, :4].byte()),
            ValueError,
            "scales: must be 256 or 2048",
        ),
        (
            lambda w: PackedWeight.from_shuffled(w, "bf16", scale_layout="tiles4"),
            ValueError,
            "scale_",
        ),
        (lambda w: imported(w, lambda b, s: (b, s), "fp8"), ValueError, "format: "),
        (lambda w: imported(w, lambda b, s: (b, s), "mxfp6"), ValueError, "blocks: must be "),
        (lambda w: imported(w, lambda b, s: (b.int(), s)), TypeError, "blocks: "),
        (lambda w: imported(w, lambda b, s: (b[:0], s[:0])), ValueError, "blocks: "),
        (lambda w: imported(w, lambda b, s: (b, s.float())), TypeError, "scales: "),
        (lambda w: imported(w, lambda b, s: (b[0], s[0])), ValueError, "scales: "),
        (lambda w: imported(w, lambda b, s: (b, s.to("meta"))), ValueError, "scales: "),
        (lambda w: quantize(w[:, :48], "mxfp6"), ValueError, "x: .* multiple of 32"),
        (lambda w: quantize(w, "fp8", scale_rule="round_up"), ValueError, "scale_rule: "),
        (lambda w: multiplied(w, "mxfp6", "mxfp4"), TypeError, "x: .* mxfp4 or mxfp8"),
        (lambda w: multiplied(w, "mxfp4", "fp8"), TypeError, "x: .* need an MX weight"),
        (lambda w: multiplied(w, "fp8", "mxfp8"), TypeError, "x_scale: "),
        (lambda w: multiplied(w, "mxfp4", "mxfp4", lambda s: None), ValueError, "x_scale: "),
        (lambda w: multiplied(w, "mxfp4", "mxfp4", lambda s: s[:, :1]), ValueError, "x_scale: "),
        (lambda w: flatmm(w, pack_weight(w, "mxfp4"), w[:, :2].byte()), ValueError, "x_scale: "),
        (lambda w: flatmm(w[:, :32], pack_weight(w, "mxfp4")), ValueError, "x: .* in K"),
        (lambda w: layer(w, scale_rule="round_up"), ValueError, "scale_rule: "),
    ],
)
def test_bad_input_is_named(randn, call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(randn(16, 64))
