"""What a kernel must achieve. docs/amd.md states the same for users."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hip_audit import gemm_rules, scaled_rules
from hip_audit.assembly import Kind
from hip_audit.chips import CHIPS
from hip_audit.code_objects import Kernel


@dataclass(frozen=True)
class _Costs:
    """In instructions."""

    step: float
    score: float
    features: dict[str, float]  # More for each score.
    rounding_by_hand: float  # Likewise: to bf16, on a chip with no instruction for that.


# The ceiling allows each matrix instruction its operand reads and its share of the copies, and each
# score its softmax and features. A step of backward also finds its rows in five tensors, and brings
# its queries' LSE and delta.
_PER_PRODUCT = 3.0
_FORWARD = _Costs(0, 7, {"logits": 14, "bias": 3, "alibi": 3, "dropout": 11}, 1)
_BACKWARD = _Costs(140, 8, {"bias": 6, "dbias": 4, "alibi": 3, "dropout": 14}, 2)
_PER_ATOMIC = 2.0
_PER_PAGED_LOAD = 25.0  # Its row's entry in the table, its own address and its range check.
_ROUNDS_TO_BF16 = ("gfx950", "gfx1250")
_MOVES_ON_GFX908 = 6.0  # Its results lie in registers that no other instruction can use.
_SCRATCH_FOR_PARKING = 36

# The wait for a bias also ends the loads before it, so only one of the two products can hide any.
_LEAST_OVERLAP = 0.75
_LEAST_OVERLAP_WITH_BIAS = 0.3
_LEAST_OVERLAP_IN_BACKWARD = 0.65  # Its loads end before the product for dQ.
_NARROW_LOADS_IN_BACKWARD = 5  # A query's LSE and delta, and a head's slope, seed and offset.


def _scores(kernel: Kernel) -> float:
    """A lane's, in one step."""
    block = re.search(r"_b(\d+)x(\d+)x", kernel.instance)
    return int(block[1]) * int(block[2]) / kernel.threads if block else 0


def ceiling(kernel: Kernel) -> float:
    """On the main loop's other instructions per matrix instruction."""
    if scaled_rules.is_scaled(kernel):
        return scaled_rules.ceiling(kernel)
    if kernel.is_gemm:
        return gemm_rules.ceiling(kernel)
    costs = _BACKWARD if kernel.has("bwd") else _FORWARD
    per_score = costs.score + sum(more for word, more in costs.features.items() if kernel.has(word))
    if not kernel.has("fp16") and kernel.target not in _ROUNDS_TO_BF16:
        per_score += costs.rounding_by_hand
    if kernel.target == "gfx908":
        per_score += _MOVES_ON_GFX908
    per_step = costs.step + _PER_ATOMIC * sum("atomic" in each.opcode for each in kernel.loop)
    if kernel.has("pagedkv"):
        per_step += _PER_PAGED_LOAD * kernel.mix[Kind.GLOBAL]
    return _PER_PRODUCT + (per_score * _scores(kernel) + per_step) / max(kernel.mix[Kind.MATRIX], 1)


def _needs_matrix_unit(kernel: Kernel) -> bool:
    """Some kernels have no products, and forward does those of fp32 in float64."""
    if kernel.has("fwd") and kernel.has("fp32"):
        return False
    return not any(
        map(kernel.has, ("combine", "appendkv", "dot", "convert", "extras", "sum", "helper"))
    )


def _is_last_resort(kernel: Kernel) -> bool:
    """A general instance, or the one of decode that stands behind every 8-bit cache."""
    widest = (kernel.has("d576") or kernel.has("d640")) and not kernel.has("latent")
    return kernel.has("general") or (kernel.has("decode") and widest)


def _least_overlap(kernel: Kernel) -> float:
    # With wide heads and an address for each row, gfx908 has no registers to leave K in flight.
    wide = kernel.has("d192") or kernel.has("d256")
    crowded = kernel.target == "gfx908" and wide and kernel.has("pagedkv")
    if kernel.has("bias") or crowded:
        return _LEAST_OVERLAP_WITH_BIAS
    return _LEAST_OVERLAP_IN_BACKWARD if kernel.has("bwd") else _LEAST_OVERLAP


def _loads_whole_vectors(kernel: Kernel) -> bool:
    widths = [each.load_bits for each in kernel.loop if each.load_bits]
    if 128 not in widths:
        return False
    if kernel.is_gemm:
        return sum(width < 128 for width in widths) <= gemm_rules.narrow_loads(kernel)
    if kernel.has("bwd"):  # It reads a bias across the rows, one at a time.
        biases = _scores(kernel) if kernel.has("bias") else 0
        return sum(width < 128 for width in widths) <= _NARROW_LOADS_IN_BACKWARD + biases
    return min(widths) >= (64 if kernel.has("bias") else 128)  # A run of four biases.


def _narrow_instructions(kernel: Kernel, products: set[str]) -> Iterator[str]:
    chip = CHIPS[kernel.target]
    for opcode in sorted(products):
        if kernel.is_gemm:
            widest = gemm_rules.widest_instruction(kernel, opcode)
        else:
            widest = chip.widest_bf16 if "bf16" in opcode else chip.widest_f16
        if not re.search(rf"_{widest}\D", opcode):
            yield f"uses {opcode}, and {kernel.target} has {widest}"


def faults(kernel: Kernel) -> Iterator[str]:
    products = {each.opcode for each in kernel.loop if each.kind is Kind.MATRIX}
    if not products and _needs_matrix_unit(kernel):
        yield "has no loop of matrix instructions"
    if _is_last_resort(kernel):
        return
    # Between sequences the decode kernel parks scalars in the lanes of a vector register. The
    # compiler reserves a few bytes of scratch whenever it does that.
    parks = kernel.has("decode") and kernel.scratch_bytes <= _SCRATCH_FOR_PARKING
    if kernel.vector_spills or (not parks and (kernel.scalar_spills or kernel.scratch_bytes)):
        yield "spills or uses scratch"
    if not products:
        return

    if scaled_rules.is_scaled(kernel):
        yield from scaled_rules.faults(kernel)
    else:
        yield from _narrow_instructions(kernel, products)
        if kernel.has("decode"):  # Memory sets its pace, and its loop of products loads nothing.
            return
        if not _loads_whole_vectors(kernel):
            yield f"does not load {'A and W' if kernel.is_gemm else 'K and V'} 128 bits at a time"
    if kernel.overlap < _least_overlap(kernel):
        yield f"has loads in flight across only {kernel.overlap:.0%} of its matrix instructions"
    if kernel.others_per_product > ceiling(kernel):
        yield (
            f"has {kernel.others_per_product:.1f} other instructions per matrix instruction, over "
            f"its ceiling of {ceiling(kernel):.1f}"
        )
