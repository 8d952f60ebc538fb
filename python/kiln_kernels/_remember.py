"""Lets a call that is like an earlier one skip Python's checks and packing.

Two calls are alike if all that the checks can see is the same: their _outline(), and their
tensors' _details(). The first is recorded (_tape.py), and the second only allocates, fills in
addresses and launches. The library still validates each launch, chooses its kernel, and is given
the current stream.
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


class _Entry(NamedTuple):
    plan: _tape.Plan
    matches: Callable[..., bool]  # True only for tensors that have the recorded ones' details.


class _Form(NamedTuple):
    """The calls of one function whose arguments have the same Python types."""

    is_given: list[bool]  # Of each tensor.
    sequences: list[int]  # Their places among the settings.
    entries: dict[tuple[Any, ...], _Entry]  # By outline and details.
    latest: dict[tuple[Any, ...], _Entry]  # By outline alone.


def remembered(function: Function[T]) -> Function[T]:
    """`function` may depend on nothing but the outline and the details, except through _tape."""

    @runs_eagerly
    @functools.wraps(function)
    def call(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Sequence[Any]:
        form = _form(function, len(tensors), *map(type, tensors + settings))
        if form is None or forward_ad._current_level >= 0 or _dispatch.recorders.get():
            return _tape.record(lambda: function(tensors, settings), None)[0]
        given = [*compress(tensors, form.is_given)]
        try:
            addresses = [*map(Tensor.data_ptr, given)]
            outline = _outline(form, given, addresses, settings)
            entry = form.latest.get(outline)
            if entry is None or not entry.matches(*given):
                entry = form.entries.get((outline, _details(given)))
                if entry is not None:
                    form.latest[outline] = entry
        except (IndexError, RuntimeError, TypeError, ValueError):  # The checks will say why.
            addresses, entry = [0], None
        if entry is not None:
            try:
                return entry.plan.run(given, addresses)
            except _tape.DivergedError:
                given = [*compress(tensors, form.is_given)]

        # In a struct, a tensor with no memory looks like one that was not given.
        results, plan = _tape.record(
            lambda: function(tensors, settings), given if all(addresses) else None
        )
        if plan is not None:
            if len(form.entries) >= _MAX_PLANS:
                form.entries.clear()
                form.latest.clear()
            entry = _Entry(plan, _matcher(given))
            form.entries[outline, _details(given)] = form.latest[outline] = entry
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
    return _Form([each is not type(None) for each in tensors], sequences, {}, {})


def _outline(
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
        tensors[0].shape,
        # The addresses' alignment, and which are equal. The first halves answer most calls.
        math.gcd(_ALIGNMENT, *addresses) == _ALIGNMENT or (*map(_ALIGNMENT.__rmod__, addresses),),
        len({*addresses}) == len(addresses) or (*map(addresses.index, addresses),),
    )


def _details(tensors: list[Tensor]) -> tuple[Any, ...]:
    return *map(_describe, tensors), *map(Tensor.stride, tensors)


def _matcher(tensors: list[Tensor]) -> Callable[..., bool]:
    """The compiler's guard compares details in a third of the time that reading them takes.

    It keeps no tensor. It may also fail like ones, such as one tensor that is given twice.
    """
    guards = getattr(torch._C._dynamo.guards, "TensorGuards", None)
    if guards is None:
        return lambda *_: False
    matches: Callable[..., bool] = guards(
        *tensors,
        dynamic_dims_sizes=[[*x.shape] for x in tensors],
        dynamic_dims_strides=[[*x.stride()] for x in tensors],
    ).check
    return matches
