"""The pairs of types that a product's A and W can have."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from codegen.data_types import DATA_TYPES, HALF

ANY_8_BIT = "any8"  # As kiln::kAny8Bit: the kernel reads from the call which one it is.
_8_BIT = tuple(name for name, dtype in DATA_TYPES.items() if dtype.size_bytes == 1)
_OTHER_KIND = {"e4m3": "e4m3fnuz", "e4m3fnuz": "e4m3", "e5m2": "e5m2fnuz", "e5m2fnuz": "e5m2"}
ANY_MX = "anymx"  # The same for the MX formats.
_MX = {"mxfp8": ("kE4m3", 8), "mxfp6": ("kE2m3", 6), "mxfp4": ("kE2m1", 4)}
_ANY = {ANY_8_BIT: _8_BIT, ANY_MX: tuple(_MX)}
_SETS = {
    "half": HALF,
    "mx": tuple(_MX),
    **{name: (name,) for name in (*HALF, *_8_BIT, *_MX, *_ANY)},
}


def size_bits(dtype: str) -> int:
    """The most, if the kernel reads the type from the call."""
    if dtype in _MX:
        return _MX[dtype][1]
    return 8 if dtype in _ANY else 8 * DATA_TYPES[dtype].size_bytes


def size_bytes(dtype: str) -> int:
    """Rounded up."""
    return -(-size_bits(dtype) // 8)


def as_cpp(dtype: str) -> str:
    if dtype in _ANY:
        return "kAny8Bit"
    return f"DataType::{_MX[dtype][0] if dtype in _MX else DATA_TYPES[dtype].enumerator}"


class Operands(NamedTuple):
    a: str
    w: str

    @property
    def name(self) -> str:
        return "x".join(DATA_TYPES[each].words[0] if each in DATA_TYPES else each for each in self)

    @property
    def is_mx(self) -> bool:
        return self.w in _MX or self.w == ANY_MX

    @property
    def is_valid(self) -> bool:
        """A has the weight's type, or is one to which weights are widened, or mixes MX types."""
        widens = self.a in HALF and self.w not in HALF
        return self.a == self.w or widens or set(self) == {"mxfp8", "mxfp4"}

    @property
    def other_kind(self) -> "Operands":
        """With FNUZ's 8-bit types for OCP's, and the reverse."""
        return Operands._make(_OTHER_KIND.get(each, each) for each in self)

    @property
    def calls(self) -> list["Operands"]:
        """The pairs of the calls that a kernel of this pair takes."""
        choices = (_ANY.get(each, (each,)) for each in self)
        return [pair for pair in map(Operands._make, product(*choices)) if pair.is_valid]


ALL_CALLS = [
    pair for pair in map(Operands._make, product((*HALF, *_8_BIT), repeat=2)) if pair.is_valid
]
MX_CALLS = [pair for a in (*HALF, ANY_MX) for pair in Operands(a, ANY_MX).calls]


def _parse_item(item: str) -> Iterator[Operands]:
    a, *crossed = re.split("(?<!m)x", item, maxsplit=1)  # The x of mx crosses nothing.
    w = "".join(crossed)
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
