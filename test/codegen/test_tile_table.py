"""Which rows of a tile table are legal, and which instances a row gives."""

import pytest

from codegen.diagnostics import GeneratorError
from codegen.families import GFX9, SM90
from codegen.forward.features import Feature
from codegen.forward.selection import select_instances
from codegen.forward.tiles import read_tiles
from codegen.request import Request
from codegen.tile_table import TABLES

V3 = {"pipeline": "v3", "waves": 8, "stages": 2, "q_regs": 0, "general": 0}
PING_PONG = V3 | {"family": "gfx950", "m": 256, "stages": 3, "q_regs": 1}
D256 = {"qk": 256, "v": 256}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"family": "gfx9", "m": 64}, r"m must be a multiple of waves \* 32"),
        ({"m": 96}, r"m must be a multiple of waves \* 16"),
        ({"family": "gfx950", "n": 48}, "n must be a multiple of 32"),
        ({"family": "gfx1250", "n": 48}, "n must be a multiple of 32"),
        ({"n": 40}, "n must be a multiple of 16"),
        ({"stages": 2}, "v2 has one stage"),
        (V3 | {"family": "sm80"}, "sm80 has no v3"),
        (V3 | {"m": 256}, r"m = 16 \* waves"),
        (V3 | {"m": 64, "waves": 4}, "8, 12 or 16 waves"),
        (V3 | {"stages": 1}, "at least 2 stages"),
        (V3 | {"types": "e4m3fnuz"}, "v3 takes half, e4m3 or e5m2"),
        (V3 | {"types": "fp32"}, "v3 takes half, e4m3 or e5m2"),
        (V3 | {"types": "e4m3", "v": 96, "n": 80}, "widens V 32 keys at a time"),
        (V3 | {"features": "bare"}, "features = bare needs sm90's v3, 8-bit types"),
        (V3 | D256 | {"types": "e4m3", "features": "bare", "n": 64}, "v up to 128"),
        (V3 | {"general": 1}, "needs a v2 tile"),
        (PING_PONG | {"stages": 2}, "8 waves, 3 stages and q_regs = 1"),
        (PING_PONG | {"qk": 96}, "multiples of 4096"),
        (PING_PONG | D256, "196608 bytes .* gfx950 has 163840"),
        (D256 | {"family": "gfx9", "n": 96}, "98304 bytes .* gfx9 has 65536"),
        (D256 | {"family": "gfx950", "n": 192}, "196608 bytes .* gfx950 has 163840"),
        (D256 | {"family": "sm80", "q_regs": 0}, "131072 bytes .* sm80 has 101376"),
        (V3 | D256 | {"n": 96}, "263168 bytes .* sm90 has 232448"),
        ({"family": "gfx11"}, "family must be one of"),
        ({"features": "none", "general": 0}, "features = none needs general = 1"),
        ({"types": "fp32"}, "need q_regs = 0"),
        ({"family": "gfx9", "types": "all", "m": 384}, "68096 bytes .* has 65536"),
        ({"types": "fp32", "n": 256}, "n to be at most 128"),
        ({"types": "int8"}, "types must be one of"),
        ({"mask": "causal"}, "mask must be one of"),
        ({"features": "some"}, "features must be one of"),
        ({"waves": 0}, "waves must be a positive integer"),
        ({"m": "big"}, "m must be a positive integer, not 'big'"),
        ({"lean": 2}, "lean must be one of 0, 1"),
        ({"extra": 1}, "17 columns, not 16"),
    ],
)
def test_an_illegal_row_is_named_with_its_reason(table, row, reason):
    with pytest.raises(GeneratorError, match=rf"tiles\.csv:3: .*{reason}"):
        table(row)


@pytest.fixture
def edited(tmp_path):
    """Reads forward's table, with its bytes changed."""

    def read(change):
        path = tmp_path / "tiles.csv"
        path.write_bytes(change((TABLES / "attention_forward.csv").read_bytes()))
        return read_tiles(path)

    return read


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"# 128\xd764\n" + data,
        lambda data: b'"# A ""note""",,\n  # Another.\n' + data + b",,,,\n",
        lambda data: data.replace(b" half,", b' "half",'),
    ],
    ids=["marked", "cp1252", "padded", "quoted"],
)
def test_a_table_that_was_saved_again_reads_the_same(edited, change):
    assert edited(change) == edited(lambda data: data)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: b"", "needs a header and at least one row"),
        (lambda data: data.replace(b",", b";"), "the header must name the columns, between commas"),
        (lambda data: data.replace(b"\nfamily,", b"\nFamily,"), "no column family; .* 'Family, "),
        (lambda data: data.replace(b" m,   n,", b" m,   m,"), "the header has m twice"),
    ],
)
def test_a_bad_header_is_named(edited, change, reason):
    with pytest.raises(GeneratorError, match=reason):
        edited(change)


def test_shared_memory_of_each_pipeline(table):
    in_registers, in_shared, rounded_up = table(
        {"qk": 96, "v": 128},
        {"qk": 96, "v": 128, "q_regs": 0, "general": 0},
        V3 | {"qk": 96, "v": 128},
    )
    assert in_registers.shared_bytes == 28672
    assert in_shared.shared_bytes == 24576 + 28672
    assert rounded_up.shared_bytes == 32768 + 2 * 32768 + 1024


@pytest.mark.parametrize("rows", [[{"general": 0}], [{}, {"n": 32}]])
def test_a_bucket_needs_one_general_row(table, rows):
    with pytest.raises(GeneratorError, match="sm90's bucket 64/64 needs exactly one row"):
        table(*rows)


def test_rows_that_differ_in_any_part_of_the_kernel_have_different_names(table):
    changes = [{}, {"stages": 3}, {"blocks": 2}, {"q_regs": 1}, {"mask": "on"}]
    tiles = table({}, *(V3 | change for change in changes))
    instances = select_instances(tiles, Request((SM90,), "*_fp16_*_qr_async_*"))
    assert len({each.name for each in instances if not each.general}) == len(changes)


def test_rows_that_give_the_same_kernel_are_refused(table):
    with pytest.raises(GeneratorError, match="two rows"):
        select_instances(table({}, {"general": 0, "speed": 90}), Request((SM90,)))


@pytest.mark.parametrize(
    ("family", "mask", "expected"),
    [
        (GFX9, "any", {Feature.OFF, Feature.ON}),
        (GFX9, "on", {Feature.ON}),
        (SM90, "any", {Feature.DYNAMIC}),
        (SM90, "on", {Feature.ON}),
        (SM90, "off", {Feature.OFF}),
    ],
)
def test_a_rows_mask_decides_its_instances_but_not_the_general_one(table, family, mask, expected):
    instances = select_instances(table({"family": family.name, "mask": mask}), Request((family,)))
    assert {each.features.mask for each in instances if not each.general} == expected
    assert {each.features.mask for each in instances if each.general} == {Feature.DYNAMIC}


@pytest.mark.parametrize(("family", "served"), [(GFX9, Feature.ON), (SM90, Feature.DYNAMIC)])
@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("plain", set()),
        ("scores", {"soft_cap", "alibi", "skip"}),
        ("all", {"soft_cap", "alibi", "skip", "bias", "dropout"}),
    ],
)
def test_a_row_says_which_features_it_serves(table, family, served, features, expected):
    tiles = table({"family": family.name, "features": features})
    instances = select_instances(tiles, Request((family,), general_instances=False))
    if family is SM90:
        expected = expected | {"skip"}
    for name in ("soft_cap", "alibi", "skip", "bias", "dropout"):
        values = {getattr(each.features, name) for each in instances} - {Feature.OFF}
        assert values == ({served} if name in expected else set())


@pytest.mark.parametrize(
    ("features", "on", "off"), [("cap", "soft_cap", "alibi"), ("alibi", "alibi", "soft_cap")]
)
def test_a_row_may_fix_one_feature(table, features, on, off):
    tiles = table({"family": SM90.name, "features": features})
    instances = select_instances(tiles, Request((SM90,), general_instances=False))
    fixed = {(getattr(each.features, on), getattr(each.features, off)) for each in instances}
    assert fixed == {(Feature.ON, Feature.OFF)}


def test_a_costly_row_gives_what_a_scores_row_leaves_out(table):
    def features(*kinds):
        rows = [
            {"family": "gfx9", "features": kind, "general": int(kind != "costly")} for kind in kinds
        ]
        return sorted(each.name for each in select_instances(table(*rows), Request((GFX9,))))

    assert features("scores", "costly") == features("all")


def test_names_follow_upstreams_grammar(table):
    tiles = table({"family": "gfx9", "qk": 96, "v": 128}, {}, V3 | {"n": 96, "features": "scores"})
    symbols = {each.symbol for each in select_instances(tiles, Request((GFX9, SM90)))}
    assert {
        "fmha_fwd_d96_bf16_group_b128x64x96x128x64x96_r4x1x1_r4x1x1_w32x32x16_w32x32x16_o1s1q1"
        "_qr_vr_psskddv_nlogits_nbias_mask_nlse_ndropout_nskip_nqscale_ntrload_gfx9",
        "fmha_fwd_d64_fp16_anymode_b128x96x64x64x96x64_r8x1x1_r8x1x1_w64x96x16_w64x64x16_o1s2q0"
        "_qr_async_vr_psskddv_anylogits_anyalibi_anymask_anylse_ndropout_anyskip_nqscale_ntrload"
        "_sm90",
        "fmha_fwd_d64_fp16_anymode_b128x64x64x64x64x64_r4x1x1_r4x1x1_w16x16x16_w16x16x16_o1s1q1"
        "_qr_vr_psskddv_anylogits_anybias_anymask_anylse_anydropout_anyskip_nqscale_ntrload"
        "_general_sm90",
    } <= symbols
