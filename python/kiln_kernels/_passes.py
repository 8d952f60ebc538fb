"""Attention's forward and backward pass on a caller's own arguments, for autograd and the ops.

Both take the fields of Operands, and those of Settings, each after some of their own.
"""

from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _library
from kiln_kernels._backward import Gradients, check_results, differentiate
from kiln_kernels._cache import NO_CACHE, paged_cache
from kiln_kernels._call import Operands, Settings, check_given
from kiln_kernels._fields import contiguous
from kiln_kernels._forward import forward
from kiln_kernels._remember import remembered


@remembered
def forward_pass(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Any, ...]:
    """Its own setting is keeps_lse.

    Returns (out, lse, random_bytes); backward's rng_state and Settings, which are numbers even if a
    list or a tensor held them; and whether autograd follows an input.
    """
    library = _library.load()
    given, keeps_lse, asked = Operands(*tensors), settings[0], Settings(*settings[1:])
    deterministic = _checks.check_flag("deterministic", asked.deterministic)
    deterministic |= torch.are_deterministic_algorithms_enabled()
    q, k, v, *_ = given
    call, cache = check_given(library.info, given, asked), NO_CACHE
    if given.block_table is not None or q.itemsize == 1:
        subject = "float8 inputs" if given.block_table is None else "a call with block_table"
        _checks.refuse_gradients(subject, q=q, k=k, v=v, bias=given.bias, sinks=given.sinks)
    if given.block_table is not None:
        cache = paged_cache(given.block_table, k, call.batch)
    is_followed = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in given)
    results = forward(library, q, k, v, *call, cache, keeps_lse or is_followed)

    options = (getattr(call.options, name) for name in Settings._fields[:-4])
    lengths = call.queries.max_length, call.keys.max_length
    checked = Settings._make((*options, deterministic, asked.is_packed, *lengths))
    return *results, call.options.rng_state, checked, is_followed


def backward_pass(
    tensors: tuple[Any, ...],
    settings: tuple[Any, ...],
    wants_bias: bool,
    wants_sinks: bool,
    stacked: int = 0,
) -> tuple[Tensor | None, ...]:
    """Its own tensors are d_out, out and lse. Returns the gradients of q, k, v, bias and sinks."""
    own = wants_bias, wants_sinks, stacked
    dq, dk, dv, dbias, dsinks = _whole_gradients(tensors, own + settings)
    bias, sinks = tensors[6:8]
    return dq, dk, dv, _reduced(dbias, bias), _reduced(dsinks, sinks)


@remembered
def _whole_gradients(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Gradients:
    library = _library.load()
    (d_out, out, lse), given = tensors[:3], Operands(*tensors[3:])
    (wants_bias, wants_sinks, stacked), asked = settings[:3], Settings(*settings[3:])
    if given.block_table is not None:
        raise NotImplementedError("block_table: a call with it has no gradient")
    call = check_given(library.info, given, asked)
    q, k, v, *_ = given
    check_results(d_out, out, lse, q, v)

    bias, sinks = call.options.bias, call.options.sinks
    gradients = Gradients.empty(
        q, k, v, bias if wants_bias else None, sinks if wants_sinks else None, stacked
    )
    saved = q, k, v, contiguous(out), contiguous(lse)
    deterministic = asked.deterministic or torch.are_deterministic_algorithms_enabled()
    differentiate(library, *saved, call, d_out, gradients, deterministic)
    return gradients


def _reduced(gradient: Tensor | None, given: Tensor) -> Tensor | None:
    """The gradient of `given`, from that of what Options.checked() made of it."""
    if gradient is None:
        return None
    if given.ndim and given.shape[-1] > gradient.shape[-1]:  # Columns past the last key.
        gradient = torch.nn.functional.pad(gradient, (0, given.shape[-1] - gradient.shape[-1]))
    return gradient.sum_to_size(given.shape).to(given.dtype).contiguous()
