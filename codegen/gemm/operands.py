"""The pairs of types that a product's A and W can have."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from codegen.data_types import DATA_TYPES, HALF

ANY_8_BIT = "any8"  # As kiln::kAny8Bit: the kernel reads from the call which one it is.
_8_BIT = tuple(name for name, dtype in DATA_TYPES.items() if dtype.size_bytes == 1)
_SETS = {"half": HALF, **{name: (name,) for name in (*HALF, *_8_BIT, ANY_8_BIT)}}


def size_bytes(dtype: str) -> int:
    return 1 if dtype == ANY_8_BIT else DATA_TYPES[dtype].size_bytes


def as_cpp(dtype: str) -> str:
    return "kAny8Bit" if dtype == ANY_8_BIT else f"DataType::{DATA_TYPES[dtype].enumerator}"


class Operands(NamedTuple):
    a: str
    w: str

    @property
    def name(self) -> str:
        return "x".join(each if each == ANY_8_BIT else DATA_TYPES[each].words[0] for each in self)

    @property
    def is_valid(self) -> bool:
        """A has the weight's type, or is one to which 8-bit weights are widened."""
        return self.a == self.w or (self.a in HALF and self.w not in HALF)

    @property
    def calls(self) -> list["Operands"]:
        """The pairs of the calls that a kernel of this pair takes."""
        choices = (_8_BIT if each == ANY_8_BIT else (each,) for each in self)
        return [pair for pair in map(Operands._make, product(*choices)) if pair.is_valid]


ALL_CALLS = [
    pair for pair in map(Operands._make, product((*HALF, *_8_BIT), repeat=2)) if pair.is_valid
]


def _parse_item(item: str) -> Iterator[Operands]:
    a, crossed, w = item.partition("x")
    if a not in _SETS or (crossed and w not in _SETS):
        raise ValueError(f"'{item}' is not A or AxW, with each one of {', '.join(_SETS)}")
    for a_type in _SETS[a]:
        for w_type in _SETS[w] if crossed else (a_type,):
            if not Operands(a_type, w_type).is_valid:
                raise ValueError(f"no call multiplies {a_type} by {w_type}")
            yield Operands(a_type, w_type)


def parse_operands(cell: str) -> tuple[Operands, ...]:
    """A list with spaces between its items, or '-' for none."""
    return tuple(pair for item in cell.split() if item != "-" for pair in _parse_item(item))
