"""The benchmark. On the emulator, a stand-in for the GPU lets the whole command run."""

import contextlib
import json

import pytest
import torch

import kiln_kernels
from bench import (
    attention_backward,
    attention_forward,
    chart,
    cli,
    gemm_dense,
    gemm_experts,
    race,
    report,
    sweep,
)
from bench.attention_shapes import GRIDS, Shape
from bench.results import Comparison, Entry, Report, Row


class HostAsGpu:
    device = "cpu"
    session = contextlib.nullcontext

    def describe(self):
        return {"card": "none"}

    def release_memory(self):
        pass

    def peak_bytes(self, work):
        return work(), 0

    def capture(self, work):
        out = work()

        def replay():
            for old, new in zip(race.tensors_of(out), race.tensors_of(work()), strict=True):
                old.copy_(new)

        return replay, out

    def microseconds(self, replay):
        return 1.0


def scaled_mm_on_host(a, b, a_scales, b_scales, out_dtype):
    """PyTorch's own takes scales for rows on only some CPUs."""
    return (a.float() @ b.float() * a_scales * b_scales).to(out_dtype)


@pytest.fixture
def run(monkeypatch, tmp_path, device):
    """Runs the command on one small shape. Gives its exit code and the shape's entries."""
    monkeypatch.setattr(race, "ROTATED_BYTES", 1)
    if device == "cpu":
        monkeypatch.setattr(cli, "open_gpu", HostAsGpu)
        monkeypatch.setattr(torch, "_scaled_mm", scaled_mm_on_host)

    def run_shape(shape, *flags):
        code = cli.main(["--out", str(tmp_path), "--rounds", "2", "--shape", shape, *flags])
        rows = json.loads(next(tmp_path.glob("*.json")).read_text())["rows"]
        assert [row["shape"] for row in rows] == [shape]
        return code, rows[0]["entries"]

    return run_shape


def test_main_grid():
    names = [str(shape) for shape in GRIDS["main"]]
    assert len(set(names)) == 19
    assert names[0] == "b16 s1024 h32/32 d64 full"
    assert names[-2:] == ["b1 s16384 h8/8 d256 causal", "b1 s8192 h32/8 d128 causal"]
    assert all(Shape.parse(str(shape)) == shape for grid in GRIDS.values() for shape in grid)


def test_fp8_grid_is_the_long_shapes_of_the_main_one():
    assert len(GRIDS["fp8"]) == 9
    assert all(shape.is_quantized and shape.plain in GRIDS["main"] for shape in GRIDS["fp8"])


@pytest.mark.parametrize(
    ("name", "flops"),
    [
        ("b2 s100 h3 d64", 4 * 2 * 3 * 100**2 * 64),
        ("b2,s100,h4/1,d64,causal", 2 * 2 * 4 * 100**2 * 64),
        ("b1 s10/100 h1 d192/128 causal", 2 * 950 * 320),
        ("b1 s100/10 h1 d64 causal fp16", 2 * 50 * 128),
        ("b1 s5 h1 d8 causal window:2", 32 * (1 + 2 + 3 + 3 + 3)),
        ("b1 s5 h1 d8 causal sink-tokens:1 window:1", 32 * (1 + 2 + 3 + 3 + 3)),
        ("b1 s2/5 h1 d8 full window:1", 32 * (3 + 2)),
        ("b2 s100 h1 d8 group", 32 * (118**2 + 61**2)),
    ],
)
def test_flops(name, flops):
    assert Shape.parse(name).forward_flops == flops


def test_means_use_medians_of_the_shapes_that_both_ran():
    def row(shape, ours, theirs):
        return Row(shape, 1e9, 0, {"kiln": Entry(ours), "cudnn": Entry(theirs)})

    rows = [row("a", [1, 1, 50], [8]), row("b", [4], [2]), row("c", [1], [])]
    found = Report("Title", {}, ["kiln", "cudnn"], [("kiln", "cudnn"), ("kiln", "fa2")], rows)
    expected = Comparison("kiln", "cudnn", 2, pytest.approx(2), 0.5, "b", cliffs={"b": 0.5})
    assert found.comparisons() == [expected]
    assert report.results(found).endswith("|\n\n- Under 0.85: b, kiln / cudnn 0.50")
    lines = [line.replace("|", " ").split() for line in report.to_markdown(found).splitlines()]
    assert ["a", "1000", "125", "8.00"] in lines
    assert ["c", "1000", "-", "-"] in lines


def _drawn(operation, grid, seed=0, count=300):
    operation = cli.OPERATIONS[operation]
    return list(map(operation.parse, sweep.names(grid, operation.sweeps[grid], seed, count)))


@pytest.mark.parametrize(
    ("operation", "grid"),
    [(name, grid) for name, operation in cli.OPERATIONS.items() for grid in operation.sweeps],
)
def test_a_seed_fixes_a_sweep(operation, grid):
    cases = _drawn(operation, grid)
    assert len(set(cases)) > 150
    assert _drawn(operation, grid, count=9) == cases[:9] != _drawn(operation, grid, 1, 9)


@pytest.mark.parametrize("operation", ["forward", "backward", "decode"])
def test_attention_sweeps_span_the_lengths(operation):
    shapes = [case.shape for case in _drawn(operation, "random")]
    lengths = sorted(shape.seqlen_k for shape in shapes)
    assert 100 <= lengths[0] < 120
    assert 1000 < lengths[len(lengths) // 2] < 2000
    assert 17_000 < lengths[-1] <= 20_000
    assert {shape.head_dim_qk for shape in shapes} >= {64, 96, 128, 256}
    assert {shape.batch for shape in shapes} >= {1, 2, 3}


def test_a_sweep_is_raced_under_its_seed(monkeypatch, tmp_path):
    monkeypatch.setattr(cli, "open_gpu", HostAsGpu)
    monkeypatch.setattr(chart, "draw", lambda *_: None)
    monkeypatch.setattr(cli, "race", lambda case, *_: Row(case.name, case.flops, 0, {}))
    assert (
        cli.main(["--out", str(tmp_path), "--grid", "random", "--seed", "7", "--count", "3"]) == 0
    )
    rows = json.loads((tmp_path / "attention_forward.json").read_text())["rows"]
    assert [(row["grid"], row["shape"]) for row in rows] == [
        ("random, seed 7", case.name) for case in _drawn("forward", "random", 7, 3)
    ]


def test_whole_run_survives_a_refusal(run, tmp_path, hopper):
    code, entries = run("b2 s70/90 h4/2 d64 causal")
    assert code == 0
    assert entries["cudnn"]["problem"].startswith("refused")
    for name in ("kiln", "kiln-fmha_fwd", "kiln-v2", "kiln-general", "fa2"):
        assert len(entries[name]["microseconds"]) == 2, entries[name]
    assert (entries["kiln"]["instance"] != entries["kiln-v2"]["instance"]) == (hopper == "v3")
    assert entries["kiln"]["instance"] in (tmp_path / "attention_forward.md").read_text()
    assert (tmp_path / "attention_forward.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "features",
    [
        "group window:20 sink-tokens:3 sinks dropout",
        "softcap:3 alibi bias",
        "head-bias",
        "pages:16",
    ],
)
def test_features_are_raced_against_plain_attention(run, tmp_path, features):
    shape = f"b2 s70/90 h4/2 d64 causal {features}"
    code, entries = run(shape)
    assert code == 0
    assert list(entries) == ["kiln", "kiln-v2", "kiln-general", "kiln-plain"]
    assert entries["kiln"]["flops"] == Shape.parse(shape).forward_flops
    assert entries["kiln-plain"]["flops"] == Shape.parse("b2 s70/90 h4/2 d64 causal").forward_flops
    first = json.loads((tmp_path / "attention_forward.json").read_text())["comparisons"][0]
    assert first["peer"] == "kiln-plain"
    assert first["mean"] == pytest.approx(
        entries["kiln"]["tflops"] / entries["kiln-plain"]["tflops"]
    )


def test_fp8_is_raced_against_bf16(run):
    code, entries = run("b1 s70 h2/2 d64 causal e4m3", "--contenders", "kiln", "kiln-plain", "fa2")
    assert code == 0
    assert "bf16" in entries["kiln-plain"]["instance"] != entries["kiln"]["instance"]
    assert all(entry["median"] for entry in entries.values())


def test_fmha_fwd_races_groups_too(run):
    code, entries = run("b3 s70/90 h4/2 d64 causal group", "--contenders", "kiln-fmha_fwd")
    assert code == 0
    assert entries["kiln-fmha_fwd"]["median"] > 0


@pytest.mark.parametrize(
    ("feature", "argument"),
    [
        ("softcap:3", "softcap"),
        ("alibi", "alibi_slopes"),
        ("sinks", "sinks"),
        ("bias", "bias"),
        ("group dropout", "dropout_p"),
        ("window:9 sink-tokens:4", "sink_tokens"),
    ],
)
def test_a_kernel_without_the_feature_is_not_timed(run, monkeypatch, feature, argument):
    def careless(**arguments):
        del arguments[argument]
        return attention_forward.CONTENDERS["kiln-v2"](**arguments)

    monkeypatch.setitem(attention_forward.CONTENDERS, "kiln", careless)
    monkeypatch.setattr(chart, "draw", lambda *_: None)
    code, entries = run(f"b2 s40 h2/2 d64 full {feature}", "--contenders", "kiln")
    assert code == 1
    assert entries["kiln"]["wrong"]


def test_wrong_output_is_not_timed(run, monkeypatch):
    monkeypatch.setitem(attention_forward.CONTENDERS, "kiln", lambda q, *_, **__: torch.sin(q))
    code, entries = run("b1 s20 h2/2 d64 full", "--contenders", "kiln", "fa2")
    assert code == 1
    assert entries["kiln"]["wrong"]
    assert entries["kiln"]["median"] is None
    assert entries["fa2"]["median"] > 0


@pytest.mark.parametrize("features", ["", " group window:20 alibi"])
def test_backward_is_raced(run, monkeypatch, features):
    monkeypatch.setattr(chart, "draw", lambda *_: None)
    shape = f"b2 s40 h4/2 d64 causal fp16{features}"
    contenders = ["kiln", "kiln-deterministic", "fa2"]
    code, entries = run(shape, "--operation", "backward", "--contenders", *contenders)
    assert code == 0
    assert list(entries) == contenders[: 2 if features else 3]
    assert all(entry["median"] for entry in entries.values())
    assert entries["kiln"]["flops"] == 2.5 * Shape.parse(shape).forward_flops
    assert entries["kiln"]["instance"].startswith("fmha_bwd")


@pytest.mark.parametrize("name", "qkv")
def test_a_wrong_gradient_is_not_timed(run, monkeypatch, name):
    def doubled(**arguments):
        arguments[name] = 2 * arguments[name] - arguments[name].detach()
        return attention_backward.CONTENDERS["fa2"](**arguments)

    monkeypatch.setitem(attention_backward.CONTENDERS, "kiln", doubled)
    monkeypatch.setattr(chart, "draw", lambda *_: None)
    code, entries = run("b2 s20 h2/2 d64 full", "--operation", "backward", "--contenders", "kiln")
    assert code == 1
    assert entries["kiln"]["wrong"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shape", "b0 s1 h1 d1"], "--shape: "),
        (["--shape", "b1 s1 h4/3 d1"], "do not divide"),
        (["--shape", "b1 s1 h1 d1 window"], "not a feature"),
        (["--shape", "b1 s1 h1 d1 sink-tokens:1"], "need a window"),
        (["--grid", "features", "--contenders", "cudnn"], "--contenders: "),
        (["--grid", "mian"], "--grid: 'mian' is not one of main, "),
        (["--contenders", "kiln", "fa9"], "--contenders: 'fa9' is not one of kiln, "),
        (["--only", "d65"], "--only: "),
        (["--seed", "1"], "--seed: needs a random --grid"),
        (["--grid", "random", "--count", "0"], "--count: "),
        (["--rounds", "0"], "--rounds: "),
        ([], "pass --overwrite"),
    ],
)
def test_bad_flags_leave_earlier_results(tmp_path, capsys, flags, message):
    earlier = tmp_path / "attention_forward.json"
    earlier.write_text("earlier")
    with pytest.raises(SystemExit):
        cli.main(["--out", str(tmp_path), *flags])
    assert message in capsys.readouterr().err
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(
    ("shape", "timed"),
    [
        ("b3 s1/200 h4/2 d64 full fp16", {"kiln", "kiln-paged"}),
        ("b3 s2/5 h4/2 d64 causal fp16 pages:16 one-long", {"kiln", "kiln-even"}),
    ],
)
def test_decoding_is_checked_and_timed(monkeypatch, tmp_path, device, shape, timed):
    monkeypatch.setattr(race, "ROTATED_BYTES", 1)
    if device == "cpu":
        monkeypatch.setattr(cli, "open_gpu", HostAsGpu)
    flags = ["--operation", "decode", "--shape", shape, "--rounds", "1", "--out", str(tmp_path)]
    assert cli.main([*flags, "--contenders", "kiln", "kiln-paged", "kiln-even"]) == 0
    (row,) = json.loads((tmp_path / "attention_decode.json").read_text())["rows"]
    assert {name for name, entry in row["entries"].items() if entry["median"]} == timed
    assert "Shape (µs)" in (tmp_path / "attention_decode.md").read_text()


def test_gemm_grids_keep_few_and_many_rows_apart():
    grids = gemm_dense.OPERATION.grids
    assert [len(grids[name]) for name in ("small", "large", "fp8-small", "fp8-large")] == [9, 6] * 2
    assert all(case.m <= 64 for case in [*grids["small"], *grids["fp8-small"]])
    assert all(case.m > 64 for case in [*grids["large"], *grids["fp8-large"]])
    assert {case.m for case in grids["mxfp4-few"]} == {1, 16}
    assert {case.tokens for case in gemm_experts.OPERATION.grids["mxfp4-few"]} == {16, 256}
    for operation in (gemm_dense.OPERATION, gemm_experts.OPERATION):
        cases = [case for grid in operation.grids.values() for case in grid]
        assert [operation.parse(case.name) for case in cases] == cases


@pytest.mark.parametrize(
    ("operation", "shape", "peer"),
    [
        ("gemm", "m5 n48 k144", "cublas"),
        ("gemm", "m5 n48 k144 fp8_block", "scaled_mm"),
        ("gemm", "m5 n48 k144 fp8 weight-only", "cublas"),
        ("gemm", "m5 n48 k160 mxfp4 weight-only", "cublas"),
        ("gemm", "m5 n48 k160 mxfp6", "cublas"),
        ("experts", "e4 top2 t3 n32 k48", "grouped_mm"),
        ("experts", "e4 top2 t3 n32 k64 mxfp4 weight-only", "grouped_mm"),
        ("experts", "e4 top2 t3 n64 k64 mxfp8 layer", "kiln-gemms"),
        ("experts", "e4 top2 t3 n32 k48 layer", "kiln-gemms"),
        ("experts", "e4 top2 t3 n32 k48 fp8 layer", "kiln-gemms"),
    ],
)
def test_gemm_is_checked_and_timed(run, operation, shape, peer):
    code, entries = run(shape, "--operation", operation)
    assert code == 0
    assert list(entries) == ["kiln", peer]
    assert all(entry["median"] for entry in entries.values()), entries
    assert entries["kiln"]["instance"].startswith("flatmm")


@pytest.mark.parametrize(
    ("operation", "shape", "function"),
    [
        ("gemm", "m5 n48 k144 fp8", "flatmm"),
        ("gemm", "m5 n48 k160 mxfp4 weight-only", "flatmm"),
        ("experts", "e4 top2 t3 n32 k48", "grouped_flatmm"),
        ("experts", "e4 top2 t3 n32 k48 layer", "fused_moe"),
    ],
)
def test_a_product_with_one_wrong_element_is_not_timed(
    run, monkeypatch, operation, shape, function
):
    right = getattr(kiln_kernels, function)

    def wrong(*arguments, **keywords):
        out = right(*arguments, **keywords)
        out[-1, -1] += 0.1
        return out

    monkeypatch.setattr(kiln_kernels, function, wrong)
    monkeypatch.setattr(chart, "draw", lambda *_: None)
    code, entries = run(shape, "--operation", operation, "--contenders", "kiln")
    assert code == 1
    assert entries["kiln"]["wrong"]
