"""Backward's names, three-part filter, receipts and tile table."""

import re

import pytest

from codegen.backward.tiles import read_tiles
from codegen.diagnostics import GeneratorError
from codegen.families import FAMILIES

ROW = {
    "family": "gfx9",
    "pipeline": "v2",
    "types": "half",
    "qk": 128,
    "v": 128,
    "features": "plain",
    "m": 32,
    "n": 128,
    "waves": 4,
    "stages": 1,
    "blocks": 1,
    "held": 2,
    "columns": 128,
    "speed": 100,
    "general": 1,
    "lean": 0,
}
UPSTREAM_NAME = re.compile(
    r"fmha_bwd_d\d+_(fp16|bf16)_(batch|group)_b[\dx]+_r[\dx]+_w\w+_psskddv_(nbias|bias|alibi)"
    r"_n?dbias_n?mask_(ndropout|dropout_wg16)_n?deterministic_ntrload_gfx9"
)
V3 = {"family": "sm90", "pipeline": "v3", "m": 64, "waves": 8, "stages": 3, "held": 0, "general": 0}


@pytest.fixture
def kinds(listed):
    """Gives what the flags list for gfx942, by the kind of kernel."""

    def run(*flags, targets="gfx942"):
        found = {kind: [] for kind in ("dot", "convert", "extras", "sum_heads", "general", "main")}
        for name in listed("-d", "bwd", "--targets", targets, *flags):
            found[next((kind for kind in found if f"_{kind}_" in name), "main")].append(name)
        return found

    return run


def test_specialised_names_follow_upstream(kinds):
    found = kinds("--optdim=64")
    # Types, modes, biases (none, ALiBi, and one with and without dbias), masks, dropout, order.
    assert len(found["main"]) == 2 * 2 * 4 * 2 * 2 * 2
    assert all(UPSTREAM_NAME.fullmatch(name) for name in found["main"])
    assert [len(found[kind]) for kind in ("dot", "convert", "extras", "general")] == [4, 2, 1, 2]


@pytest.mark.parametrize(
    "pattern",
    [
        "*_d64_bf16_group_*",
        "@@*_d64_bf16_group_*",
        "fmha_bwd_dot_do_o_d64_bf16_*_group_o2_*@",
        "*_d64_*@fmha_bwd_convert_dq_*_group_o2_*@*_bf16_*",
    ],
)
def test_each_part_of_the_filter_narrows_the_main_kernels(kinds, pattern):
    found = kinds("--optdim=64,128", "-f", pattern)
    assert len(found["main"]) == 32
    assert all("_d64_bf16_group_" in name for name in found["main"])
    assert [len(found[kind]) for kind in ("dot", "convert", "general")] == [2, 1, 1]


def test_a_deterministic_portable_kernel_brings_no_convert(kinds):
    found = kinds("--optdim=64", "-f", "@*_deterministic@")
    assert found["main"]
    assert not found["convert"]


def test_other_spellings_keep_the_same_kernels(kinds):
    flags = ("--optdim=32", "--general_instances=off", "-f")
    assert kinds(*flags, "*_storerandval_*") == kinds(*flags, "*_dropout_wg16_*")
    assert kinds("-m", "generic", *flags, "*_mg_*") == kinds("-m", "generic", *flags, "*_mc_*")


def test_one_filter_serves_nvidia_too(kinds):
    pattern = "*_d128_fp16_batch_*_nbias_ndbias_mask_ndropout_ndeterministic_*"
    found = kinds("-f", pattern, targets="sm_80")
    assert [len(found[kind]) for kind in ("main", "general", "convert")] == [1, 1, 1]


def test_a_filter_that_matches_nothing_shows_all_three_names(generate, capsys, tmp_path):
    assert generate("-d", "bwd", "--optdim=32", "-f", "d32", "-l", tmp_path / "list.txt") == 1
    example = capsys.readouterr().err.split()[-1]
    assert example.count("@") == 2
    assert generate("-d", "bwd", "--optdim=32", "-f", example, "-l", tmp_path / "list.txt") == 0


@pytest.mark.parametrize(
    ("receipt", "absent"),
    [
        ("0", set()),
        ("2", {"bias", "dbias", "d192"}),
        ("3", {"bias", "dbias", "d192", "deterministic"}),
        ("4", {"alibi", "d192", "deterministic"}),
        ("300", {"group"}),
        ("400", {"batch"}),
        ("lean", {"bias", "dbias", "alibi", "dropout", "d192"}),
    ],
)
def test_what_each_receipt_leaves_out(kinds, receipt, absent):
    words = {"batch", "group", "bias", "dbias", "alibi", "dropout", "deterministic", "d192"}
    found = kinds("-r", receipt, "--optdim=64,192")
    assert words - {word for name in found["main"] for word in name.split("_")} == absent


@pytest.mark.parametrize("receipt", ["800", "801"])
def test_the_fp32_receipts(kinds, receipt):
    found = kinds("-r", receipt)
    assert found["general"]
    assert all("_fp32_" in name for name in found["main"] + found["general"] + found["dot"])


@pytest.mark.parametrize("receipt", ["lean", "test"])
def test_every_call_has_a_kernel(kinds, receipt):
    found = kinds("-r", receipt, targets=",".join(FAMILIES))
    for kind in ("general", "dot"):
        widest = [name.split("_") for name in found[kind] if "_d512_" in name]
        assert {(words[words.index("d512") + 1], words[-1]) for words in widest} == {
            (dtype, family) for dtype in ("fp16", "bf16", "fp32") for family in FAMILIES
        }


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"m": 48}, "m must be a multiple of 32"),
        ({"n": 64}, r"n must be a multiple of waves \* 32"),
        ({"stages": 2}, "only asynchronous copies take 2 stages"),
        ({"columns": 96}, "columns must hold both head sizes"),
        ({"held": 0}, "it needs 107008 bytes of shared memory, and gfx9 has 65536"),
        ({"types": "fp32"}, "fp32 needs stages = 0"),
        ({"stages": 0}, "stages = 0 needs features = none"),
        ({"features": "none", "general": 0}, "features = none needs general = 1"),
        ({"pipeline": "v3"}, "gfx9 has no v3 of backward"),
        (V3 | {"m": 32}, "v3 needs m and n of 64 or 128"),
        (V3 | {"held": 1}, "its products need 208 registers of 182"),
        (V3 | {"m": 128, "n": 64, "stages": 4}, "it needs 299776 bytes of shared memory"),
    ],
)
def test_a_row_that_cannot_compile_is_refused(tmp_path, change, rule):
    path = tmp_path / "tiles.csv"
    rows = (ROW.keys(), ROW.values(), (ROW | change).values())
    path.write_text("".join(", ".join(map(str, row)) + "\n" for row in rows))
    with pytest.raises(GeneratorError, match=f"tiles.csv:3: .*{rule}"):
        read_tiles(path)
