"""What the user asks of one API."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from codegen.families import Family
from codegen.trace import Call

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
NAMED_RECEIPTS = ("all", "lean", "test", "sample")


@dataclass(frozen=True)
class Request:
    families: tuple[Family, ...]
    pattern: str = ""  # For whole names; an empty one keeps everything.
    receipt: str = "0"
    head_dims: tuple[int, ...] | None = None  # None keeps every bucket.
    generic_masks: bool = False
    general_instances: bool = True
    apis: tuple[str, ...] = ()  # All that this run generates.
    trace: tuple[Call, ...] = ()  # If there are any, only these calls get their fastest kernels.

    def matches_any(self, names: Iterable[str]) -> bool:
        return any(fnmatchcase(name, self.pattern or "*") for name in names)
