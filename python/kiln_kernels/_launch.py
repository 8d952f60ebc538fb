"""Gives a call its workspace, launches it on PyTorch's stream, and records its kernel."""

import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

from kiln_kernels import _dispatch
from kiln_kernels._fields import current_stream
from kiln_kernels._library import CChoice, Library, Operation

# A call's structs, given the address and the size of its workspace.
Pack = Callable[[int, int], tuple[bytes, ...]]


def launch(
    library: Library,
    operation: Operation,
    pack: Pack,
    q: Tensor,
    first: Callable[[], None] | None = None,
) -> None:
    """`first` runs before the launch, but only if the call will not be refused."""
    args = pack(0, 0)
    size = ctypes.c_size_t()
    if status := operation.workspace_bytes(*args, ctypes.byref(size)):
        library.raise_error(status)
    if size.value:
        # The allocator reuses it only for later work on this stream, so it may go when we return.
        workspace = q.new_empty(size.value, dtype=torch.uint8)
        args = pack(workspace.data_ptr(), size.value)

    if first is not None:
        _explain(library, operation, args)
        first()
    if status := operation.launch(*args, current_stream(q)):
        library.raise_error(status)
    if not _dispatch.recorders.get():
        return
    choice = _explain(library, operation, args)
    if choice.instance is not None:
        _dispatch.record(choice, size.value)


def _explain(library: Library, operation: Operation, args: tuple[bytes, ...]) -> CChoice:
    choice = ctypes.POINTER(CChoice)()
    if status := operation.explain(*args, ctypes.byref(choice)):
        library.raise_error(status)
    return choice.contents
