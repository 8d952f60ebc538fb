"""What an instance of GEMM on the scaled matrix instructions must achieve."""

import re
from collections import deque
from collections.abc import Iterator

from hip_audit.assembly import Instruction, Kind
from hip_audit.code_objects import Kernel

_NAME = re.compile(
    r"flatmm_mxfp(?P<a>\d)xmxfp(?P<w>\d)_b(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)_\w+_v3_\w+_gfx\d+"
)
_PRODUCT = re.compile(r"v_(mfma|wmma)_scale_f32_16x16x128_f8f6f4")
_MFMA_FORMAT_BITS = {"0": 8, "2": 6, "4": 4}
_MX_BLOCK = 32
_LEAST_OVERLAP = 0.75

# In instructions.
_PER_STEP = 45
_PER_LDS_READ = 1.5  # With its share of the scales' shifts.
_PER_LOAD = 3  # Of a scale, with its address and its store; or of W.
_PER_COPY = {"gfx950": 2, "gfx1250": 7}  # Of A, which gfx1250 must check against its range itself.


def is_scaled(kernel: Kernel) -> bool:
    return _NAME.fullmatch(kernel.instance) is not None


def _sizes(kernel: Kernel) -> list[int]:
    """The bits of A and of W, and the tile's m, n and k."""
    return [int(each) for each in _NAME.findall(kernel.instance)[0]]


def _is_copy(instruction: Instruction) -> bool:
    """From global memory straight to LDS."""
    text = f"{instruction.opcode} {instruction.operands}"
    return instruction.kind is Kind.GLOBAL and re.search(r"[ _]lds(\b|_)", text) is not None


def _operand_bits(product: Instruction) -> tuple[int, int]:
    """Of its first and second operand. FP8 is the default, and is not spelled."""
    if "mfma" in product.opcode:
        codes = dict(re.findall(r"(cbsz|blgp):(\d)", product.operands))
        first, second = (_MFMA_FORMAT_BITS.get(codes.get(key, "0"), 0) for key in ("cbsz", "blgp"))
    else:
        names = dict(re.findall(r"matrix_([ab])_fmt:MATRIX_FMT_(\w+)", product.operands))
        bits = {"FP8": 8, "FP6": 6, "FP4": 4}
        first, second = (bits.get(names.get(key, "FP8"), 0) for key in "ab")
    return first, second


def _with_copies_in_flight(kernel: Kernel) -> list[Instruction]:
    """Those of the loop's instructions that issue while a copy of A may be on its way."""
    counter = next((each.counter for each in kernel.loop if _is_copy(each)), None)
    in_flight: deque[Instruction] = deque()  # Loads of one counter end in order.
    for _ in range(2):  # The second turn inherits the first one's loads.
        found = []
        for each in kernel.loop:
            left = each.loads_left_in_flight
            if each.kind is Kind.GLOBAL and each.counter == counter:
                in_flight.append(each)
            elif left is not None and each.counter == counter:
                in_flight = deque(deque(in_flight, maxlen=left))
            elif any(map(_is_copy, in_flight)):
                found.append(each)
    return found


def ceiling(kernel: Kernel) -> float:
    """On the main loop's other instructions per matrix instruction."""
    a_bits, w_bits, m, n, k = _sizes(kernel)
    reads = m * k * a_bits / kernel.wave_size / (64 if a_bits == 6 else 128)
    loads = (
        n * k * w_bits / (96 if w_bits == 6 else 128) + (m + n) * k / _MX_BLOCK
    ) / kernel.threads
    per_step = (
        _PER_STEP
        + _PER_LDS_READ * (reads + (m + n / 4) * k / (16 * 128))
        + _PER_LOAD * loads
        + _PER_COPY[kernel.target] * (m * k * a_bits / 128 / kernel.threads + 1)
    )
    return per_step / max(kernel.mix[Kind.MATRIX], 1)


def faults(kernel: Kernel) -> Iterator[str]:
    """Beside the rules on spills and on the ceiling, which every kernel has."""
    a_bits, w_bits, m, n, k = _sizes(kernel)
    products = [each for each in kernel.loop if each.kind is Kind.MATRIX]
    if not all(_PRODUCT.fullmatch(each.opcode) for each in products):
        yield "multiplies by other than the scaled 16x16x128 instruction"
    elif {_operand_bits(each) for each in products} != {(w_bits, a_bits)}:
        yield "gives the scaled instruction other formats than its own"

    copies = [each for each in kernel.loop if _is_copy(each)]
    if {each.counter == "tensor" for each in copies} != {kernel.has("tdm")}:
        yield f"does not bring A to LDS by {'tensor' if kernel.has('tdm') else 'direct'} loads"
        return
    narrow = [each for each in kernel.loop if 0 < each.load_bits < (64 if w_bits == 6 else 128)]
    if len(narrow) > sum(-(-rows * k // _MX_BLOCK // kernel.threads) for rows in (m, n)):
        yield "does not load A and W 128 bits at a time"

    overlapped = _with_copies_in_flight(kernel)
    if any(each.opcode.startswith("s_barrier") for each in overlapped):
        yield "reaches its barrier with a copy of A in flight"
    share = sum(each.kind is Kind.MATRIX for each in overlapped) / len(products)
    if share < _LEAST_OVERLAP:
        yield f"has A's copies in flight across only {share:.0%} of its matrix instructions"
