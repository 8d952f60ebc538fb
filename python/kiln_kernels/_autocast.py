"""Gives the inputs of a call the type that torch.autocast asks for."""

from typing import Any

import torch
from torch import Tensor

from kiln_kernels._formats import FLOATS

# One quick question for all device types, which is all that a call outside autocast pays.
is_on = torch._C._is_any_autocast_enabled


def cast(*inputs: Any, like: object = None) -> list[Any]:
    """Casts the tensors of 16 and 32 bits on a device that has autocast on.

    `like` is a cache or a packed weight. As that cannot be cast, its type wins, unless it is
    quantised. Anything that is no tensor passes, for the checks to name.
    """
    fixed = getattr(like, "dtype", None)
    results = []
    for x in inputs:
        if isinstance(x, Tensor) and x.dtype in FLOATS:
            kind = "cuda" if x.is_cuda else "cpu"
            if torch.is_autocast_enabled(kind):
                dtype = fixed if fixed in FLOATS else torch.get_autocast_dtype(kind)
                x = x if x.dtype == dtype else x.to(dtype)
        results.append(x)
    return results
