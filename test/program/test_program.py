"""Runs bin/kiln of the build that KILN_LIBRARY is from: the emulator's, with receipt `test`."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KILN_LIBRARY", ROOT / "build/emu/lib/libkiln.so")).parents[1]
ONE_KERNEL = "fmha_fwd_d64_fp16_*_general_gfx950"
AROUND_OTHERS = r"fmha_bwd_(?!d\d)|flatmm_helper_(sort|spread|mark|combine)_"


@pytest.fixture
def kiln(tmp_path):
    def run(command, code=0, **variables):
        result = subprocess.run(
            [BUILD / "bin/kiln", *command.split()],
            env=os.environ | {"KILN_TARGET": "gfx950"} | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run


def test_info_counts_what_list_prints(kiln):
    info = dict(line.split(":", 1) for line in kiln("info").stdout.splitlines())
    assert info["back end"].strip() == "emulator"
    assert "gfx950" in info["targets"].split()
    assert info["device"].strip().startswith("emulated gfx950, ")
    counts = [int(count) for count in re.findall(r"\d+", info["instances"])]
    assert len(counts) == 6
    assert all(counts)
    assert sum(counts) == len(kiln("list").stdout.split())


def test_info_and_list_need_no_device(kiln):
    assert "device:    none (KILN_TARGET" in kiln("info", KILN_TARGET="gfx1").stdout
    assert kiln("list", KILN_TARGET="gfx1").stdout == kiln("list").stdout
    assert "KILN_TARGET" in kiln("selftest", 1, KILN_TARGET="gfx1").stderr


def test_list_keeps_the_names_that_match_any_pattern(kiln):
    everything = kiln("list").stdout.split()
    wanted = [name for name in everything if name.startswith("flatmm_") or "_general_" in name]
    assert 0 < len(wanted) < len(everything)
    assert kiln("list flatmm_* *_general_*").stdout.split() == wanted


@pytest.mark.parametrize(
    ("question", "chosen"),
    [
        ("attention head_dim_qk=61", r"fmha_fwd_d64_fp16_\w+_general_gfx950"),
        ("attention head_dim_qk=61 mode=group page_size=16 lse=on", r"\w+_general_gfx950"),
        ("attention dtype=bf16 seqlen_q=1 seqlen_k=9999", r"\w+_qr_decode_\w+_gfx950"),
        ("backward dtype=bf16 head_dim_qk=125 mode=group", r"fmha_bwd_d128_\w+_general_gfx950"),
        ("gemm n=64 k=61", r"flatmm_bf16xbf16_\w+_general_gfx950"),
        ("gemm n=64 k=64", r"flatmm_bf16xbf16_\w+gated_gfx950"),
        ("gemm n=64 k=64 w.dtype=e2m1 w.scaling=mx", r"flatmm_bf16x\w*mx\w+_gfx950"),
    ],
)
def test_explain_names_the_kernel_and_launches_none(kiln, question, chosen):
    result = kiln(f"explain {question}", KILN_LOG="1")
    assert re.fullmatch(chosen, result.stdout.splitlines()[0])
    assert not result.stderr


@pytest.mark.parametrize(
    ("fields", "first", "second"),
    [
        ("", "bf16xbf16", "bf16xbf16"),
        ("gated=off w.dtype=e2m1 w.scaling=mx", r"bf16x\w*mx\w*", r"bf16x\w*mx\w*"),
        ("a.dtype=e4m3 a.scaling=row w.scaling=row", r"(fp8|any8)x\w*8", r"\w+x\w*8"),
    ],
)
def test_explain_names_both_products_of_a_layer_of_experts(kiln, fields, first, second):
    result = kiln(f"explain experts hidden=128 intermediate=128 {fields}", KILN_LOG="1")
    assert re.search(rf"^gate_up: flatmm_{first}_b\w+_gfx950$", result.stdout, re.MULTILINE)
    assert re.search(rf"^down: flatmm_{second}_b\w+_gfx950$", result.stdout, re.MULTILINE)
    assert not result.stderr


def test_explain_adds_its_call_to_a_trace(kiln, tmp_path):
    kiln("explain gemm n=64 k=64", KILN_TRACE="calls.jsonl")
    line = '{"version": 1, "call": "gemm", "a": "bf16", "w": "bf16", "features": []}\n'
    assert (tmp_path / "calls.jsonl").read_text() == line


def test_explain_says_why_a_better_kernel_lost(kiln):
    assert "16-byte vectors" in kiln("explain gemm n=64 k=61").stdout


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("attention causal=on lse=on", r"_d128_fp16_batch_.*_async_.*_nbias_mask_lse_ndropout_"),
        ("attention dtype=bf16 mode=group alibi=on", r"_d128_bf16_group_.*_alibi_nmask_nlse_"),
        ("attention page_size=16", r"fmha_fwd_pagedkv_d128_fp16_batch_"),
        ("attention dtype=e4m3 page_size=16", r"fmha_fwd_d128_fp8_"),
        ("attention seqlen_q=1 seqlen_k=999", r"_d128_fp16_.*_qr_decode_"),
        ("backward causal=on deterministic=on", r"bwd_d128_fp16_batch_.*_mask_ndropout_determ"),
        ("gemm n=64 k=64 a.dtype=e4m3", r"flatmm_fp8xfp8_\w+gated_gfx950"),
        ("experts hidden=64 intermediate=64", r"flatmm_bf16xbf16_\w+_anyrouted_anygated_gfx950"),
    ],
)
def test_the_advised_options_generate_the_calls_instance(kiln, tmp_path, question, wanted):
    # Exit code 1 would only say that this build has no kernel for the call.
    advice = subprocess.run(
        [BUILD / "bin/kiln", "explain", *question.split()],
        env=os.environ | {"KILN_TARGET": "gfx950"},
        capture_output=True,
        text=True,
        check=False,
    ).stdout.splitlines()[-1]
    flags = [
        "--api",
        {"attention": "fwd", "backward": "bwd"}.get(question.split()[0], "flatmm"),
    ]
    for option in shlex.split(advice):
        name, value = re.fullmatch(r"-D(?:FMHA_[FB]WD|FLATMM)_(\w+)=(.*)", option).groups()
        if name == "ENABLE_APIS":
            flags[1] = value.replace("all", "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill")
        else:
            flags.append(f"--{name.lower()}={value}")
    listing = tmp_path / "blobs.txt"
    generate = [sys.executable, ROOT / "generate.py", "--targets=gfx950", "-l", listing]
    subprocess.run([*generate, *flags], check=True)
    assert re.search(wanted, listing.read_text())


def test_selftest_checks_every_instance_of_the_device(kiln, tmp_path):
    result = kiln("selftest", KILN_LOG="1")
    report = (tmp_path / "kiln-selftest.txt").read_text()
    passed = re.findall(r"^(\w+)(?: \(.*\))?: ok, ", report, re.MULTILINE)
    assert report.startswith(kiln("info", KILN_LOG="1").stdout)
    assert report.endswith(f"\n{len(passed)} passed, 0 failed\n")
    assert f"[{'#' * 40}] {len(passed)}/{len(passed)}" in result.stderr

    # The others run only around a main kernel or a product.
    built = set(kiln("list *_gfx950").stdout.split())
    alone = {name for name in built if not re.match(AROUND_OTHERS, name)}
    assert set(passed) == alone | {"fused_moe"}
    assert alone <= set(re.findall(r"kiln: (\w+)", result.stderr))


def test_the_kernels_that_pack_and_unpack_are_traced(kiln, tmp_path):
    kiln("selftest flatmm_helper_*pack_*", KILN_TRACE="calls.jsonl")
    stored = (ROOT / "test/codegen/data/trace_v1.jsonl").read_text().splitlines()
    expected = [line for line in stored if 'pack"' in line]
    assert (tmp_path / "calls.jsonl").read_text().splitlines() == expected


def test_selftest_reports_a_failure_and_how_to_replay_it(kiln, tmp_path):
    # With a seed that it cannot read, the emulator refuses to launch forward for backward.
    pattern = "fmha_bwd_d128_bf16_*_general_gfx950"
    result = kiln(f"selftest --report=out.txt {pattern}", 1, KILN_EMULATOR_SEED="x")
    for text in (result.stdout, (tmp_path / "out.txt").read_text()):
        assert re.search(r": FAILED\n  .*KILN_EMULATOR_SEED.*\n  kiln_sweep --target=gfx950 ", text)
        assert "0 passed, 1 failed" in text


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("", 2, "Usage: kiln"),
        ("run", 2, "run: there is no such command"),
        ("info now", 2, "now: info takes no arguments"),
        ("list --all", 2, "--all: there is no such flag"),
        ("list bf16", 1, "'bf16' matches the whole name of no instance"),
        ("explain", 2, "the operation must be"),
        ("explain attention heads=2", 2, "heads: there is no such field"),
        ("explain attention batch=two", 2, "batch: 'two' is not a number"),
        ("explain attention head_dim_qk=513", 2, "head_dim_qk: must be from 1 to 512"),
        ("explain attention num_heads_kv=5", 2, "num_heads_"),
        ("explain backward dtype=e4m3", 2, "dtype: must be fp16, bf16 or fp32"),
        ("explain gemm n=64 k=64 w.dtype=fp16", 2, "a.dtype: "),
        ("explain experts top_k=0", 2, "top_k: must be from 1 to 255"),
        ("explain experts hidden=64 intermediate=64 w.dtype=fp16", 2, "x.dtype: "),
        ("selftest --report", 2, "--report: there is no such flag"),
        (f"selftest --report=absent/out.txt {ONE_KERNEL}", 1, "--report: cannot write"),
        ("selftest fmha_bwd_dot_*", 1, "nothing that matches runs by itself on gfx950"),
    ],
)
def test_bad_input_is_named(kiln, tmp_path, command, code, message):
    result = kiln(command, code)
    assert message in result.stderr
    assert not result.stdout
    assert not list(tmp_path.iterdir())


def test_help_lists_the_fields_of_explain(kiln):
    assert {"selftest", "page_size=0", "w.scaling=none"} <= set(kiln("--help").stdout.split())
