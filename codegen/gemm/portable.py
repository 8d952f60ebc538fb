"""Which tiles the portable pipeline can be compiled for. kernel/gemm/portable*.hpp says why."""

from collections.abc import Iterator

from codegen.forward.features import OFF
from codegen.gemm.operands import Operands, size_bytes
from codegen.gemm.tile import Tile

_STRIPE_ROWS = 16
_VECTOR_BYTES = 16
_PANEL_BYTES = 128
_SCALE_BLOCK = 128
_MX_BLOCK = 32
# The 8-bit types that a family's matrix instructions take.
_OCP = ("e4m3", "e5m2")
_BYTE_OPERANDS = {"gfx9": ("e4m3fnuz", "e5m2fnuz"), "gfx950": _OCP, "gfx12": _OCP, "gfx1250": _OCP}


def _rules_of_pair(tile: Tile, pair: Operands, threads: int) -> Iterator[tuple[bool, str]]:
    a_bytes = size_bytes(pair.a)
    operand_bytes = 1 if pair.a in _BYTE_OPERANDS.get(tile.family.name, ()) else 2
    if pair.is_mx and a_bytes == 1:
        yield (
            tile.block_m * tile.block_k >= threads * _MX_BLOCK,
            "a step must have a block of A for each thread",
        )
    yield tile.block_k * size_bytes(pair.w) >= _PANEL_BYTES, f"k is at least {_PANEL_BYTES} bytes"
    yield (
        tile.block_m * tile.block_k * a_bytes >= threads * _VECTOR_BYTES,
        "a step must have a vector of A for each thread",
    )
    if tile.family.async_copies and a_bytes == operand_bytes and not tile.general:
        yield tile.stages == 2, "asynchronous copies need 2 stages"

    stage_bytes = tile.block_m * tile.block_k * operand_bytes
    if tile.block_scales is not OFF and size_bytes(pair.w) == 1 and not pair.is_mx:
        scales = tile.block_m + tile.block_n // (1 if tile.general else _STRIPE_ROWS)
        yield scales <= threads, "each of a block's scales needs a thread"
        stage_bytes += -(-scales * 4 * tile.block_k // _SCALE_BLOCK // _PANEL_BYTES) * _PANEL_BYTES
    yield (
        tile.stages * stage_bytes <= tile.family.shared_limit_bytes,
        "the stages must fit shared memory",
    )


def portable_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    threads = tile.waves * (64 if tile.family.name in ("gfx9", "gfx950") else 32)
    yield (
        tile.block_m in (16, 32, 64, 128, 256),
        "m must be a multiple of 16, and a power of two up to 256",
    )
    yield tile.block_n % (_STRIPE_ROWS * tile.waves) == 0, "n must be a multiple of waves * 16"
    yield tile.block_n in (64, 128, 256), "v2's n is 64, 128 or 256"
    yield tile.block_k in (64, 128, 256, 512), "v2's k is 64, 128, 256 or 512"
    yield tile.stages in (1, 2), "v2 has 1 or 2 stages"
    yield threads in (128, 256, 512), "v2 has 128, 256 or 512 threads"
    yield max(tile.block_m, tile.block_n) <= threads, "each row of A and of W needs a thread"
    for pair in tile.types:
        yield from _rules_of_pair(tile, pair, threads)
