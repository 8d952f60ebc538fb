"""Shows torch.compile custom ops, and keeps it out of the code that turns tensors into addresses.

A plain eager call skips the op, as PyTorch's dispatcher would add to its host time.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.compiler import is_compiling, is_dynamo_compiling

P = ParamSpec("P")
R = TypeVar("R")

ORDINARY_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))
_OPS = torch.library.Library("kiln", "DEF")
# Gives None outside any compiled function. An older PyTorch cannot tell.
_frame_hook: Callable[[], object] = getattr(
    torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: sys.modules.get("torch._dynamo")
)


def needs_op(tensors: Sequence[Any]) -> bool:
    """Whether something must see the call: a tracer, a dispatch mode, or a tensor's subclass."""
    if is_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    return not ORDINARY_TYPES.issuperset(map(type, tensors)) and any(map(_dispatches, tensors))


def _dispatches(x: object) -> bool:
    return isinstance(x, Tensor) and torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)


def define_op(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers torch.ops.kiln.<name>. `run` checks its arguments; `fake` only makes outputs.

    torch.library.custom_op would import the compiler at the first call.
    """
    name = _OPS.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _OPS.impl(name, runs_eagerly(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"kiln::{name}", fake, lib=_OPS)
    return getattr(torch.ops.kiln, name).default


def constant(function: Callable[P, R]) -> Callable[P, R]:
    """As torch.compiler.assume_constant_result, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def runs_eagerly(function: Callable[P, R]) -> Callable[P, R]:
    """As torch.compiler.disable, but it never imports the compiler, which takes seconds.

    Traced code frees a temporary tensor once it has the address, before the kernel reads it.
    """
    disabled: Callable[P, R] = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        is_watched = is_dynamo_compiling() or _frame_hook() is not None
        return (disabled if is_watched else function)(*args, **kwargs)

    return call
