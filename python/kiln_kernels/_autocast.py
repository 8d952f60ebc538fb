"""Gives the inputs of a call the type that torch.autocast asks for."""

from typing import Any

import torch
from torch import Tensor

from kiln_kernels._formats import FLOATS

# One quick question for all device types, which is all that a call outside autocast pays.
is_on = torch._C._is_any_autocast_enabled


def cast(*inputs: Any, like: object = None) -> tuple[Any, ...]:
    """Casts the tensors of 16 and 32 bits on a device that has autocast on.

    `like` is a cache or a packed weight. As that cannot be cast, its type wins, unless it is
    quantised. Anything that is no tensor passes, for the checks to name.
    """
    fixed = getattr(like, "dtype", None)
    return tuple(
        x.to(fixed if fixed in FLOATS else torch.get_autocast_dtype(x.device.type))
        if _is_eligible(x)
        else x
        for x in inputs
    )


def _is_eligible(x: object) -> bool:
    return (
        isinstance(x, Tensor)
        and x.dtype in FLOATS
        and x.device.type in ("cpu", "cuda")
        and torch.is_autocast_enabled(x.device.type)
    )
