"""What the rules allow an instance of GEMM. All of it follows from the types and the tile."""

import re

from hip_audit.assembly import Kind
from hip_audit.chips import CHIPS
from hip_audit.code_objects import Kernel

_TILE = re.compile(r"flatmm_(?P<a>\w+?)x(?P<w>\w+?)_b(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)_")
_SCALE_BLOCK = 128
_VECTOR_BYTES = 16
_STRIP_ROWS = 16

# In instructions.
_PER_STEP = 20
_PER_LDS_ACCESS = 1.5
_PER_LOAD = 6  # From global memory, with its address and its range check.
_PER_SCALED_SUM = 1.5
_MOVES_ON_GFX908 = 1  # More for each of those, as only matrix instructions can use their results.
_PER_WIDENED = 2  # An element, where the chip converts its type.
_PER_WIDENED_BY_HAND = 6
_PER_FNUZ_BY_HAND = 8


def _multiplies_bytes(kernel: Kernel) -> bool:
    tile = _TILE.match(kernel.instance)
    return tile is not None and tile["a"] in CHIPS[kernel.target].byte_types


def widest_instruction(kernel: Kernel, opcode: str) -> str:
    """As an opcode spells it. Packed weights come in stripes of 16 rows."""
    fp16, bf16, byte = CHIPS[kernel.target].stripe_depths
    if not _multiplies_bytes(kernel):
        return f"16x16x{bf16 if 'bf16' in opcode else fp16}"
    return f"16x16x{byte}" + (" for 8 bits" if opcode.endswith("f16") else "")


def scale_blocks(kernel: Kernel) -> int:
    """In a step."""
    tile = _TILE.match(kernel.instance)
    return int(tile["k"]) // _SCALE_BLOCK if tile and not kernel.has("nblockscale") else 0


def _per_widened(dtype: str, target: str) -> float:
    if dtype in CHIPS[target].byte_types:
        return _PER_WIDENED
    return _PER_FNUZ_BY_HAND if dtype.endswith("fnuz") else _PER_WIDENED_BY_HAND


def ceiling(kernel: Kernel) -> float:
    """On the main loop's other instructions per matrix instruction."""
    if not (tile := _TILE.match(kernel.instance)):
        return 0
    a_bytes, w_bytes = (2 if dtype in ("fp16", "bf16") else 1 for dtype in tile.group("a", "w"))
    operand_bytes = 1 if _multiplies_bytes(kernel) else 2
    m, n, k = map(int, tile.group("m", "n", "k"))
    a, w = m * k / kernel.threads, n * k / kernel.threads  # The elements that a lane loads.
    blocks = scale_blocks(kernel)

    accesses = (a + m * k / kernel.wave_size) * operand_bytes / _VECTOR_BYTES
    loads = (a * a_bytes + w * w_bytes) / _VECTOR_BYTES
    widened = a * (a_bytes < operand_bytes) + w * (w_bytes < operand_bytes)
    per_sum = _PER_SCALED_SUM + _MOVES_ON_GFX908 * (kernel.target == "gfx908")
    per_step = (
        _PER_STEP
        + _PER_LDS_ACCESS * (accesses + blocks * m / _STRIP_ROWS)
        + _PER_LOAD * (loads + blocks)
        + per_sum * blocks * m * n / kernel.threads
        + _per_widened(tile["w"], kernel.target) * widened
    )
    return per_step / max(kernel.mix[Kind.MATRIX], 1)
