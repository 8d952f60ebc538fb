"""Which tiles AMD's scaled pipeline can be compiled for. kernel/gemm/scaled*.hpp says why."""

from collections.abc import Iterator

from codegen.data_types import HALF
from codegen.forward.features import OFF
from codegen.gemm.operands import ANY_MX
from codegen.gemm.tile import Tile

_STRIPE_ROWS = 16


def scaled_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    """The kernel itself asserts that its stages fit shared memory."""
    threads = tile.waves * (64 if tile.family.name == "gfx950" else 32)
    for pair in tile.types:
        yield (
            pair.is_mx and pair.a not in (*HALF, ANY_MX),
            f"v3 of flatmm on {tile.family.name} multiplies two named MX types",
        )
    yield tile.block_scales is OFF, "MX has scales of its own"
    yield tile.stages == 2, "the scaled pipeline has 2 stages"
    yield tile.block_m in (16, 32, 64, 128, 256), "its m is a power of two from 16 to 256"
    yield tile.block_n in (64, 128, 256), "its n is 64, 128 or 256"
    yield tile.block_k in (256, 512), "its k is 256 or 512"
    yield threads in (128, 256, 512), "it has 128, 256 or 512 threads"
    yield tile.block_n % (_STRIPE_ROWS * tile.waves) == 0, "n must be a multiple of waves * 16"
    yield max(tile.block_m, tile.block_n) <= threads, "each row of A and of W needs a thread"
    yield not tile.tensor_copies or tile.routed is OFF, "v3tdm does not gather routed rows"
