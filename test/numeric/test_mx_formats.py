"""The library's MX formats against ml_dtypes and gfloat. KILN_LIBRARY chooses the library."""

import gfloat
import ml_dtypes
import numpy as np
import pytest
import torch
from gfloat import formats

from bench.mx_reference import Mx
from kiln_kernels import PackedWeight, library_info, pack_weight, quantize

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")

FORMATS = {
    "mxfp8": (ml_dtypes.float8_e4m3fn, formats.format_info_mxfp8_e4m3),
    "mxfp6": (ml_dtypes.float6_e2m3fn, formats.format_info_mxfp6_e2m3),
    "mxfp4": (ml_dtypes.float4_e2m1fn, formats.format_info_mxfp4_e2m1),
}
E8M0 = formats.format_info_ocp_e8m0


def on_device(array):
    return torch.from_numpy(array).to(library_info().device_type)


def stream_of(codes, bits):
    """Each row's codes as a little-endian stream of bits."""
    each = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(each.reshape(len(codes), -1), axis=-1, bitorder="little")


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("layout", ["stripes16", "stripes16_paired"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_code_decodes_with_every_scale_as_in_ml_dtypes(format, layout):
    element, info = FORMATS[format]
    rows, columns = np.ogrid[:256, :256]
    codes = ((rows + columns) % 2**info.element_bits).astype(np.uint8)
    scales = np.broadcast_to(rows, (256, 8)).astype(np.uint8)
    factors = scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).repeat(32, axis=1)
    expected = codes.view(element).astype(np.float64) * factors

    parts = on_device(stream_of(codes, info.element_bits)), on_device(scales.copy())
    packed = PackedWeight.from_mx(*parts, format, layout=layout)
    for each in (packed, packed.to("cpu")):
        assert_same_floats(each.dequantize().cpu().numpy(), expected.astype(np.float32))
    assert_same_floats(Mx(*parts, format).exact().cpu().numpy(), expected)


def hard_blocks(info):
    """Every exponent, each rounding boundary with its neighbours, and blocks of zeros."""
    random = np.random.default_rng(0)
    spread = random.standard_normal((278, 32)) * 2.0 ** random.integers(-9, 1, (278, 32))
    spread *= 2.0 ** np.arange(-152, 126)[:, None]
    sizes = gfloat.decode_ndarray(info.etype, np.arange(2 ** (info.element_bits - 1)))
    sizes = np.append(sizes[np.isfinite(sizes)], 2.0 ** (info.etype.emax + 1))
    ties = np.float32([*sizes, *(sizes[1:] + sizes[:-1]) / 2])
    ties = np.concatenate([np.nextafter(ties, np.float32(end)) for end in (0, np.inf)] + [ties])
    beside_the_largest = np.resize([*ties, *-ties], (len(ties) // 15 + 1, 32))
    beside_the_largest[:, 0] = info.etype.max
    alone = np.zeros((len(ties), 32))
    alone[np.arange(len(ties)), np.arange(len(ties)) % 32] = -ties
    ends = np.float32([0, -0.0, 2.0**-149, np.finfo(np.float32).max])[:, None].repeat(32, axis=1)
    return np.concatenate([spread, beside_the_largest, alone, ends]).astype(np.float32)


def gfloats_scale(info, block, scale_rule):
    if scale_rule == "ocp":
        return gfloat.compute_scale_amax(info.etype.emax, block)
    least = max(np.abs(block).max() / info.etype.max, E8M0.min)
    return gfloat.round_float(E8M0, least, gfloat.RoundMode.TowardPositive)


@pytest.mark.parametrize("scale_rule", ["ocp", "round_up"])
@pytest.mark.parametrize("format", FORMATS)
def test_blocks_round_as_in_gfloat(format, scale_rule):
    info = FORMATS[format][1]
    blocks = hard_blocks(info)
    expected = []
    for block in blocks.astype(np.float64):
        scale = float(gfloats_scale(info, block, scale_rule))
        expected.append(list(gfloat.encode_block(info, scale, (block / scale).tolist())))
    expected = np.array(expected)

    x, reference = on_device(blocks), Mx.of(torch.from_numpy(blocks), format, scale_rule)
    for values, scales in (
        quantize(x, format, scale_rule=scale_rule),
        pack_weight(x, format, scale_rule=scale_rule).to_mx(),
        pack_weight(x.cpu(), format, scale_rule=scale_rule).to_mx(),
        (reference.values, reference.scales),
    ):
        np.testing.assert_array_equal(scales.cpu(), expected[:, :1])
        stream = stream_of(expected[:, 1:], info.element_bits)
        np.testing.assert_array_equal(values.view(torch.uint8).cpu(), stream)


@pytest.mark.parametrize("scale_rule", ["ocp", "round_up"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_block_that_is_not_finite_gets_gfloats_nan(format, scale_rule):
    info = FORMATS[format][1]
    blocks = np.ones((3, 64), dtype=np.float32)
    blocks[:, 37] = np.nan, np.inf, -np.inf
    nan = gfloat.encode_float(E8M0, gfloat.compute_scale_amax(info.etype.emax, blocks[0]))
    expected = [[1] * 32 + list(gfloat.decode_block(info, [nan] + [0] * 32))] * 3
    assert np.isnan(expected).sum() == 3 * 32
    for packed in (
        PackedWeight.from_mx(*quantize(on_device(blocks), format, scale_rule=scale_rule), format),
        pack_weight(on_device(blocks), format, scale_rule=scale_rule),
    ):
        assert packed.to_mx()[1][:, 1].tolist() == [nan] * 3
        np.testing.assert_array_equal(packed.dequantize().cpu(), expected)
