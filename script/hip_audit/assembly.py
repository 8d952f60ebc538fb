"""A kernel's instructions, and the path that its main loop usually takes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import pairwise
from operator import itemgetter


class Kind(Enum):
    MATRIX = "matrix"
    VECTOR = "vector"
    SCALAR = "scalar"
    LDS = "lds"
    GLOBAL = "global"
    WAIT = "wait"


# The first match wins.
_KINDS = (
    ("v_mfma|v_wmma", Kind.MATRIX),
    ("v_", Kind.VECTOR),
    ("ds_", Kind.LDS),
    ("s_wait|s_nop|s_barrier|s_delay|s_clause|s_set_vgpr_msb", Kind.WAIT),
    ("s_", Kind.SCALAR),
    ("", Kind.GLOBAL),
)
_LINE = re.compile(r"(?m)^\t(\w+) *(.*?) *// ([0-9A-F]+):[ 0-9A-F]*(?:<.*\+0x(\w+)>)?")


@cache
def _kind_of(opcode: str) -> Kind:
    return next(kind for prefix, kind in _KINDS if re.match(prefix, opcode))


@cache
def _load_bits(opcode: str) -> int:
    if not re.match("(buffer|global|flat)_load", opcode):
        return 0
    if width := re.search(r"_b(\d+)$", opcode):
        return int(width[1])
    if dwords := re.search(r"dwordx(\d)", opcode):
        return 32 * int(dwords[1])
    return 32


@dataclass(frozen=True)
class Instruction:
    opcode: str
    operands: str
    branch_to: int | None  # An index among the kernel's instructions.

    @property
    def kind(self) -> Kind:
        return _kind_of(self.opcode)

    @property
    def load_bits(self) -> int:
        """What a lane loads from global memory, in words at least; 0 if it is no such load."""
        return _load_bits(self.opcode)

    @property
    def counter(self) -> str:
        """Which count of loads it raises or waits for. gfx1250 counts those to LDS apart."""
        return next((each for each in ("async", "tensor") if each in self.opcode), "load")

    @property
    def loads_left_in_flight(self) -> int | None:
        """None unless it waits for global loads."""
        if self.opcode in ("s_wait_loadcnt", "s_wait_asynccnt", "s_wait_tensorcnt"):
            return int(self.operands, 0)
        if self.opcode == "s_wait_loadcnt_dscnt":
            return int(self.operands, 0) >> 8
        count = self.opcode == "s_waitcnt" and re.search(r"vmcnt\((\d+)\)", self.operands)
        return int(count[1]) if count else None


def parse(disassembly: str) -> list[Instruction]:
    """From what llvm-objdump prints of one function."""
    lines = _LINE.findall(disassembly)
    index_at = {int(line[2], 16) - int(lines[0][2], 16): i for i, line in enumerate(lines)}
    return [
        Instruction(opcode, operands, index_at.get(int(offset, 16)) if offset else None)
        for opcode, operands, _, offset in lines
    ]


_Graph = dict[range, list[range]]


def _basic_blocks(code: list[Instruction]) -> _Graph:
    """Each run of instructions without a branch, and the runs that can follow it."""
    starts = {0, len(code)}
    for i, instruction in enumerate(code):
        if instruction.branch_to is not None:
            starts |= {i + 1, instruction.branch_to}
        elif instruction.opcode == "s_endpgm":
            starts.add(i + 1)
    ordered = sorted(starts)
    block_at = {start: range(start, stop) for start, stop in pairwise(ordered)}

    def successors(block: range) -> list[range]:
        last = code[block[-1]]
        falls_to = None if last.opcode in ("s_branch", "s_endpgm") else block.stop
        return [block_at[i] for i in (falls_to, last.branch_to) if i is not None and i in block_at]

    return {block: successors(block) for block in block_at.values()}


# Lower is better: most matrix instructions, then most work on whole tiles, then shortest.
_Cost = tuple[int, int, int]
_Way = tuple[_Cost, list[range]]
_FEWEST_SCORES = 8  # Of a lane in one step.


def _cost(run: list[Instruction]) -> _Cost:
    copies = sum(
        each.load_bits > 32
        or each.opcode.startswith(("ds_write", "ds_store"))
        or "atomic" in each.opcode
        for each in run
    )
    # A soft cap's tanh takes one for each score, and rescaling only one or two for each row.
    exponentials = sum(each.opcode.startswith(("v_exp", "v_tanh")) for each in run)
    tile_work = copies + (exponentials >= _FEWEST_SCORES)
    return -sum(each.kind is Kind.MATRIX for each in run), -tile_work, len(run)


def _postorder(head: range, successors: _Graph) -> Iterator[range]:
    seen, stack = {head}, [head]
    while stack:
        unseen = next((each for each in successors[stack[-1]] if each not in seen), None)
        if unseen is None:
            yield stack.pop()
        else:
            seen.add(unseen)
            stack.append(unseen)


def _best_turn(head: range, successors: _Graph, costs: dict[range, _Cost]) -> _Way | None:
    """From the head back to it. An inner loop is passed once."""
    ways: dict[range, _Way] = {}
    for block in _postorder(head, successors):
        onward = [((0, 0, 0), []) if each == head else ways.get(each) for each in successors[block]]
        if best := min(filter(None, onward), key=itemgetter(0), default=None):
            (a, b, c), own = best[0], costs[block]
            ways[block] = (a + own[0], b + own[1], c + own[2]), [block, *best[1]]
    return ways.get(head)


def _bare_cost(run: list[Instruction]) -> _Cost:
    return -sum(each.kind is Kind.MATRIX for each in run), 0, len(run)


def main_loop(
    code: list[Instruction], products_alone: bool = False, every_branch: bool = False
) -> list[Instruction]:
    """One turn of the loop with the most matrix instructions; empty if no loop has any.

    It is the shortest way round that does all the products, copies and exponentials. So it leaves
    out what only some blocks of keys need: masking, and rescaling the output. With
    `products_alone` it need do nothing but the products, which leaves out a loop over tiles. With
    `every_branch` it also has all that this way jumps over.
    """
    successors = _basic_blocks(code)
    cost_of = _bare_cost if products_alone else _cost
    costs = {block: cost_of(code[block.start : block.stop]) for block in successors}
    turns = (_best_turn(block, successors, costs) for block, cost in costs.items() if cost[0] < 0)
    _, blocks = min(filter(None, turns), key=itemgetter(0), default=(None, []))
    if every_branch and blocks:
        return code[min(each.start for each in blocks) : max(each.stop for each in blocks)]
    return [code[i] for block in blocks for i in block]


def products_under_loads(loop: list[Instruction]) -> int:
    """How many of the loop's matrix instructions issue while a global load may be in flight."""
    in_flight: Counter[str] = Counter()
    for _ in range(2):  # The second turn inherits the first one's loads.
        covered = 0
        for instruction in loop:
            if instruction.load_bits:
                in_flight[instruction.counter] += 1
            elif (left := instruction.loads_left_in_flight) is not None:
                in_flight[instruction.counter] = min(in_flight[instruction.counter], left)
            elif instruction.kind is Kind.MATRIX and in_flight.total():
                covered += 1
    return covered
