"""--trace: what it reads, and what it keeps."""

import json
import re

import pytest

FLAGS = ("--targets", "sm_90a", "-a", "fwd,fwd_splitkv,pagedkv_prefill,bwd,flatmm")
STRICT = ("--general_instances", "off")
GENERAL = "_general_|_bwd_(extras|sum_heads|dot_do_o_d512)_"  # With backward's helpers.
ALWAYS = {"fmha_fwd_splitkv_combine_general_sm90", "flatmm_helpers_sm90"}
NAME = (
    "fmha_fwd_d64_bf16_anymode_b128x64x64x64x64x64_r4x1x1_r4x1x1_w16x16x16_w16x16x16_o3s1q0"
    "_qr_vr_psskddv_anylogits_anybias_anymask_anylse_anydropout_anyskip_nqscale_ntrload_general_sm90"
)
# Version 1, as a library wrote it. It must stay readable.
LINE = '{"version": 1, "instance": "' + NAME + '"}'


@pytest.fixture
def trace(tmp_path):
    def write(*names, data=None):
        lines = (json.dumps({"version": 1, "instance": name}) + "\n" for name in names)
        path = tmp_path / "trace.jsonl"
        path.write_bytes("".join(lines).encode() if data is None else data)
        return "--trace", path

    return write


@pytest.mark.parametrize("receipt", ["0", "lean"])
def test_keeps_the_traced_and_the_general_instances(listed, trace, capsys, receipt):
    every = listed(*FLAGS)
    starts = ("fmha_fwd_d", "fmha_fwd_splitkv_d", "fmha_fwd_pagedkv_d", "flatmm_bf16")
    traced = {
        next(name for name in every if name.startswith(start) and "_general_" not in name)
        for start in starts
    }
    generals = {name for name in listed(*FLAGS, "-r", receipt) if re.search(GENERAL, name)}
    assert set(listed(*FLAGS, "-r", receipt, *trace(*traced))) == traced | generals | ALWAYS
    assert set(listed(*FLAGS, "-r", receipt, *trace(*traced), *STRICT)) == traced | ALWAYS
    assert capsys.readouterr().err == ""


def test_every_instance_can_be_traced_whatever_the_receipt_and_filter(listed, trace, capsys):
    every = listed(*FLAGS, "-r", "lean")
    names = set(every) - {"flatmm_helpers_sm90"}
    assert listed(*FLAGS, "-r", "test", "-f", "*_fp16_*", *STRICT, *trace(*names)) == every
    assert capsys.readouterr().err == ""


def test_backward_keeps_a_helper_that_came_with_another_kernel(listed, trace):
    flags = ("--targets", "sm_90a", "-a", "bwd")
    dot = next(name for name in listed(*flags) if "dot_do_o_d64" in name)
    main = next(name for name in listed(*flags) if name.startswith("fmha_bwd_d128"))
    assert dot not in listed(*flags, *STRICT, *trace(main))
    assert {dot, main} < set(listed(*flags, *STRICT, *trace(main, dot)))


def test_an_api_that_was_never_called_gets_an_empty_table(generate, trace, tmp_path):
    assert generate(*FLAGS, *STRICT, *trace(NAME), "-o", tmp_path) == 0
    for table in ("fmha_bwd", "flatmm", "fmha_fwd_pagedkv", "fmha_fwd_splitkv"):
        text = (tmp_path / f"{table}_api.cpp").read_text()
        assert "return {};" in text
        assert "kTable" not in text


@pytest.mark.parametrize(
    "data",
    [
        f"{LINE}\n".encode(),
        LINE.encode(),
        f"\n \t\n{LINE}\n\n{LINE}\n".encode(),
        f"{LINE}\r\n\r\n".encode(),
        f"{LINE}\n".encode("utf-8-sig") * 2,
        LINE.encode("utf-8-sig") * 2,
        f"{LINE}\r\n".encode("utf-16") * 2,
        json.dumps({"note": "é", "instance": NAME, "version": 1}, ensure_ascii=False).encode(),
    ],
    ids=["plain", "unended", "blank", "crlf", "marks", "joined", "utf16", "annotated"],
)
def test_edited_files_read_the_same(listed, trace, data):
    assert listed("--targets", "sm_90a", *STRICT, *trace(data=data)) == [NAME]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (LINE[:30], "is not JSON"),
        (LINE + ",", "',' is not JSON"),
        ("\udcff", "is not JSON"),
        ("[]", 'an object with "version" and "instance"'),
        ('{"version": 1}', 'an object with "version" and "instance"'),
        (LINE.replace(": 1,", ": 2,"), "its version is 2, and this Kiln reads 1"),
        (LINE.replace(": 1,", ": true,"), "its version is true"),
        (LINE.replace("_sm90", ""), "is not an instance's name"),
        ('{"version": 1, "instance": 7}', "7 is not an instance's name"),
    ],
)
def test_a_bad_line_is_named_by_number(generate, trace, tmp_path, capsys, line, reason):
    flags = trace(data=f"{LINE}\r\n\n{line}\n{LINE}".encode(errors="surrogateescape"))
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
    assert generate(*trace(NAME), *variant) == 1
    assert "--variant takes no --trace" in capsys.readouterr().err
    assert generate("--targets", "sm_80", "-f", "nothing", *trace(NAME)) == 1
    assert "matches no instance of fwd" in capsys.readouterr().err


def test_what_is_traced_but_not_built_is_reported(listed, trace, capsys):
    split = listed("--targets", "sm_90a", "-a", "fwd_splitkv")[0]
    variant = listed(
        *("--targets", "sm_90a", "--variant", "v", "--variant_type", "V", "--variant_header", "v")
    )
    others = ("flatmm_helper_pack_sm90", NAME.replace("sm90", "gfx9"), *variant)
    flags = trace(NAME, split, *others)
    assert NAME not in listed("--targets", "sm_80,sm_90a", "--optdim", "32", *flags)
    assert capsys.readouterr().err.replace("generate.py: warning: --trace: ", "").splitlines() == [
        "nothing was recorded on sm80",
        f"line 1: {NAME} is not built: --optdim, --mask or the tile table leaves it out",
        f"line 2: {split} is not built: it needs the API fwd_splitkv",
    ]
