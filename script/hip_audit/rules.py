"""What a kernel must achieve. docs/amd.md states the same for users."""

import re
from collections.abc import Iterator

from hip_audit.assembly import Kind
from hip_audit.chips import CHIPS
from hip_audit.code_objects import Kernel

# The ceiling allows each matrix instruction its operand reads and its share of the copies, and each
# score its softmax and features.
_PER_PRODUCT = 3.0
_PER_SCORE = 7.0
_MORE_PER_SCORE = {"logits": 14.0, "bias": 3.0, "alibi": 3.0, "dropout": 11.0}
_PER_PAGED_LOAD = 25.0  # Its row's entry in the table, its own address and its range check.
_ROUNDING_BY_HAND = 1.0  # Of a probability to bf16, on a chip with no instruction for that.
_ROUNDS_TO_BF16 = ("gfx950", "gfx1250")
_MOVES_ON_GFX908 = 6.0  # Its results lie in registers that no other instruction can use.
_SCRATCH_FOR_PARKING = 36

# The wait for a bias also ends the loads before it, so only one of the two products can hide any.
_LEAST_OVERLAP = 0.75
_LEAST_OVERLAP_WITH_BIAS = 0.3


def ceiling(kernel: Kernel) -> float:
    """On the main loop's other instructions per matrix instruction."""
    block = re.search(r"_b(\d+)x(\d+)x", kernel.instance)
    scores = int(block[1]) * int(block[2]) / kernel.threads if block else 0
    per_score = _PER_SCORE + sum(more for word, more in _MORE_PER_SCORE.items() if kernel.has(word))
    if not kernel.has("fp16") and kernel.target not in _ROUNDS_TO_BF16:
        per_score += _ROUNDING_BY_HAND
    if kernel.target == "gfx908":
        per_score += _MOVES_ON_GFX908
    paging = _PER_PAGED_LOAD * kernel.mix[Kind.GLOBAL] if kernel.has("pagedkv") else 0
    return _PER_PRODUCT + (per_score * scores + paging) / max(kernel.mix[Kind.MATRIX], 1)


def _needs_matrix_unit(kernel: Kernel) -> bool:
    """Some kernels have no products, and forward does those of fp32 in float64."""
    if kernel.has("fwd") and kernel.has("fp32"):
        return False
    return not any(map(kernel.has, ("combine", "appendkv", "dot", "convert", "extras")))


def _least_overlap(kernel: Kernel) -> float:
    # With wide heads and an address for each row, gfx908 has no registers to leave K in flight.
    wide = kernel.has("d192") or kernel.has("d256")
    crowded = kernel.target == "gfx908" and wide and kernel.has("pagedkv")
    return _LEAST_OVERLAP_WITH_BIAS if kernel.has("bias") or crowded else _LEAST_OVERLAP


def faults(kernel: Kernel) -> Iterator[str]:
    products = {each.opcode for each in kernel.loop if each.kind is Kind.MATRIX}
    if not products and _needs_matrix_unit(kernel):
        yield "has no loop of matrix instructions"
    if kernel.has("general"):
        return
    # Between sequences the decode kernel parks scalars in the lanes of a vector register. The
    # compiler reserves a few bytes of scratch whenever it does that.
    parks = kernel.has("decode") and kernel.scratch_bytes <= _SCRATCH_FOR_PARKING
    if kernel.vector_spills or (not parks and (kernel.scalar_spills or kernel.scratch_bytes)):
        yield "spills or uses scratch"
    if not products:
        return

    chip = CHIPS[kernel.target]
    for opcode in sorted(products):
        widest = chip.widest_bf16 if "bf16" in opcode else chip.widest_f16
        if not re.search(rf"_{widest}\D", opcode):
            yield f"uses {opcode}, and {kernel.target} has {widest}"
    if kernel.has("decode"):  # Memory sets its pace, and its loop of products loads nothing.
        return
    widths = {each.load_bits for each in kernel.loop} - {0}
    # A lane's run of four biases is 64 bits.
    if 128 not in widths or min(widths) < (64 if kernel.has("bias") else 128):
        yield "does not load K and V 128 bits at a time"
    if kernel.overlap < _least_overlap(kernel):
        yield f"has loads in flight across only {kernel.overlap:.0%} of its matrix instructions"
    if kernel.others_per_product > ceiling(kernel):
        yield (
            f"has {kernel.others_per_product:.1f} other instructions per matrix instruction, over "
            f"its ceiling of {ceiling(kernel):.1f}"
        )
