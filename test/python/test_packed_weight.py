"""Packing, importing and quantising."""

import copy
import dataclasses
import pickle

import pytest
import torch

from bench.gemm_reference import Scaled
from kiln_kernels import PackedWeight, current_target, pack_weight, quantize

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
E4M3_FNUZ, E5M2_FNUZ = torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
EIGHT_BITS = [
    ("fp8", E4M3),
    ("fp8", E4M3_FNUZ),
    ("bf8", E5M2),
    ("bf8", E5M2_FNUZ),
    ("fp8_block", E4M3),
    ("fp8_block", E4M3_FNUZ),
]


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).cpu()


def shuffled(w, stripe=16, vector_bytes=16, interleaved=False):
    """By Composable Kernel's formula for each element's place."""
    *_, rows, columns = w.shape
    vector = vector_bytes // w.itemsize
    n, k = torch.arange(rows)[:, None], torch.arange(columns)
    if interleaved:
        n = 256 * (n // 256) + 64 * (n % 4) + 16 * (n // 64 % 4) + n // 4 % 16
    places = (n // stripe * (columns // vector) + k // vector) * stripe * vector
    places = places + n % stripe * vector + k % vector
    elements = bits(w).view(-1, rows * columns, w.itemsize)
    moved = elements[:, places.flatten().argsort()]
    return moved.view(w.dtype).view(w.shape).to(w.device)


@pytest.mark.parametrize("shape", [(1, 1), (33, 70), (3, 17, 9)])
@pytest.mark.parametrize(("format", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_16_bits_come_back(randn, shape, format, dtype):
    w = randn(*shape, dtype=torch.float32)
    packed = pack_weight(w, format)
    assert (packed.format, packed.dtype, packed.shape) == (format, dtype, shape)
    assert (packed.layout, packed.layout_version, packed.device) == ("stripes16", 1, w.device)
    torch.testing.assert_close(packed.dequantize(), w.to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize(("format", "dtype"), EIGHT_BITS)
def test_8_bits_round_as_pytorch_does(randn, format, dtype):
    w = randn(2, 130, 300) * randn(2, 130, 1)
    expected = Scaled.of(w.cpu(), dtype, 128 if format == "fp8_block" else None)
    packed = pack_weight(w, format, dtype=dtype)
    assert torch.equal(packed.scales.flatten().cpu(), expected.scales.flatten())
    assert torch.equal(packed.dequantize().cpu(), expected.exact().float())
    assert packed.nbytes == 2 * 144 * 304 + expected.scales.nbytes


@pytest.mark.parametrize(("format", "dtype"), EIGHT_BITS)
def test_activations_round_as_pytorch_does(randn, format, dtype):
    x = randn(2, 3, 310)[..., 5:305]
    expected = Scaled.of(x.cpu(), dtype, 1 if format == "fp8_block" else None)
    values, scales = quantize(x, format, dtype=dtype)
    assert values.dtype == dtype
    assert torch.equal(scales.cpu(), expected.scales)
    assert torch.equal(bits(values), bits(expected.values))
    assert quantize(x[:, :0], format)[1].shape == (2, 0, scales.shape[-1])


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_fp8_is_the_devices_own_kind(randn, monkeypatch, target):
    monkeypatch.setenv("KILN_TARGET", target)
    fp8, bf8 = (E4M3_FNUZ, E5M2_FNUZ) if current_target() == "gfx942" else (E4M3, E5M2)
    w = randn(4, 8)
    for format, dtype in (("fp8", fp8), ("fp8_block", fp8), ("bf8", bf8)):
        assert pack_weight(w, format).dtype == pack_weight(w.cpu(), format).dtype == dtype
        assert quantize(w, format)[0].dtype == dtype


@pytest.mark.parametrize("format", ["bf16", "fp8", "fp8_block"])
def test_views_parameters_and_the_host_give_the_same_bits(randn, device, format):
    view = randn(300, 3, 50)[::2, :, 3:40].permute(1, 2, 0)
    expected = pack_weight(view.contiguous(), format)
    for w in (view, torch.nn.Parameter(view), view.cpu()):
        packed = pack_weight(w, format).to(device)
        assert torch.equal(packed.data, expected.data)
        assert torch.equal(packed.dequantize(), expected.to("cpu").dequantize().to(device))


def test_a_checkpoints_blocks_are_taken_as_they_are(randn):
    values, scales = randn(200, 260).to(E4M3), randn(2, 3).abs()
    packed = pack_weight(values, "fp8_block", scales=scales)
    expected = Scaled(values, scales.float(), 128).exact().float()
    scales.zero_()
    assert packed.dtype == E4M3
    assert torch.equal(packed.dequantize(), expected)


@pytest.mark.parametrize("shape", [(), (1,), (2, 5), (2, 5, 1), (2, 1, 1)])
def test_given_scales_may_be_shared(randn, shape):
    values, scales = randn(2, 5, 7).to(E4M3), randn(*shape, dtype=torch.float32)
    expected = values.float() * (scales[..., None] if len(shape) == 2 else scales)
    assert torch.equal(pack_weight(values, "fp8", scales=scales).dequantize(), expected)


@pytest.mark.parametrize(
    ("layout", "format", "options"),
    [
        ("stripes16", "bf16", {}),
        ("stripes16", "fp8", {}),
        ("stripes32", "bf16", {"stripe": 32}),
        ("stripes32", "fp8", {"stripe": 32}),
        ("stripes16_interleaved", "bf16", {"interleaved": True}),
        ("stripes16_interleaved", "fp8", {"interleaved": True}),
        ("stripes16_narrow", "fp8", {"vector_bytes": 8}),
    ],
)
def test_shuffled_weights_are_imported(randn, layout, format, options):
    w, scales = randn(2, 512, 48), None
    if format == "fp8":
        w, scales = w.to(E4M3), randn(2, 512, 1)
    theirs = shuffled(w, **options)
    packed = PackedWeight.from_shuffled(theirs, format, scales=scales, layout=layout)
    expected = pack_weight(w, format, scales=scales)
    assert torch.equal(packed.data, expected.data)
    assert torch.equal(packed.dequantize(), expected.dequantize())
    assert (packed.data.data_ptr() == theirs.data_ptr()) == (layout == "stripes16")


def test_an_unaligned_shuffled_weight_is_copied(randn):
    w = randn(16, 8)
    theirs = torch.cat([randn(1), shuffled(w).flatten()])[1:].view(16, 8)
    assert torch.equal(PackedWeight.from_shuffled(theirs, "bf16").dequantize(), w)


def test_copies_own_their_memory(randn):
    packed = pack_weight(randn(5, 9), "fp8")
    expected = packed.dequantize()
    copies = copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))
    packed.data.zero_()
    assert all(torch.equal(each.dequantize(), expected) for each in copies)


def imported(w, format="bf16", **options):
    return PackedWeight.from_shuffled(w, format, **options)


def changed(w, **fields):
    return dataclasses.replace(pack_weight(w, "fp8"), **fields)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: pack_weight(w, "int4"), ValueError, "format: must be one of bf16, "),
        (lambda w: pack_weight(w, torch.bfloat16), ValueError, "format: "),
        (lambda w: pack_weight(w.tolist(), "bf16"), TypeError, "w: "),
        (lambda w: pack_weight(w.double(), "bf16"), TypeError, "w: "),
        (lambda w: pack_weight(w[0], "bf16"), ValueError, "w: "),
        (lambda w: pack_weight(w[:0], "bf16"), ValueError, "w: "),
        (lambda w: pack_weight(w.to("meta"), "bf16"), ValueError, "w: is on meta"),
        (lambda w: pack_weight(w[0, 0].expand(2**29, 2**29), "bf16"), NotImplementedError, "w: "),
        (lambda w: pack_weight(w, "bf16", dtype=E4M3), TypeError, "dtype: "),
        (lambda w: pack_weight(w, "fp8", scales=w[:, 0]), ValueError, "scales: "),
        (lambda w: pack_weight(w.to(E4M3), "fp8"), ValueError, "scales: "),
        (lambda w: pack_weight(w.to(E4M3), "fp8", scales=w[0]), ValueError, "scales: "),
        (lambda w: pack_weight(w.to(E4M3), "fp8_block", scales=w[:, 0]), ValueError, "scales: "),
        (lambda w: pack_weight(w.to(E4M3), "bf8", scales=w[:, 0]), TypeError, "w: "),
        (lambda w: pack_weight(w.to(E4M3), "fp8", dtype=E4M3_FNUZ), TypeError, "dtype: "),
        (lambda w: pack_weight(w, "fp8").dequantize(E4M3), TypeError, "dtype: "),
        (lambda w: pack_weight(w, "fp8").to(torch.float16), TypeError, "device: "),
        (lambda w: imported(w, "fp16"), TypeError, "w: "),
        (lambda w: imported(w, scales=w[:, 0]), ValueError, "scales: "),
        (lambda w: imported(w[:8]), ValueError, "w: .* multiple of 16"),
        (lambda w: imported(w[:, :8]), ValueError, "w: must be contiguous"),
        (lambda w: imported(w, layout="aiter"), ValueError, "layout: "),
        (lambda w: imported(w, layout="stripes16_narrow"), ValueError, "layout: "),
        (lambda w: changed(w, shape=torch.Size([32, 24])), ValueError, "data: "),
        (lambda w: changed(w, scales=None), TypeError, "scales: "),
        (lambda w: changed(w, layout_version=2), ValueError, "layout: "),
        (lambda w: quantize(w, "bf16"), ValueError, "format: must be one of fp8, "),
        (lambda w: quantize(w.to(E4M3), "fp8"), TypeError, "x: "),
        (lambda w: quantize(w, "fp8", dtype=E5M2), TypeError, "dtype: "),
        (lambda w: quantize(w.requires_grad_(), "fp8"), NotImplementedError, "x: requires grad"),
    ],
)
def test_bad_input_is_named(randn, call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(randn(16, 24))
