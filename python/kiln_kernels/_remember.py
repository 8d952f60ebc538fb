"""Lets a call that is like an earlier one skip Python's checks and packing.

Two calls are alike if all that the checks can see is the same: see _key(). The first is recorded
(_tape.py), and the second only allocates, fills in addresses and launches. The library still
validates each launch, chooses its kernel, and is given the current stream.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln_kernels import _dispatch, _library, _tape
from kiln_kernels._compile import ORDINARY_TYPES, runs_eagerly

T = TypeVar("T")

# It takes a call's tensors, any of which may be None, and then its other arguments.
Function = Callable[[tuple[Any, ...], tuple[Any, ...]], Sequence[T]]

_MAX_FORMS = 256
_MAX_PLANS = 512  # Of each form.
_ALIGNMENT = 64  # No kernel asks for more. A workspace's size depends on the kernel.
_IMMUTABLE = (type(None), numbers.Real, str, torch.dtype)
_SEQUENCES = (tuple, list, torch.Size)  # Of integers.
_describe = operator.attrgetter("shape", "dtype", "device", "requires_grad")


class _Form(NamedTuple):
    """The calls of one function whose arguments have the same Python types."""

    is_given: list[bool]  # Of each tensor.
    sequences: list[int]  # Their places among the settings.
    plans: dict[tuple[Any, ...], _tape.Plan]


def remembered(function: Function[T]) -> Function[T]:
    """`function` may depend on nothing but what _key() holds, except through _tape's functions."""

    @runs_eagerly
    @functools.wraps(function)
    def call(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Sequence[Any]:
        form = _form(function, len(tensors), *map(type, tensors + settings))
        if form is None or forward_ad._current_level >= 0 or _dispatch.recorders.get():
            return _tape.record(lambda: function(tensors, settings), None)[0]
        given = [*compress(tensors, form.is_given)]
        try:
            addresses = [*map(Tensor.data_ptr, given)]
            key = _key(form, given, addresses, settings)
        except (IndexError, RuntimeError, TypeError, ValueError):  # The checks will say why.
            addresses, key = [0], ()
        if plan := form.plans.get(key):
            try:
                return plan.run(given, addresses)
            except _tape.DivergedError:
                given = [*compress(tensors, form.is_given)]

        # In a struct, a tensor with no memory looks like one that was not given.
        results, plan = _tape.record(
            lambda: function(tensors, settings), given if all(addresses) else None
        )
        if plan is not None:
            if len(form.plans) >= _MAX_PLANS:
                form.plans.clear()
            form.plans[key] = plan
        return results

    return call


@functools.lru_cache(_MAX_FORMS)
def _form(_function: object, count: int, *types: type) -> _Form | None:
    """None if an argument could change and still look the same, as a number in a tensor can."""
    tensors, settings = types[:count], types[count:]
    if not ORDINARY_TYPES.issuperset(tensors):
        return None
    if not all(each in _SEQUENCES or issubclass(each, _IMMUTABLE) for each in settings):
        return None
    sequences = [place for place, each in enumerate(settings) if each in _SEQUENCES]
    return _Form([each is not type(None) for each in tensors], sequences, {})


def _key(
    form: _Form, tensors: list[Tensor], addresses: list[int], settings: tuple[Any, ...]
) -> tuple[Any, ...]:
    values = [*settings]
    for place in form.sequences:
        values[place] = (*map(operator.index, values[place]),)
    return (
        # A GPU keeps its target, but the emulator reads KILN_TARGET at each call.
        torch._C._cuda_getDevice() if tensors[0].is_cuda else _library.current_target(),
        torch._C._get_deterministic_algorithms(),
        _dispatch.forced_pipeline.get(),
        torch.is_grad_enabled(),
        *values,
        *map(_describe, tensors),
        *map(Tensor.stride, tensors),
        # Their alignment, and which are equal. The first halves are the usual, quick answers.
        math.gcd(_ALIGNMENT, *addresses) == _ALIGNMENT or (*map(_ALIGNMENT.__rmod__, addresses),),
        len({*addresses}) == len(addresses) or (*map(addresses.index, addresses),),
    )
