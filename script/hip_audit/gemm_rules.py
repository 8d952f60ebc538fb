"""What the rules allow an instance of GEMM. All of it follows from the types and the tile."""

import re

from hip_audit.assembly import Kind
from hip_audit.chips import CHIPS
from hip_audit.code_objects import Kernel

_TILE = re.compile(r"flatmm_(?P<a>\w+?)(?<!m)x(?P<w>\w+?)_b(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)_")
_SCALE_BLOCK = 128
_MX_BLOCK = 32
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
# An MX element. W's are for both orders of a block's bits together, as the loop holds both.
_PER_DECODED_A = {"mxfp4": 3.5, "mxfp6": 6, "mxfp8": 8}
_PER_DECODED_W = {"mxfp4": 6.5, "mxfp6": 11.5, "mxfp8": 11}
_PER_CONVERTED_W = {"mxfp4": 5, "mxfp6": 5.5, "mxfp8": 2.5}
_CONVERTS_MX = ("gfx950", "gfx1250")


def _multiplies_bytes(kernel: Kernel) -> bool:
    tile = _TILE.match(kernel.instance)
    return tile is not None and tile["a"] in CHIPS[kernel.target].byte_types


def widest_instruction(kernel: Kernel, opcode: str) -> str:
    """As an opcode spells it. Packed weights come in stripes of 16 rows."""
    fp16, bf16, byte = CHIPS[kernel.target].stripe_depths
    if not _multiplies_bytes(kernel):
        return f"16x16x{bf16 if 'bf16' in opcode else fp16}"
    return f"16x16x{byte}" + (" for 8 bits" if opcode.endswith("f16") else "")


def _scale_blocks(kernel: Kernel, k: int) -> int:
    """Of floats, in a step."""
    return 0 if kernel.has("nblockscale") else k // _SCALE_BLOCK


def narrow_loads(kernel: Kernel) -> float:
    """Those of a step that may be under 128 bits: scales, and the end of a block of FP6."""
    if not (tile := _TILE.match(kernel.instance)):
        return 0
    m, n, k = map(int, tile.group("m", "n", "k"))
    per_block = {"mxfp4": 1, "mxfp6": 2, "mxfp8": 1}
    per_row = per_block.get(tile["a"], 0) * m + per_block.get(tile["w"], 0) * n
    return _scale_blocks(kernel, k) + per_row * k / _MX_BLOCK / kernel.threads


def _bytes_of(dtype: str) -> float:
    if dtype in _PER_DECODED_W:
        return int(dtype[-1]) / 8
    return 2 if dtype in ("fp16", "bf16") else 1


def _per_widened(dtype: str, target: str) -> float:
    if dtype in _PER_DECODED_W:
        return (_PER_CONVERTED_W if target in _CONVERTS_MX else _PER_DECODED_W)[dtype]
    if dtype in CHIPS[target].byte_types:
        return _PER_WIDENED
    return _PER_FNUZ_BY_HAND if dtype.endswith("fnuz") else _PER_WIDENED_BY_HAND


def ceiling(kernel: Kernel) -> float:
    """On the main loop's other instructions per matrix instruction."""
    if not (tile := _TILE.match(kernel.instance)):
        return 0
    a_bytes, w_bytes = map(_bytes_of, tile.group("a", "w"))
    operand_bytes = 1 if _multiplies_bytes(kernel) else 2
    m, n, k = map(int, tile.group("m", "n", "k"))
    a, w = m * k / kernel.threads, n * k / kernel.threads  # The elements that a lane loads.
    blocks = _scale_blocks(kernel, k)

    accesses = (a + m * k / kernel.wave_size) * operand_bytes / _VECTOR_BYTES
    loads = (a * a_bytes + w * w_bytes) / _VECTOR_BYTES
    per_w = _per_widened(tile["w"], kernel.target)
    per_a = _PER_DECODED_A.get(tile["a"], per_w)
    per_sum = _PER_SCALED_SUM + _MOVES_ON_GFX908 * (kernel.target == "gfx908")
    per_step = (
        _PER_STEP
        + _PER_LDS_ACCESS * (accesses + blocks * m / _STRIP_ROWS)
        + _PER_LOAD * (loads + narrow_loads(kernel))
        + per_sum * blocks * m * n / kernel.threads
        + per_a * a * (a_bytes < operand_bytes)
        + per_w * w * (w_bytes < operand_bytes)
    )
    return per_step / max(kernel.mix[Kind.MATRIX], 1)
