"""Which instances the targets, filters, receipts and head sizes select."""

import time
from operator import attrgetter

import pytest

from codegen.data_types import DATA_TYPES
from codegen.families import FAMILIES
from codegen.forward.selection import select_instances
from codegen.forward.tiles import read_tiles
from codegen.request import Request

BUCKETS = {(32, 32), (64, 64), (96, 128), (128, 128), (192, 128), (192, 192), (256, 256)}
EVERY_TARGET = "--targets=gfx942,gfx950,sm_80,sm_90a"
FORWARD_APIS = "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill"
TEST_FILTER = "*_nlogits*_nskip*,*@*_nlogits*_nbias*,*,*_nlogits*_nskip*_pagedkv"


def specialised(names):
    return [name for name in names if "_general_" not in name]


def general(names):
    return [name for name in names if "_general_" in name]


def having(names, word):
    return [name for name in names if f"_{word}_" in name]


def without(names, *words):
    return [name for name in names if not any(f"_{word}_" in name for word in words)]


@pytest.mark.parametrize(
    ("flags", "families"),
    [
        ([], {"gfx9", "gfx950"}),
        (["--targets", "gfx90a,gfx942:xnack-"], {"gfx9"}),
        (["--targets", "gfx950"], {"gfx950"}),
        (["--targets", "gfx12,gfx1200,gfx1201"], {"gfx12"}),
        (["--targets", "gfx908,gfx1250"], {"gfx9", "gfx1250"}),
        (["--targets", "sm_80,sm80"], {"sm80"}),
        (["--targets", "sm_90a,sm_90,sm90"], {"sm90"}),
    ],
)
def test_targets_map_to_families(listed, flags, families):
    names = listed(*flags)
    assert {name.rpartition("_")[2] for name in names} == families
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(("chip", "family"), [("gfx900", "gfx9"), ("gfx1251", "gfx12")])
def test_a_chip_with_no_kernels_gets_its_family_and_a_warning(listed, capsys, chip, family):
    expected = listed("--targets", family, "--optdim=32")
    assert "warning" not in capsys.readouterr().err
    assert listed("--targets", chip, "--optdim=32") == expected
    assert f"do not run on '{chip}'" in capsys.readouterr().err


def test_amd_crosses_every_feature(listed):
    names = specialised(listed("--targets=gfx942", "--optdim=128", "-f", "*_fp16_*"))
    assert {(name.split("_")[4], *name.split("_")[-9:-3]) for name in names} == {
        (mode, *scores, mask, lse, dropout, skip)
        for mode, skip in (("batch", "nskip"), ("group", "nskip"), ("group", "skip"))
        for scores in (
            ("nlogits", "nbias"),
            ("nlogits", "bias"),
            ("nlogits", "alibi"),
            ("logits", "nbias"),
        )
        for mask in ("nmask", "mask")
        for lse in ("nlse", "lse")
        for dropout in ("ndropout", "dropout")
    }


@pytest.mark.parametrize(("apis", "least"), [("fwd", 1000), (FORWARD_APIS, 2000)])
def test_gfx942_lists_thousands_of_instances_within_two_seconds(listed, apis, least):
    start = time.process_time()
    assert len(set(listed("--targets=gfx942", "--api", apis))) >= least
    assert time.process_time() - start < 2


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_an_nvidia_target_lists_few_instances(listed, target):
    assert len(listed("--targets", target, "--api", f"{FORWARD_APIS},bwd")) <= 300


def test_optdim_keeps_whole_buckets(listed):
    everything = listed("--optdim", "-1")
    assert listed("--optdim", "64,192") == having(everything, "d192") + having(everything, "d64")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("*_bf16_*", ["bf16"]),
        ("fmha_fwd_d6?_*_group_*_mask_lse_*_ntrload", ["d64", "group", "mask", "lse"]),
        ("*_d[!16-9]*_[f]p16_*_nmask_*", ["d32", "fp16", "nmask"]),
    ],
)
def test_a_filter_is_a_wildcard_pattern(listed, pattern, words):
    expected = specialised(listed("--optdim=32,64"))
    for word in words:
        expected = having(expected, word)
    assert specialised(listed("--optdim=32,64", "-f", pattern)) == expected


@pytest.mark.parametrize(
    "pattern", ["*_batch_*_nmask_*", "*_group_*_mask_lse_*", "*_anymask_*", "*_batch_*_anymask_*"]
)
def test_a_dynamic_feature_answers_to_each_of_its_values(table, pattern):
    tiles, families = table({"mask": "any"}), (FAMILIES["sm90"],)
    everything = select_instances(tiles, Request(families))
    assert select_instances(tiles, Request(families, pattern)) == everything


def test_filters_pair_with_apis_by_position(listed):
    def small(apis, patterns):
        return set(listed("--targets=sm_80", "-a", apis, "-f", patterns))

    paged = small("pagedkv_prefill", "*_fp16_*")
    assert small("pagedkv_prefill,fwd", "*_fp16_*,*_bf16_*") == paged | small("fwd", "*_bf16_*")
    assert small("pagedkv_prefill,fwd", "*_fp16_*") == paged | small("fwd", "")


def test_only_a_general_instance_serves_a_filter_that_no_row_specialises(listed):
    names = listed("--targets=sm_80", "-f", "*_logits_bias_*_dropout_*")
    assert names == general(listed("--targets=sm_80"))


def test_the_test_filter_drops_only_what_has_a_cap_or_skipping_compiled_in(listed):
    kept = without(listed(EVERY_TARGET), "logits", "skip")
    assert listed(EVERY_TARGET, "-f", TEST_FILTER.split(",")[0]) == kept


def test_a_general_instance_stands_behind_what_survives(listed):
    flags = ["--targets=gfx950", "-f", "*_d64_bf16_batch_*_nmask_nlse_*"]
    names = listed(*flags)
    (behind,) = general(names)
    assert behind.startswith("fmha_fwd_d64_bf16_anymode_")
    assert listed(*flags, "--general_instances=off") == specialised(names)


def test_a_filter_can_ask_for_general_instances_alone(listed):
    assert listed("-f", "*_general") == general(listed())


def test_generic_masks_list_each_masked_kernel_twice(listed):
    simplified, generic = listed(), listed("-m", "generic")
    assert not having(generic, "mask")
    assert having(generic, "nmask") == having(simplified, "nmask")
    for word in ("mc", "mg"):
        renamed = [name.replace(f"_{word}_", "_mask_") for name in having(generic, word)]
        assert renamed == having(simplified, "mask")
    assert specialised(listed("--targets=sm_80", "-m", "generic", "-f", "*_mc_*"))


@pytest.mark.parametrize(
    ("receipt", "dropped"),
    [
        ("2", ["nlse", "logits", "bias", "skip", "pertensor"]),
        ("3", ["bias", "skip", "pertensor"]),
        ("4", ["logits", "alibi", "skip", "pertensor"]),
        ("100", ["group"]),
        ("200", ["batch"]),
        *((number, []) for number in ("1", "300", "400", "600")),
    ],
)
def test_numbered_receipts(listed, receipt, dropped):
    flags = (EVERY_TARGET, "--optdim=128")
    assert listed(*flags, "-r", receipt) == without(listed(*flags), *dropped)


@pytest.mark.parametrize("receipt", ["lean", "test"])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_named_receipts_leave_no_call_without_a_kernel(family, receipt):
    instances = select_instances(read_tiles(), Request((family,), receipt=receipt))
    generals = {(each.dtype, each.tile.bucket) for each in instances if each.general}
    wanted = {(dtype, bucket) for dtype in ("fp16", "bf16") for bucket in BUCKETS}
    if receipt == "lean" or not family.name.startswith("gfx12"):
        assert generals >= wanted
    assert generals >= {(dtype, (512, 512)) for dtype in DATA_TYPES}


def test_receipt_test_spares_a_general_instance_only_for_a_wider_one(listed):
    flags = ["--targets=gfx1201", "-r", "test", "-f", "*_bf16_*"]
    assert [name.split("_")[2] for name in general(listed(*flags, "--optdim=32,64"))] == ["d64"]
    (kept,) = general(listed(*flags, "--optdim=192"))  # Of 192/128 and 192/192.
    assert "x192x192x" in kept


@pytest.mark.parametrize(
    ("receipt", "expected"),
    [
        ("800", {("d128", "fp32"), ("d512", "fp32")}),
        ("801", {("d128", "fp32")}),
        ("888", {("d128", "fp8fnuz"), ("d256", "fp8fnuz")}),
    ],
)
def test_receipts_for_one_data_type(listed, receipt, expected):
    names = listed("--targets=gfx942", "-r", receipt)
    assert {tuple(name.split("_")[2:4]) for name in names} == expected


def test_the_default_receipt_has_every_type_but_fp32(listed):
    words = {name.split("_")[3] for name in listed("--targets=sm_80")}
    assert words == {"fp16", "bf16", "fp8", "bf8", "fp8fnuz", "bf8fnuz"}


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("*_fp8bf16_*_pertensor_*", {"fp8", "fp8fnuz"}),
        ("*_fp8fp32_*_nqscale_*", {"fp8", "fp8fnuz"}),
        ("*_bf8_*", {"bf8", "bf8fnuz"}),
        ("*_e4m3_*", {"fp8"}),
        ("*_bf16_*_vc_*", {"bf16"}),
    ],
)
def test_a_filter_may_use_upstreams_words_or_the_formats(listed, pattern, words):
    names = listed("--targets=gfx950", "--optdim=512", "-f", pattern)
    assert {name.split("_")[3] for name in names} == words


def test_lean_keeps_a_narrow_general_instance_only_if_no_wider_one_is_built(listed):
    flags = ("--targets=sm_80", "-r", "lean", "-f", "*_fp32_*")
    assert [name.split("_")[2] for name in listed(*flags)] == ["d512"]
    assert [name.split("_")[2] for name in listed(*flags, "--optdim=128")] == ["d128"]


def test_lean_specialises_the_marked_rows():
    tiles = read_tiles()
    instances = select_instances(tiles, Request(tuple(FAMILIES.values()), receipt="lean"))
    assert {each.tile for each in instances if not each.general} == {
        tile for tile in tiles if tile.lean and tile.features != "none"
    }


def test_lean_serves_a_filter_that_it_does_not_specialise(table):
    request = Request((FAMILIES["sm90"],), "*_fp16_batch_*", "lean")
    (only,) = select_instances(table({"lean": 0}), request)
    assert (only.general, only.dtype) == (True, "fp16")


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_receipt_test_holds_every_row_and_every_value_of_each_feature(family):
    def specialised_by(receipt):
        request = Request((family,), receipt=receipt, general_instances=False)
        return select_instances(read_tiles(), request)

    everything, tested = specialised_by("0"), specialised_by("test")
    for field in ("tile", "dtype", "features.group_mode", "features.mask", "features.lse"):
        assert set(map(attrgetter(field), tested)) == set(map(attrgetter(field), everything))


@pytest.mark.parametrize("word", ["logits", "bias", "alibi", "dropout", "skip"])
def test_receipt_test_compiles_each_feature_in_and_lean_none(listed, word):
    assert having(listed("--targets=gfx942", "-r", "test"), word)
    assert not having(listed("--targets=gfx942", "-r", "lean"), word)


def test_receipt_sample_draws_the_same_few_for_a_family_whatever_else_is_built(listed):
    alone = listed("--targets=gfx950", "-r", "sample")
    assert len(alone) == 3
    assert set(alone) < set(listed("--targets=gfx950"))
    assert set(alone) < set(listed("--targets=gfx942,gfx950", "-r", "sample"))
    assert not any("_general" in name for name in alone)


@pytest.mark.parametrize("api", ["fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill", "bwd", "flatmm"])
def test_receipt_all_is_what_the_others_keep_between_them(listed, api):
    def kept(receipt):
        return set(listed("--targets=sm_90a", "--api", api, "-r", receipt))

    assert kept("all") == kept("0") | kept("800") | kept("lean")
