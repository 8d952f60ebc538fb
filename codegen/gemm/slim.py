"""Which tiles sm_90a's kernel for a few tokens can be compiled for."""

from collections.abc import Iterator

from codegen.data_types import HALF
from codegen.forward.features import OFF
from codegen.gemm.tile import Tile

# The columns of a step, for each pair of types. A token's step must be whole lines of 128 bytes.
_DEPTHS = {
    **{(a, w): (64, 128) for a in HALF for w in (a, "e4m3")},
    **{(a, "mxfp4"): (128,) for a in HALF},
    ("e4m3", "e4m3"): (128,),
}


def slim_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    """The kernel itself asserts that its stages fit shared memory."""
    yield tile.family.name == "sm90", "only sm90 has v3slim"
    yield set(tile.features.values()) == {OFF}, "v3slim's block_scales, routed and gated are off"
    for pair in tile.types:
        yield pair in _DEPTHS, f"v3slim does not multiply {pair.name}"
        depths = _DEPTHS.get(pair, ())
        yield (
            tile.block_k in depths,
            f"v3slim's k is {' or '.join(map(str, depths))} for {pair.name}",
        )
    yield tile.block_m in (8, 16, 32), "v3slim's m is 8, 16 or 32"
    yield tile.block_n in range(16, 129, 16), "v3slim's n is a multiple of 16 up to 128"
    yield tile.blocks_per_cu == 1, "v3slim has one block on each compute unit"
