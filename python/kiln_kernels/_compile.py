"""Keeps torch.compile out of the functions that turn tensors into addresses."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch._compile import _disable_dynamo

P = ParamSpec("P")
R = TypeVar("R")


def runs_eagerly(function: Callable[P, R]) -> Callable[P, R]:
    """As torch.compiler.disable, but it never imports the compiler, which takes seconds.

    Traced code frees a temporary tensor once it has the address, before the kernel reads it.
    """
    disabled: Callable[P, R] = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call
