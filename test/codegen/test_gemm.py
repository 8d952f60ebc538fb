"""FLATMM's names, filters, receipts and tile table."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from codegen.diagnostics import GeneratorError
from codegen.families import FAMILIES
from codegen.gemm.instance import Instance
from codegen.gemm.operands import ALL_CALLS, MX_CALLS, parse_operands
from codegen.gemm.selection import select_instances
from codegen.gemm.tiles import TABLE, read_tiles
from codegen.request import Request

EVERY_FAMILY = ",".join(FAMILIES)
KERNEL = re.compile(
    r"flatmm_(fp16|bf16|fp8|bf8|any8|mxfp[468]|anymx)(fnuz)?x\w+_b\d+x\d+x\d+_r\d+_o\d+s\d+\w*_v[23]"
    r"_(n|any)?blockscale_(n|any)?routed_(n|any)?gated(_general)?_(gfx|sm)\d+"
)


@pytest.fixture
def kernels(listed):
    """Gives the specialised and the general kernels that the flags list."""

    def run(*flags, targets="gfx942"):
        names = listed("--api=flatmm", f"--targets={targets}", *flags)
        products = {name for name in names if "blockscale" in name}
        generals = {name for name in products if "_general_" in name}
        return products - generals, generals

    return run


@pytest.fixture
def changed_table(tmp_path):
    """Reads a table of the real one's first row, with some changes."""

    def read(**changes):
        lines = [line for line in TABLE.read_text().splitlines() if line and line[0] != "#"]
        header, cells = ([cell.strip() for cell in line.split(",")] for line in lines[:2])
        row = dict(zip(header, cells, strict=True)) | changes
        path = tmp_path / "gemm.csv"
        path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
        return read_tiles(path)

    return read


def test_names_follow_the_grammar(kernels):
    specialised, generals = kernels(targets=EVERY_FAMILY)
    assert specialised
    assert [name for name in specialised | generals if not KERNEL.fullmatch(name)] == []


def test_a_config_has_the_structs_fields_in_order():
    header = (Path(__file__).parents[2] / "include/kiln/gemm_instances.hpp").read_text()
    struct = header.partition("struct GemmConfig {")[2].partition("};")[0]
    tile = read_tiles()[0]
    assert list(Instance(tile, tile.types[0]).config) == re.findall(r"^  \w+ (\w+);", struct, re.M)


def test_the_table_names_each_blobs_launcher(generate, tmp_path):
    assert generate("-a", "flatmm", "--targets=sm_90a", "-r", "lean", "-o", tmp_path) == 0
    table = (tmp_path / "flatmm_api.cpp").read_text()
    blobs = list(tmp_path.glob("*blockscale*.cpp"))
    assert len(blobs) == table.count("&instances::launch_") > 0
    for blob in blobs:
        own = "slim" if "_slim_" in blob.name else "specialized"
        schedule = own if "_v3_" in blob.name else "portable"
        assert f"launch_gemm_{schedule}<{blob.stem}>" in blob.read_text()
        assert f"&instances::launch_{blob.stem}}}" in table


@pytest.mark.parametrize("flag", ["--filter=*_bf16xbf16_*", "--receipt=lean", "--receipt=test"])
def test_every_general_instance_stays_whatever_is_asked(kernels, flag):
    everything, generals = kernels(targets=EVERY_FAMILY)
    specialised, kept = kernels(flag, targets=EVERY_FAMILY)
    assert kept == generals
    assert set() < specialised <= everything


def test_named_receipts_follow_the_tables_columns():
    rows = [row for row in read_tiles() if row.family.name == "sm90"]
    first = next(row for row in rows if not row.general and len(row.types) > 1)
    tiles = [row for row in rows if row.general]
    tiles += [
        replace(first, block_k=1, lean=True, tested=()),
        replace(first, block_k=2, lean=False, tested=first.types[1:2]),
    ]

    def kept(receipt):
        chosen = select_instances(tiles, Request((first.family,), receipt=receipt))
        return {(each.tile.block_k, each.operands) for each in chosen if not each.general}

    assert kept("lean") == {(1, pair) for pair in first.types}
    assert kept("test") == {(2, first.types[1])}
    assert kept("0") == kept("2") == {(k, pair) for k in (1, 2) for pair in first.types}


def test_a_filter_matches_what_an_instance_reads_at_run_time(kernels):
    everything, generals = kernels()
    assert kernels("--filter=*_bf8xbf8_*_blockscale_routed_gated_general") == (set(), generals)
    dense, _ = kernels("--filter=*_nrouted_*")
    assert dense == {name for name in everything if "_routed_" not in name}


def test_without_general_instances_only_the_matches_are_left(kernels):
    specialised, _ = kernels("--filter=*_bf16xbf16_*")
    assert kernels("--filter=*_bf16xbf16_*", "--general_instances=off") == (specialised, set())
    assert all("_bf16xbf16_" in name for name in specialised)


def test_the_sample_has_one_specialised_instance_of_each_family(kernels):
    specialised, generals = kernels("--receipt=sample", targets=EVERY_FAMILY)
    assert sorted(name.rpartition("_")[2] for name in specialised) == sorted(FAMILIES)
    assert not generals


def test_it_runs_beside_attention_with_a_filter_of_its_own(listed, kernels):
    names = listed("--targets=gfx942", "-a", "fwd,flatmm", "-r", "2", "-f", "*_general,*_fp16x*")
    assert any(name.startswith("fmha_fwd_") for name in names)
    assert {name for name in names if "blockscale" in name} == set.union(*kernels("-f", "*_fp16x*"))


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--filter=bf16", "matches no instance of flatmm"),
        ("--filter=*@*", "too many '@'"),
        ("--optdim=128", "takes no --optdim"),
        ("--mask=generic", "no --mask"),
    ],
)
def test_a_wrong_request_writes_nothing(generate, tmp_path, capsys, flag, complaint):
    assert generate("--api=flatmm", flag, "-o", tmp_path / "out") == 1
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_sets_of_types_stand_for_the_pairs_that_calls_have():
    names = [pair.name for pair in parse_operands("half e4m3fnuz halfxe5m2")]
    assert names == ["fp16xfp16", "bf16xbf16", "fp8fnuzxfp8fnuz", "fp16xbf8", "bf16xbf8"]
    calls = [call for pair in parse_operands("half halfxany8 any8") for call in pair.calls]
    assert sorted(calls) == sorted(ALL_CALLS)
    assert len(calls) == 14


def test_mx_has_eleven_pairs():
    pairs = parse_operands("halfxmx mx mxfp8xmxfp4 mxfp4xmxfp8")
    calls = [call for pair in parse_operands("halfxanymx anymx") for call in pair.calls]
    assert sorted(pairs) == sorted(calls) == sorted(MX_CALLS)
    assert len(calls) == 11


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"types": "fp32"}, "'fp32' is not A or AxW"),
        ({"types": "e4m3xe4m3fnuz"}, "no call multiplies e4m3 by e4m3fnuz"),
        ({"types": "-"}, "types must name a pair"),
        ({"types": "fp16", "test": "bf16"}, "test must name pairs of the row's types"),
        ({"routed": "maybe"}, "routed must be one of off, on, dynamic"),
        ({"routed": "off"}, "only routed rows are gated"),
        ({"gated": "off"}, "a general instance's features are dynamic"),
        ({"types": "half", "block_scales": "on"}, "only 8-bit types have scales"),
        ({"pipeline": "v3"}, "a general instance needs a v2 tile"),
        ({"m": 24}, "m must be a multiple of"),
        ({"types": "anymx", "m": 32}, "a step must have a block of A for each thread"),
    ],
)
def test_a_wrong_row_is_refused_by_its_line(changed_table, changes, complaint):
    with pytest.raises(GeneratorError, match=f"gemm.csv:2: .*{complaint}"):
        changed_table(**changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"family": "sm80"}, "only sm90 has v3slim"),
        ({"routed": "on"}, "routed and gated are off"),
        ({"types": "bf16xmxfp6"}, "does not multiply bf16xmxfp6"),
        ({"types": "e4m3"}, "k is 128 for fp8xfp8"),
        ({"m": 64}, "m is 8, 16 or 32"),
        ({"n": 144}, "multiple of 16 up to 128"),
        ({"blocks": 2}, "one block on each"),
    ],
)
def test_a_wrong_slim_row_is_refused(changed_table, changes, complaint):
    row = {"family": "sm90", "pipeline": "v3slim", "types": "bf16", "general": 0, "blocks": 1}
    row |= dict.fromkeys(("block_scales", "routed", "gated"), "off")
    row |= {"m": 8, "n": 64, "k": 64, "waves": 8}
    (tile,) = changed_table(**row)
    instance = Instance(tile, tile.types[0])
    assert (instance.launcher, "_slim_v3_" in instance.name) == ("launch_gemm_slim", True)
    with pytest.raises(GeneratorError, match=f"gemm.csv:2: .*{complaint}"):
        changed_table(**row | changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"types": "bf16xmxfp4"}, "multiplies two named MX types"),
        ({"types": "anymx"}, "multiplies two named MX types"),
        ({"k": 128}, "its k is 256 or 512"),
        ({"n": 256}, "each row of A and of W needs a thread"),
        ({"stages": 3}, "has 2 stages"),
        ({"routed": "on"}, "v3tdm does not gather routed rows"),
        ({"family": "gfx950"}, "only gfx1250 has v3tdm"),
    ],
)
def test_a_wrong_row_for_the_scaled_instructions_is_refused(changed_table, changes, complaint):
    row = {"family": "gfx1250", "pipeline": "v3tdm", "types": "mx", "general": 0, "stages": 2}
    row |= dict.fromkeys(("block_scales", "routed", "gated"), "off")
    row |= {"m": 64, "n": 128, "k": 256, "waves": 4}
    (tile,) = changed_table(**row)
    assert Instance(tile, tile.types[0]).launcher == "launch_gemm_scaled"
    with pytest.raises(GeneratorError, match=f"gemm.csv:2: .*{complaint}"):
        changed_table(**row | changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"types": "mxfp4"}, "16-bit elements by one MX format"),
        ({"types": "bf16xanymx"}, "16-bit elements by one MX format"),
        ({"k": 128}, "k is a multiple of 256"),
        ({"routed": "on", "gated": "on"}, "a gated n is at least 128"),
        ({"waves": 16, "m": 128}, "at most 32 sums"),
        ({"waves": 12, "n": 128}, "an n of 192"),
        ({"waves": 12, "n": 192, "m": 192}, "at most 80 sums"),
    ],
)
def test_a_wrong_row_for_mx_on_sm90_is_refused(changed_table, changes, complaint):
    row = {"family": "sm90", "pipeline": "v3", "types": "halfxmx", "general": 0, "stages": 3}
    row |= dict.fromkeys(("block_scales", "routed", "gated"), "off")
    row |= {"m": 32, "n": 64, "k": 512, "waves": 8}
    (tile,) = changed_table(**row)
    assert Instance(tile, tile.types[0]).launcher == "launch_gemm_specialized"
    with pytest.raises(GeneratorError, match=f"gemm.csv:2: .*{complaint}"):
        changed_table(**row | changes)


def test_a_table_must_serve_every_pair_and_name_no_kernel_twice():
    request = Request((FAMILIES["sm80"],))
    tiles = read_tiles()
    holed = [replace(row, types=tuple(p for p in row.types if p.a != "fp16")) for row in tiles]
    with pytest.raises(GeneratorError, match="no general row of sm80 for fp16xfp16, fp16xfp8,"):
        select_instances(holed, request)
    with pytest.raises(GeneratorError, match="two rows of the tile table both give"):
        select_instances(tiles * 2, request)
