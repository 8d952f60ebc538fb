"""Every conversion and rounding mode against ml_dtypes.

No format keeps more than a float's top 19 bits. So its rounding depends only on the top 20, and on
whether any bit below them is set: FLOATS holds every such case.
"""

import ctypes
import os
import subprocess
from enum import IntEnum
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")

HERE = Path(__file__).parent
FLOAT8 = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, **FLOAT8}
WORDS = (np.arange(1 << 20, dtype=np.uint32)[:, None] << 12 | np.uint32([0, 1, 0xFFF])).ravel()
FLOATS = WORDS.view(np.float32)
NANS = np.isnan(FLOATS)


class Operation(IntEnum):
    WIDEN = 0
    NARROW = 1
    NARROW_DOWN = 2  # Stochastically, with the least random number.
    NARROW_UP = 3
    OUTPUT = 4


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def compiled(bf16_mode=None, fp8_mode=None):
        path = tmp_path_factory.mktemp("conversions") / "conversions.so"
        modes = {"BFLOAT16": bf16_mode, "FP8": fp8_mode}
        flags = [f"-DCK_TILE_FLOAT_TO_{k}_DEFAULT={v}" for k, v in modes.items() if v is not None]
        flags += ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{HERE.parents[1] / 'include'}"]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, HERE / "conversions.cpp", "-o", path], check=True)
        return ctypes.CDLL(str(path))

    return compiled


def as_type(name, codes):
    return codes.astype(np.uint8 if name in FLOAT8 else np.uint16).view(TYPES[name])


def convert(library, name, operation, inputs):
    words = inputs.view(np.uint32).copy()
    library.convert_in_place(name.encode(), operation, words.ctypes, ctypes.c_size_t(words.size))
    return words.view(np.float32) if operation is Operation.WIDEN else as_type(name, words)


def saturated(name):
    largest = float(ml_dtypes.finfo(TYPES[name]).max) if name in FLOAT8 else np.inf
    return np.clip(FLOATS, -largest, largest)


def assert_same(actual, expected):
    """Bit for bit, but any NaN is as good as another."""
    bits = f"u{actual.itemsize}"
    same = (actual.view(bits) == expected.view(bits)) | (np.isnan(actual) & np.isnan(expected))
    assert same.all(), f"the first difference is at {same.argmin()}"


@pytest.mark.parametrize("name", TYPES)
def test_every_code_widens_exactly(build, name):
    codes = np.arange(256 if name in FLOAT8 else 65536, dtype=np.uint32)
    expected = as_type(name, codes).astype(np.float32)
    assert_same(convert(build(), name, Operation.WIDEN, codes), expected)


@pytest.mark.parametrize("name", TYPES)
def test_every_float_rounds_to_nearest_even_by_default(build, name):
    expected = saturated(name).astype(TYPES[name])
    assert_same(convert(build(), name, Operation.NARROW, FLOATS), expected)
    assert_same(convert(build(), name, Operation.OUTPUT, FLOATS), expected)


@pytest.mark.parametrize(("name", "code"), [("e4m3", 0x80), ("e4m3fnuz", 0), ("e5m2fnuz", 0)])
def test_a_tiny_negative_number_is_no_nan(build, name, code):
    assert convert(build(), name, Operation.NARROW, np.float32([-1e-6])).view(np.uint8) == code


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_each_mode_rounds_a_bf16_output_and_nothing_else(build, mode):
    library = build(mode, mode % 2)
    nearest, cut = FLOATS.astype(ml_dtypes.bfloat16), as_type("bf16", WORDS >> 16)
    expected = {1: np.where(NANS, nearest, cut), 2: cut, 3: nearest}[mode]
    assert_same(convert(library, "bf16", Operation.OUTPUT, FLOATS), expected)
    assert_same(convert(library, "bf16", Operation.NARROW, FLOATS), nearest)
    assert_same(convert(library, "fp16", Operation.OUTPUT, FLOATS), FLOATS.astype(np.float16))


@pytest.mark.parametrize("name", FLOAT8)
def test_stochastic_rounding_gives_one_of_the_two_neighbours(build, name):
    down, up, drawn = (
        convert(build(1, 1), name, operation, FLOATS)
        for operation in (Operation.NARROW_DOWN, Operation.NARROW_UP, Operation.OUTPUT)
    )
    values = as_type(name, np.arange(128)).astype(np.float32)
    values = values[np.isfinite(values)]
    magnitudes = np.abs(np.nan_to_num(saturated(name)))

    def signed(magnitude):
        return np.where(NANS, np.nan, np.copysign(magnitude, FLOATS)).astype(TYPES[name])

    assert_same(down, signed(values[np.searchsorted(values, magnitudes, side="right") - 1]))
    # Among the subnormals, chances come in steps of this.
    step = np.float32(ml_dtypes.finfo(TYPES[name]).smallest_normal) * np.float32(2**-23)
    assert_same(up, signed(values[np.searchsorted(values, np.floor(magnitudes / step) * step)]))
    assert ((drawn == down) | (drawn == up) | NANS).all()


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("share", [0.03, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("code", [0, 2, 0x43, 0xC7])
def test_stochastic_rounding_keeps_the_mean(build, name, share, code):
    low, high = as_type(name, np.array([code, code + 1])).astype(np.float64)
    inputs = np.full(1 << 16, low + share * (high - low), dtype=np.float32)
    mean = convert(build(1, 1), name, Operation.OUTPUT, inputs).astype(np.float64).mean()
    assert (mean - low) / (high - low) == pytest.approx(share, abs=0.01)  # Five deviations.


def test_a_float_is_the_sum_of_three_bf16(build):
    words = np.random.default_rng(0).integers(1 << 32, size=1 << 20, dtype=np.uint32)
    values = np.concatenate([FLOATS, words.view(np.float32)])
    values = values[np.isfinite(values) & (np.abs(values) > 2.0**-100)]
    planes = np.empty((values.size, 3), dtype=np.float32)
    build().split_all(values.ctypes, planes.ctypes, ctypes.c_size_t(values.size))
    assert (planes.astype(ml_dtypes.bfloat16).astype(np.float32) == planes).all()
    assert (planes.sum(axis=1, dtype=np.float64) == values).all()
