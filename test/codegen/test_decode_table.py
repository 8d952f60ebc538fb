"""The decode kernel's table, and which of its instances a request gets."""

import re

import pytest

from codegen.diagnostics import GeneratorError
from codegen.families import FAMILIES
from codegen.forward.decode import read_decode_tiles

HEADER = "family, cache, qk, v, latent, m, n, waves, stages, blocks, q_regs"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("sm90, half, 128, 128, 0, 48, 48, 3, 2, 1, 1", "m must be 16 times"),
        ("sm90, half, 128, 128, 0, 64, 32, 4, 2, 1, 1", r"n must be a multiple of 16 \* m"),
        ("sm90, half, 64, 64, 0, 32, 32, 4, 2, 1, 1", "a multiple of 64 of v"),
        ("sm90, half, 128, 128, 0, 64, 64, 4, 1, 1, 1", "at least 2 stages"),
        ("sm80, half, 128, 128, 0, 64, 64, 4, 4, 1, 1", "131072 bytes"),
        ("gfx9, half, 128, 128, 0, 64, 64, 4, 2, 1, 1", "gfx9 has one stage"),
        ("gfx9, bytes, 576, 512, 0, 32, 32, 4, 1, 1, 1", "copy 64 rows at a time"),
    ],
)
def test_an_illegal_row_says_why(tmp_path, row, reason):
    (tmp_path / "tiles.csv").write_text(f"{HEADER}\n{row}\n")
    with pytest.raises(GeneratorError, match=reason):
        read_decode_tiles(tmp_path / "tiles.csv")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cache", ["half", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_every_cache_has_a_tile_for_the_widest_heads(family, cache):
    assert any(
        (tile.family.name, tile.cache) == (family, cache)
        and tile.head_dim_qk >= 576
        and tile.head_dim_v == 512
        and (cache == "half" or not tile.latent)
        for tile in read_decode_tiles()
    )


@pytest.mark.parametrize(("bucket", "size"), [(32, 64), (96, 128), (192, 256), (512, 576)])
def test_optdim_keeps_the_tightest_tile(listed, bucket, size):
    names = listed("--targets=sm_90a", "-a", "fwd_splitkv", f"--optdim={bucket}")
    halves = [name for name in names if "_decode_" in name and "_nsquant_" in name]
    assert [re.search(r"_d(\d+)_", name)[1] for name in halves] == [str(size)] * 2
