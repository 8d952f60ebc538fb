"""What the user asks of one API."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from codegen.families import Family

NUMBERED_RECEIPTS = (
    "0",
    "1",
    "2",
    "3",
    "4",
    "100",
    "200",
    "300",
    "400",
    "600",
    "800",
    "801",
    "888",
)
NAMED_RECEIPTS = ("lean", "test", "sample")


@dataclass(frozen=True)
class Request:
    families: tuple[Family, ...]
    pattern: str = ""  # For whole names; an empty one keeps everything.
    receipt: str = "0"
    head_dims: tuple[int, ...] | None = None  # None keeps every bucket.
    generic_masks: bool = False
    general_instances: bool = True
    apis: tuple[str, ...] = ()  # All that this run generates.
    traced: frozenset[str] | None = None  # A trace's symbols, which replace the specialised ones.

    def matches_any(self, names: Iterable[str]) -> bool:
        return any(fnmatchcase(name, self.pattern or "*") for name in names)
