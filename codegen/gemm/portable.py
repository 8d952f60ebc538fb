"""Which tiles the portable pipeline can be compiled for."""

from collections.abc import Iterator

from codegen.gemm.tile import Tile


def portable_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    yield tile.block_m % 16 == 0, "m must be a multiple of 16"
    yield tile.block_n % (16 * tile.waves) == 0, "n must be a multiple of waves * 16"
