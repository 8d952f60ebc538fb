"""--trace: what it reads, and what it keeps. test_trace_choices.py asks the dispatcher."""

import json
import re
from pathlib import Path

import pytest

from codegen.trace import Call, read_trace

APIS = ("-a", "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill,bwd,flatmm")
FLAGS = ("--targets", "sm_90a", *APIS)
STRICT = ("--general_instances", "off")
# It has every word of version 1. Users have such files, so never edit it.
STORED = Path(__file__).parent / "data/trace_v1.jsonl"
ATTENTION = {
    "version": 1,
    "call": "attention",
    "dtype": "bf16",
    "kv_dtype": "bf16",
    "head_dim_qk": 64,
    "head_dim_v": 64,
    "features": ["mask"],
}
GEMM = {"version": 1, "call": "gemm", "a": "bf16", "w": "mxfp6", "features": []}
LINE = json.dumps(ATTENTION)


@pytest.fixture
def trace(tmp_path):
    def write(*records, data=None):
        path = tmp_path / "trace.jsonl"
        path.write_bytes("\n".join(map(json.dumps, records)).encode() if data is None else data)
        return "--trace", path

    return write


def test_a_stored_trace_of_version_1_opens_whole(listed, capsys):
    calls = read_trace(STORED)
    assert [call.line for call in calls] == list(range(1, 23))
    assert calls[15] == Call(
        "attention", 16, "fp16", "e5m2", 576, 512, features=frozenset({"paged", "latent"})
    )
    assert calls[10] == Call("gemm", 11, a="e4m3", w="e4m3", features=frozenset({"block_scales"}))
    names = listed("--targets", "gfx1250,sm_90a", *APIS, "--trace", STORED)
    assert capsys.readouterr().err == ""  # So each call has a kernel.
    for wanted in ("fmha_bwd_d512_fp32_", "fmha_fwd_appendkv_d576_fp32_", "flatmm_mxfp6xmxfp6_"):
        assert any(name.startswith(wanted) for name in names), wanted


def test_a_call_keeps_the_tiles_of_its_own_types_bucket_and_features(listed, trace):
    names = listed("--targets", "gfx950", *STRICT, *trace(ATTENTION))
    own = r"fmha_fwd_d64_bf16_batch_.*_nlogits_nbias_mask_nlse_ndropout_nskip_.*"
    assert names == [name for name in listed("--targets", "gfx950") if re.fullmatch(own, name)]
    assert {"_qr_async_" in name for name in names} == {False, True}


def test_an_unsplit_paged_call_needs_no_pagedkv_prefill(listed, trace):
    """flash-attention builds none, and sends such calls to fwd_splitkv."""
    paged = trace(ATTENTION | {"features": ["mask", "paged"]})
    names = listed("--targets", "gfx942", "-a", "fwd_splitkv", *STRICT, *paged)
    assert any(re.search("_qr_.*_mask_lse_nsquant_pagedkv_", name) for name in names)


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize("a", ["bf16", "e4m3"])
def test_a_product_in_either_kind_of_fp8_serves_every_chip(listed, trace, target, a):
    flags = ("--targets", target, "-a", "flatmm", *STRICT)
    ocp = listed(*flags, *trace(GEMM | {"a": a, "w": "e4m3"}))
    assert ocp
    fnuz = GEMM | {"a": a.replace("e4m3", "e4m3fnuz"), "w": "e4m3fnuz"}
    assert listed(*flags, *trace(fnuz)) == ocp


def test_of_the_other_general_instances_only_the_widest_stay(listed, trace):
    def generals(*flags):
        names = listed("--targets", "sm_90a", "-r", "lean", *flags)
        return {name for name in names if "_general_" in name}

    kept = {name for name in generals() if re.match(r"fmha_fwd_d(512|64_bf16)_", name)}
    assert generals(*trace(ATTENTION)) == kept < generals()
    buckets = {name.split("_")[2] for name in generals(*trace(ATTENTION), "--optdim=64,96,128")}
    assert buckets == {"d64", "d128"}


def test_no_receipt_or_filter_takes_a_calls_instances_away(listed, trace, capsys):
    flags = (*FLAGS, *STRICT, *trace(ATTENTION, GEMM))
    names = listed(*flags)
    assert any(name.startswith("flatmm_bf16xmxfp6_") for name in names)
    kernels = {name for name in names if "_appendkv_" not in name}
    assert kernels <= set(listed(*flags, "-r", "test", "-f", "*_fp16_*"))
    assert capsys.readouterr().err == ""


def test_an_api_that_was_never_called_gets_an_empty_table(generate, trace, tmp_path):
    assert generate(*FLAGS, *STRICT, *trace(ATTENTION), "-o", tmp_path) == 0
    for table in ("fmha_bwd", "flatmm", "fmha_fwd_pagedkv"):
        text = (tmp_path / f"{table}_api.cpp").read_text()
        assert "return {};" in text
        assert "kTable" not in text


@pytest.mark.parametrize(
    "data",
    [
        f"{LINE}\n".encode(),
        f"\n \t\n{LINE}\n\n{LINE}\n".encode(),
        f"{LINE}\r\n\r\n".encode(),
        f"{LINE}\n".encode("utf-8-sig") * 2,
        LINE.encode("utf-8-sig") * 2,
        f"{LINE}\r\n".encode("utf-16") * 2,
        json.dumps(ATTENTION | {"note": "é"}, ensure_ascii=False, sort_keys=True).encode(),
    ],
    ids=["ended", "blank", "crlf", "marks", "joined", "utf16", "annotated"],
)
def test_edited_files_read_the_same(trace, data):
    call = Call("attention", 1, "bf16", "bf16", 64, 64, features=frozenset({"mask"}))
    assert read_trace(trace(data=data)[1]) == (call,)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (LINE[:30], "is not JSON"),
        (LINE + ",", "',' is not JSON"),
        ('{"call": gemm}', """is not JSON, after '{"call": '"""),
        ("\udcff", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", 'an object with a "version"'),
        ({"version": 1}, "call: null is not one of attention, "),
        ({"version": 1, "call": "append"}, "dtype: a line of append needs it"),
        (ATTENTION | {"version": 2}, "version: it is 2, and this Kiln reads 1"),
        (ATTENTION | {"version": True}, "version: it is true"),
        (ATTENTION | {"causal": True}, '"causal": a line of attention has no such key'),
        (ATTENTION | {"dtype": "half"}, 'dtype: "half" is not one of fp16, '),
        (ATTENTION | {"head_dim_v": 513}, "head_dim_v: 513 is not from 1 to 512"),
        (ATTENTION | {"head_dim_qk": 64.0}, "head_dim_qk: 64.0 is not from 1 to 576"),
        (ATTENTION | {"features": "mask"}, 'features: "mask" is not a list'),
        (ATTENTION | {"features": ["gated"]}, 'features: "gated" is not one of group_mode, '),
        (GEMM | {"w": "fp16"}, "no call multiplies bf16 by fp16"),
    ],
    ids=lambda value: str(value)[-20:].encode(errors="replace").decode(),
)
def test_a_bad_line_is_named_by_number(generate, trace, tmp_path, capsys, line, reason):
    text = line if isinstance(line, str) else json.dumps(line)
    flags = trace(data=f"{LINE}\r\n\n{text}\n{LINE}".encode(errors="surrogateescape"))
    assert generate("--targets", "sm_90a", *flags) == 1
    message = capsys.readouterr().err
    assert f"--trace: {flags[1]}, line 3: " in message
    assert reason in message
    assert not (tmp_path / "default").exists()


def test_refusals(generate, trace, tmp_path, capsys):
    variant = ("--variant", "v", "--variant_type", "V", "--variant_header", "v.hpp")
    assert generate("--trace", tmp_path / "missing") == 1
    assert "--trace: cannot read" in capsys.readouterr().err
    assert generate(*trace(data=b"\n")) == 1
    assert "has no records" in capsys.readouterr().err
    with (tmp_path / "huge").open("wb") as file:
        file.truncate((64 << 20) + 1)
    assert generate("--trace", tmp_path / "huge") == 1
    assert "is over 64 MiB" in capsys.readouterr().err
    assert generate(*trace(ATTENTION), *variant) == 1
    assert "--variant takes no --trace" in capsys.readouterr().err
    assert generate("--targets", "sm_80", "-f", "nothing", *trace(GEMM)) == 1
    assert "matches no instance of fwd" in capsys.readouterr().err


def test_a_call_that_is_left_without_its_kernels_is_reported(listed, trace, capsys):
    flags = trace(
        ATTENTION | {"features": ["paged"]},
        {"version": 1, "call": "append", "dtype": "bf16"},
        ATTENTION | {"head_dim_qk": 128},
        GEMM,
    )
    listed("--targets", "sm_90a", "--optdim", "64", *flags)
    assert capsys.readouterr().err.replace("generate.py: warning: --trace: ", "").splitlines() == [
        "line 1: add fwd_splitkv and pagedkv_prefill to the APIs, for this call's own kernels",
        "line 2: add fwd_appendkv to the APIs, for this call's own kernels",
        "line 3: no instance of this build serves the call on sm90",
    ]
    listed("--targets", "sm_90a", "-a", "flatmm", *STRICT, *trace(GEMM | {"w": "e5m2fnuz"}))
    assert "line 1: no instance of this build serves the call" in capsys.readouterr().err
