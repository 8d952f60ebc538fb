"""Gives a call its workspace, launches it on PyTorch's stream, and records its kernel."""

import ctypes
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from kiln_kernels import _dispatch, _tape
from kiln_kernels._fields import stream_of
from kiln_kernels._library import ARGUMENTS, CChoice, Library, Operation
from kiln_kernels._tape import Packed

# A call's structs, given the address and the size of its workspace.
Pack = Callable[[int, int], tuple[Packed, ...]]


def launch(
    library: Library,
    operation: Operation,
    pack: Pack,
    like: Tensor,
    arguments: Mapping[str, str] = ARGUMENTS,
    first: Callable[[], None] | None = None,
) -> None:
    """Runs on the device of `like`. Errors name `arguments`, as in Library.raise_error().

    `first` runs before the launch, but only if the call will not be refused.
    """
    args, workspace = prepare(library, operation, pack, like, arguments)
    if first is not None:
        _explain(library, operation, args)
        first()
    _tape.enqueue(library, operation.launch, args, stream_of(like), arguments)
    if _dispatch.recorders.get():
        record(library, operation, args, workspace)


def prepare(
    library: Library, operation: Operation, pack: Pack, like: Tensor, arguments: Mapping[str, str]
) -> tuple[tuple[Packed, ...], Tensor | None]:
    """A call's structs, and its workspace.

    The allocator reuses that only for later work on this stream, so it may go after the launch.
    """
    args = pack(0, 0)
    size = ctypes.c_size_t()
    if status := operation.workspace_bytes(*args, ctypes.byref(size)):
        library.raise_error(status, arguments)
    if not size.value:
        return args, None
    workspace = _tape.new(like, (size.value,), torch.uint8)
    return pack(workspace.data_ptr(), size.value), workspace


def record(
    library: Library, operation: Operation, args: tuple[Packed, ...], workspace: Tensor | None
) -> None:
    for choice in _explain(library, operation, args):
        if choice.instance is not None:
            _dispatch.record(choice, 0 if workspace is None else workspace.nbytes)


def _explain(library: Library, operation: Operation, args: tuple[Packed, ...]) -> list[CChoice]:
    choices = [ctypes.POINTER(CChoice)() for _ in range(operation.kernels)]
    if status := operation.explain(*args, *map(ctypes.byref, choices)):
        library.raise_error(status)
    return [choice.contents for choice in choices]
