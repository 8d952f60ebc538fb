"""Dense and grouped products."""

import os
import re
import subprocess
import sys

import pytest
import torch

from bench.gemm_reference import FP8_SUMS, Scaled, product
from kiln_kernels import (
    flatmm,
    force_pipeline,
    grouped_flatmm,
    pack_weight,
    quantize,
    record_choices,
)

E4M3, E4M3_FNUZ = torch.float8_e4m3fn, torch.float8_e4m3fnuz


def is_right(out, x, w, x_scale=None, bias=None):
    exact = Scaled(torch.atleast_2d(x), x_scale).exact().flatten(0, -2)
    return product(exact, w.double(), bias, FP8_SUMS * (x.itemsize == 1)).judge(out).ok


def test_the_reference_fails_a_sum_that_lacks_one_term(randn):
    x, w = randn(8, 4096), randn(64, 4096)
    assert is_right((x.float() @ w.float().T).bfloat16(), x, w)
    assert not is_right((x[:, 1:].float() @ w[:, 1:].float().T).bfloat16(), x, w)


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize("weight_only", [False, True])
@pytest.mark.parametrize("format", ["fp8", "bf8", "fp8_block"])
def test_8_bit_formats(randn, monkeypatch, target, format, weight_only):
    monkeypatch.setenv("KILN_TARGET", target)
    x, bias = randn(2, 5, 272) * randn(2, 5, 1), randn(136, dtype=torch.float32)
    packed = pack_weight(randn(136, 272) * randn(136, 1), format)
    x, x_scale = (x, None) if weight_only else quantize(x, format)
    out = flatmm(x, packed, x_scale, bias)
    assert (out.shape, out.dtype) == ((2, 5, 136), torch.bfloat16)
    assert is_right(out, x, packed.dequantize(), x_scale, bias)


@pytest.mark.parametrize("outer", [(), (1,), (70,), (2, 3, 4), (0,), (2, 0)])
@pytest.mark.parametrize(("format", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_any_leading_axes_and_sizes(randn, outer, format, dtype):
    x, w, bias = (randn(*shape, dtype=dtype) for shape in ((*outer, 77), (35, 77), (35,)))
    out = flatmm(x, pack_weight(w, format), bias=bias)
    assert (out.shape, out.dtype) == ((*outer, 35), dtype)
    assert is_right(out, x, w, bias=bias)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, 64:],
        lambda x: x[:, :, 3:67],
        lambda x: x[:, :, ::2],
        lambda x: x[:, 1:, :64],
        lambda x: x[:, :, :64].transpose(0, 1),
        lambda x: x[0, :1, :64].expand(5, 64),
    ],
)
def test_views(randn, view):
    x, w, bias = view(randn(3, 4, 128)), randn(24, 64), randn(24, 2)[:, 1]
    assert is_right(flatmm(x, pack_weight(w, "bf16"), bias=bias), x, w, bias=bias)


@pytest.mark.parametrize("shape", [(), (1, 1), (2, 3), (2, 3, 1), (2, 3, 2)])
def test_scales_of_each_shape(randn, shape):
    x, packed = randn(2, 3, 256).to(E4M3), pack_weight(randn(16, 256), "fp8", dtype=E4M3)
    x_scale = randn(*shape[::-1], dtype=torch.float32).permute([*range(len(shape))][::-1])
    each = x_scale if len(shape) == 3 else x_scale.expand(2, 3)[..., None]
    assert is_right(flatmm(x, packed, x_scale), x, packed.dequantize(), each)


@pytest.mark.parametrize("pipeline", ["auto", "v2", "general"])
def test_the_choice_is_steered_and_recorded(randn, hopper, pipeline):
    x, w = randn(9, 256), randn(128, 256)
    with force_pipeline(pipeline), record_choices() as choices:
        assert is_right(flatmm(x, pack_weight(w, "bf16")), x, w)
    (choice,) = choices
    assert choice.instance.startswith("flatmm")
    assert choice.pipeline == ("v3" if (pipeline, hopper) == ("auto", "v3") else "v2")
    assert pipeline == "v2" or choice.general == (pipeline == "general")


@pytest.mark.parametrize(
    "options",
    [{"split_k": 3}, {"schedule": "persistent"}, {"schedule": "tile_per_block", "split_k": 1}],
)
def test_schedules(randn, options):
    x, w = randn(5, 600), randn(40, 600)
    with record_choices() as choices:
        out = flatmm(x, pack_weight(w, "bf16"), out_dtype=torch.float32, **options)
    assert out.dtype == torch.float32
    assert is_right(out, x, w)
    assert "split_k" not in options or bool(choices[0].workspace_bytes) == (options["split_k"] > 1)


@pytest.fixture(params=["bf16", "fp8_block"])
def multiply_groups(request, randn, device):
    """Gives a function that runs a grouped call, and checks {group: rows} of its result."""

    def run(outer, rows_of, **indices):
        packed, bias = pack_weight(randn(3, 40, 144), request.param), randn(3, 40)
        x, x_scale = randn(*outer, 144), None
        if packed.scales is not None:
            x, x_scale = quantize(x, request.param)
        indices = {name: torch.tensor(each, device=device).int() for name, each in indices.items()}
        out = grouped_flatmm(x, packed, x_scale=x_scale, bias=bias, **indices)
        assert out.shape == (*outer, 40)
        for group, rows in rows_of.items():
            scale = None if x_scale is None else x_scale[rows]
            assert is_right(out[rows], x[rows], packed.dequantize()[group], scale, bias[group])

    return run


def test_group_ends(multiply_groups):
    multiply_groups([80], {0: slice(0, 5), 2: slice(5, 75)}, group_ends=[5, 5, 75])


def test_row_groups(multiply_groups):
    row_groups = [2] * 9 + [-1] * 119 + [0] * 3
    multiply_groups([131], {2: slice(0, 9), 0: slice(128, 131)}, row_groups=row_groups)


def test_row_counts(multiply_groups):
    multiply_groups([3, 20], {0: (0, slice(20)), 2: (2, slice(7))}, row_counts=[20, 0, 7])


def test_groups_share_one_bias(randn, device):
    x, w, bias = randn(6, 32), randn(2, 8, 32), randn(8)
    ends = torch.tensor([2, 0, 6], device=device).int()[::2]
    out = grouped_flatmm(x, pack_weight(w, "bf16"), ends, bias=bias)
    assert is_right(out[:2], x[:2], w[0], bias=bias)
    assert is_right(out[2:], x[2:], w[1], bias=bias)


def test_lists(randn):
    quantized, scale = quantize(randn(2, 48), "fp8")
    xs, scales = [randn(3, 2, 20), quantized, randn(0, 8)], [None, scale, None]
    formats = ("bf16", "fp8", "bf16")
    weights = [pack_weight(randn(9, x.shape[-1]), f) for x, f in zip(xs, formats, strict=True)]
    biases = [randn(9), None, None]
    with record_choices() as choices:
        outs = grouped_flatmm(xs, weights, x_scale=scales, bias=biases)
    assert len(choices) == 2
    for out, *operands in zip(outs, xs, weights, scales, biases, strict=True):
        assert torch.equal(out, flatmm(*operands))
    assert grouped_flatmm([], []) == []


def test_kiln_check_names_a_bad_index(root, device):
    program = (
        "import torch, kiln_kernels as k;"
        f"torch.set_default_device('{device}');"
        "packed, ends = k.pack_weight(torch.ones(2, 8, 32), 'bf16'), torch.tensor([2, 9]).int();"
        "k.grouped_flatmm(torch.ones(6, 32).bfloat16(), packed, ends)"
    )
    environment = os.environ | {"KILN_CHECK": "1", "PYTHONPATH": str(root / "python")}
    command = [sys.executable, "-c", program]
    errors = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert re.search(r"\nValueError: group_ends: .*9", errors)


def test_parameters_pass_where_no_gradient_is_wanted(randn):
    x, w, bias = randn(2, 32).requires_grad_(), randn(8, 32), torch.nn.Parameter(randn(8))
    with torch.no_grad():
        assert is_right(flatmm(x, pack_weight(w, "bf16"), bias=bias), x, w, bias=bias)


def test_compiled_code_may_call_it(randn):
    x, packed = randn(4, 64), pack_weight(randn(32, 64), "fp8")

    def layer(x):
        values, scales = quantize(x + 1, "fp8")
        return flatmm(values, packed, scales * 2) + 1

    assert torch.equal(torch.compile(layer, backend="eager")(x), layer(x))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (lambda x: {"x": [[1.0]]}, TypeError, "x: "),
        (lambda x: {"x": x.float()}, TypeError, "x: "),
        (lambda x: {"x": x.half()}, TypeError, "x: is torch.float16, but packed is torch.bfloat16"),
        (lambda x: {"x": x.to(E4M3)}, TypeError, "x: "),
        (lambda x: {"x": x[0, 0]}, ValueError, "x: "),
        (lambda x: {"x": x[:, 1:]}, ValueError, "x: .* in K"),
        (lambda x: {"x": x.to("meta")}, ValueError, "x: is on meta"),
        (lambda x: {"x": x[0].expand(2**31, 32)}, ValueError, "x: "),
        (lambda x: {"x": x.requires_grad_()}, NotImplementedError, "x: requires grad"),
        (lambda x: {"packed": x}, TypeError, "packed: must come from pack_weight"),
        (lambda x: {"packed": pack_weight(x[None], "bf16")}, ValueError, "packed: "),
        (lambda x: {"packed": pack_weight(x, "bf16").to("meta")}, ValueError, "packed: is on meta"),
        (
            lambda x: {"x": x.to(E4M3), "packed": pack_weight(x, "fp8", dtype=E4M3_FNUZ)},
            TypeError,
            "x: is torch.float8_e4m3fn, but packed is torch.float8_e4m3fnuz",
        ),
        (lambda x: {"x_scale": x[:, 0].float()}, ValueError, "x_scale: is for float8"),
        (lambda x: {"x_scale": 2.0}, TypeError, "x_scale: "),
        (
            lambda x: {
                "x": x.to(E4M3),
                "packed": pack_weight(x, "fp8", dtype=E4M3),
                "x_scale": x[:, :2].float(),
            },
            ValueError,
            "x_scale: must be ",
        ),
        (lambda x: {"bias": x[0]}, ValueError, r"bias: must be \[8\]"),
        (lambda x: {"bias": x[0, :8].double()}, TypeError, "bias: "),
        (lambda x: {"bias": torch.nn.Parameter(x[0, :8])}, NotImplementedError, "bias: "),
        (lambda x: {"out_dtype": E4M3}, TypeError, "out_dtype: "),
        (lambda x: {"split_k": 2**40}, ValueError, "split_k: "),
        (lambda x: {"split_k": 1.5}, TypeError, "split_k: "),
        (lambda x: {"schedule": "fast"}, ValueError, "schedule: "),
    ],
)
def test_bad_input_is_named(randn, changes, error, message):
    arguments = {"x": randn(4, 32), "packed": pack_weight(randn(8, 32), "bf16")}
    with pytest.raises(error, match=f"^{message}"):
        flatmm(**arguments | changes(arguments["x"]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w, i: grouped_flatmm(x, w), ValueError, "group_ends: give exactly one"),
        (lambda x, w, i: grouped_flatmm(x, w, i, row_counts=i), ValueError, "group_ends: "),
        (lambda x, w, i: grouped_flatmm(x, w, i.long()), TypeError, "group_ends: "),
        (lambda x, w, i: grouped_flatmm(x, w, i[:1]), ValueError, "group_ends: "),
        (lambda x, w, i: grouped_flatmm(x[None], w, i), ValueError, "x: "),
        (lambda x, w, i: grouped_flatmm(x, w, row_groups=i), ValueError, "row_groups: "),
        (lambda x, w, i: grouped_flatmm(x[None], w, row_counts=i), ValueError, "x: "),
        (lambda x, w, i: grouped_flatmm(x, w, i, bias=x), ValueError, "bias: "),
        (lambda x, w, i: grouped_flatmm([x], w), ValueError, "packed: must be a list of 1"),
        (lambda x, w, i: grouped_flatmm([x], [w], i), ValueError, "group_ends: "),
        (lambda x, w, i: grouped_flatmm([x], [w]), ValueError, "packed: .*at index 0"),
    ],
)
def test_bad_groups_are_named(randn, device, call, error, message):
    indices = torch.tensor([1, 4], device=device).int()
    with pytest.raises(error, match=f"^{message}"):
        call(randn(4, 32), pack_weight(randn(2, 8, 32), "bf16"), indices)
