"""Records what a call allocates, computes and launches, as a Plan that can do it again.

Each function here does its work at once, and notes it if a tape is running. A plan refers to memory
only by slot: the call's tensors come first, and then the result of each step. A call that launches
on any other memory, such as a copy that was not made here, gets no plan.
"""

import functools
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln_kernels._library import Library

Step = Callable[[list[Any]], Tensor | int]  # It takes the slots before its own.

# Inductor's allocator for the current GPU. It skips the dispatcher, and takes under half the time.
_allocate_here = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


class DivergedError(Exception):
    """The call takes another branch than the recorded one did. Nothing has been launched."""


class Packed(bytes):
    """A struct of kiln.h, which knows what it was made of."""

    layout: struct.Struct
    fields: tuple[Any, ...]


class _Computed(int):
    """A field that each call works out anew."""

    slot: int


class _Template(NamedTuple):
    """A struct as runs of fixed bytes, with a slot's number or address between each two."""

    pack: Callable[..., bytes]
    parts: list[Any]
    pick: Callable[[list[int]], Any]

    def fill(self, numbers: list[int]) -> bytes:
        parts = self.parts.copy()
        parts[1::2] = self.pick(numbers)
        return self.pack(*parts)


class _Launch(NamedTuple):
    library: Library
    function: Callable[..., int]
    templates: list[_Template]
    stream: Callable[[], int | None]
    arguments: Mapping[str, str]


class Plan(NamedTuple):
    """It holds no tensor and no address. No step may read what a launch writes."""

    steps: list[Step]
    launches: list[_Launch]
    constants: list[Any]  # The results that are no tensors. They get the last slots.
    results: list[int]

    def run(self, slots: list[Any], numbers: list[int]) -> list[Any]:
        """Takes the call's tensors and their addresses, and uses up both lists."""
        for step in self.steps:
            value = step(slots)
            slots.append(value)
            numbers.append(value if type(value) is int else value.data_ptr())  # type: ignore[union-attr]
        for library, function, templates, stream, arguments in self.launches:
            if status := function(*[each.fill(numbers) for each in templates], stream()):
                library.raise_error(status, arguments)
        slots += self.constants
        return [slots[slot] for slot in self.results]


class _Tape:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.slots: list[Any] = []  # It keeps them alive, so that no address or id is used twice.
        self.by_id: dict[int, int] = {}
        self.by_address: dict[int, int] = {}
        self.plan = Plan([], [], [], [])
        self.is_whole = True
        for tensor in tensors:
            self._add_slot(tensor)

    def _add_slot(self, value: Tensor | int) -> None:
        if not isinstance(value, int):
            self.by_id.setdefault(id(value), len(self.slots))
            self.by_address.setdefault(value.data_ptr(), len(self.slots))
        self.slots.append(value)

    def _find(self, table: dict[int, int], key: int) -> int:
        self.is_whole &= key in table
        return table.get(key, 0)

    def add_step(self, step: Step, value: Tensor | int) -> None:
        self.plan.steps.append(step)
        self._add_slot(value)

    def add_call(self, function: Callable[..., Any], tensors: Sequence[Tensor], value: Any) -> None:
        places = [self._find(self.by_id, id(tensor)) for tensor in tensors]
        pick = itemgetter(*places)
        if len(places) == 1:
            self.add_step(lambda slots: function(pick(slots)), value)
        else:
            self.add_step(lambda slots: function(*pick(slots)), value)

    def template(self, packed: Packed) -> _Template:
        parts: list[Any] = []
        places, end, fields = [], 0, packed.fields
        for index, offset, is_address in _wide_fields(packed.layout):
            value = fields[index]
            if type(value) is _Computed:
                places.append(value.slot)
            elif is_address and value:
                places.append(self._find(self.by_address, value))
            else:
                continue
            parts += packed[end:offset], None
            end = offset + 8
        parts.append(packed[end:])
        layout = struct.Struct("P".join([f"{len(part)}s" for part in parts[::2]]))
        self.is_whole &= len(places) > 1  # A call reads and writes, unless it is empty.
        return _Template(layout.pack, parts, itemgetter(*places or [0]))

    def finish(self, results: Sequence[Any]) -> Plan | None:
        for result in results:
            if isinstance(result, Tensor):
                self.plan.results.append(self._find(self.by_id, id(result)))
            else:
                self.plan.results.append(len(self.slots) + len(self.plan.constants))
                self.plan.constants.append(result)
        return self.plan if self.is_whole else None


@functools.cache
def _wide_fields(layout: struct.Struct) -> list[tuple[int, int, bool]]:
    """The index and the offset of each pointer and stride, and whether it is a pointer."""
    found, before, index = [], "", 0
    for count, code in re.findall(r"(\d*)([A-Za-z])", layout.format):
        before += f"0{code}"
        for _ in range(int(count or 1)):
            if code in "Pq":
                found.append((index, struct.calcsize(before), code == "P"))
            before, index = before + code, index + 1
    return found


_running: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def record(
    work: Callable[[], Sequence[Any]], tensors: Sequence[Tensor] | None
) -> tuple[Sequence[Any], Plan | None]:
    """The work's results and, if its tensors are given and it can be repeated, its plan."""
    tape = None if tensors is None else _Tape(tensors)
    token = _running.set(tape)
    try:
        results = work()
    finally:
        _running.reset(token)
    return results, None if tape is None else tape.finish(results)


def step(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """function(*tensors), which must hold no tensor of its own."""
    result = function(*tensors)
    if tape := _running.get():
        tape.add_call(function, tensors, result)
    return result


def new(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised tensor on the device of `like`, and by default of its type."""
    result = like.new_empty(shape, dtype=dtype)
    if tape := _running.get():
        tape.add_step(_allocation(result), result)
    return result


def _allocation(like: Tensor) -> Step:
    shape, strides, dtype, device = tuple(like.shape), like.stride(), like.dtype, like.device
    is_here = like.is_cuda and device.index == torch.cuda.current_device()
    # With deterministic algorithms, the dispatcher fills a new tensor.
    if _allocate_here and is_here and not torch.are_deterministic_algorithms_enabled():
        return lambda _: _allocate_here(shape, strides, dtype)
    return lambda _: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def converted(function: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """As step(), for a function that may only make a view, which need not be made again."""
    result = function(tensor)
    if (tape := _running.get()) and result.data_ptr() != tensor.data_ptr():
        tape.add_call(function, (tensor,), result)
    return result


def number(function: Callable[..., int], *tensors: Tensor) -> int:
    """As step(), for a pointer or a stride. It must go into its struct as it is."""
    result = _Computed(function(*tensors))
    if tape := _running.get():
        result.slot = len(tape.slots)
        tape.add_call(function, tensors, result)
    return result


def branch(question: Callable[..., bool], *tensors: Tensor) -> bool:
    """For what depends on addresses or contents. A plan asks again, and needs the same answer."""
    answer = question(*tensors)

    def ask_again(*others: Tensor) -> int:
        if question(*others) != answer:
            raise DivergedError
        return 0

    if tape := _running.get():
        tape.add_call(ask_again, tensors, 0)
    return answer


def pack(layout: struct.Struct, *fields: Any) -> Packed:
    packed = Packed(layout.pack(*fields))
    packed.layout, packed.fields = layout, fields
    return packed


def enqueue(
    library: Library,
    function: Callable[..., int],
    structs: Sequence[Packed],
    stream: Callable[[], int | None],
    arguments: Mapping[str, str],
) -> None:
    """Calls function(*structs, stream()). Errors name `arguments`, as in Library.raise_error()."""
    if status := function(*structs, stream()):
        library.raise_error(status, arguments)
    if tape := _running.get():
        templates = [tape.template(each) for each in structs]
        tape.plan.launches.append(_Launch(library, function, templates, stream, arguments))
