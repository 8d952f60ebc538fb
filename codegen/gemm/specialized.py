"""Which tiles sm_90a's own pipeline can be compiled for."""

from collections.abc import Iterator

from codegen.gemm.tile import Tile


def specialized_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    yield tile.family.v3 == "specialized", f"{tile.family.name} has no v3 of flatmm"
    yield tile.stages >= 2, "v3 needs at least 2 stages"
