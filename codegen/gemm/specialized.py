"""Which tiles sm_90a's own pipeline can be compiled for."""

from collections.abc import Iterator

from codegen.data_types import HALF
from codegen.forward.features import DYNAMIC, OFF
from codegen.gemm.operands import ANY_MX, size_bytes
from codegen.gemm.tile import Tile

_TYPES = (*HALF, "e4m3", "e5m2")
_PANEL_BYTES = 128
_SLAB_CHANNELS = 64
_GROUP_WAVES = 4
_QUAD_COLUMNS = 128


def _plain_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    for a, w in tile.types:
        yield a == w and a in _TYPES, f"v3 multiplies two of the same of {', '.join(_TYPES)}"
        panels = (1, 2) if a in HALF else (1,)
        depths = [count * _PANEL_BYTES // size_bytes(a) for count in panels]
        yield tile.block_k in depths, f"v3's k is {' or '.join(map(str, depths))} for {a}"
    yield tile.waves in (4, 8, 12), "v3 has 4, 8 or 12 waves"
    slab_of_each = tile.waves // _GROUP_WAVES * _SLAB_CHANNELS
    yield tile.block_n in (slab_of_each, 2 * slab_of_each), "v3's n is 16 or 32 for each wave"
    yield tile.gated is OFF or tile.block_n == 2 * slab_of_each, "a gated n is 32 for each wave"
    most = 96 if tile.waves == 12 else 160
    sums = tile.block_m * tile.block_n // (32 * tile.waves)
    yield sums <= most, f"a lane of {tile.waves} waves holds at most {most} sums"


def _mx_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    """Groups of waves that are left without channels form more teams, which divide k."""
    for a, w in tile.types:
        yield a in HALF and w != ANY_MX, "v3 multiplies 16-bit elements by one MX format"
    yield tile.waves in (4, 8, 12, 16), "v3 has 4, 8, 12 or 16 waves for MX"
    if tile.waves == 12:
        yield tile.block_n == 192 and tile.gated is OFF, "12 waves have an n of 192, and no gates"
    else:
        yield tile.block_n in (64, 128, 256), "v3's n is 64, 128 or 256 for MX"
    yield tile.block_n <= 32 * tile.waves, "v3's n is at most 32 for each wave"
    least_n = _SLAB_CHANNELS * (1 if tile.gated is OFF else 2)  # Of a group.
    yield tile.block_n >= least_n, "a gated n is at least 128"
    teams = max(tile.waves // _GROUP_WAVES * least_n // tile.block_n, 1)
    unit = teams * _QUAD_COLUMNS
    yield tile.block_k % unit == 0, f"v3's k is a multiple of {unit} for these waves and n"
    most = {12: 80, 16: 32}.get(tile.waves, 128)
    sums = tile.block_m * tile.block_n * teams // (32 * tile.waves)
    yield sums <= most, f"a lane of {tile.waves} waves holds at most {most} sums"


def specialized_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    """The kernel itself asserts that its stages fit shared memory."""
    yield tile.family.v3 == "specialized", f"{tile.family.name} has no v3 of flatmm"
    yield tile.stages >= 2, "v3 needs at least 2 stages"
    yield DYNAMIC not in (tile.block_scales, tile.routed), "v3's block_scales and routed are fixed"
    yield tile.block_m in (16, *range(32, 257, 32)), "v3's m is 16, or a multiple of 32 up to 256"
    is_mx = all(pair.is_mx for pair in tile.types)
    yield from _mx_rules(tile) if is_mx else _plain_rules(tile)
