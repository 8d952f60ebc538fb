"""An eager call of attention, and its place in autograd's graph."""

import contextvars
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kiln_kernels._call import DIFFERENTIABLE
from kiln_kernels._compile import runs_eagerly
from kiln_kernels._passes import backward_pass, forward_pass
from kiln_kernels._stacked import count_stacked


def attend(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Any:
    """Takes the fields of Operands and of Settings."""
    results = forward_pass(tensors, (False, *settings))
    out, lse, random_bytes, _, checked, is_followed = results
    if is_followed:
        out, lse = _join(tensors, results)
    return (out, lse, random_bytes) if checked.return_attn_probs else out


class _Attention(torch.autograd.Function):
    """Its results are already there: the checks must see the caller's mode of gradients."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        *inputs, tensors, (out, lse, _, rng_state, settings, _) = arguments
        ctx.save_for_backward(out, lse, *inputs, rng_state, *tensors[DIFFERENTIABLE + 1 :])
        ctx.settings = settings
        # force_pipeline() and record_choices(): a GPU's backward pass runs on another thread.
        ctx.variables = contextvars.copy_context()
        ctx.set_materialize_grads(False)
        return out, lse if settings.return_attn_probs else None

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> Any:
        if d_lse is not None:
            raise NotImplementedError("return_attn_probs: the lse has no gradient. Detach it")
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph: attention has no second derivative")
        if d_out is None:
            return (None,) * len(ctx.needs_input_grad)
        return *ctx.variables.copy().run(_differentiate, ctx, d_out), None, None


def _differentiate(ctx: Any, d_out: Tensor) -> Sequence[Tensor | None]:
    saved = ctx.saved_tensors
    wants_bias, wants_sinks = ctx.needs_input_grad[3:DIFFERENTIABLE]
    own = wants_bias, wants_sinks, count_stacked(*saved[2:5])
    return backward_pass((d_out, *saved), ctx.settings, *own)


# Function.apply() first spends microseconds on functorch's tensors, which have no address.
_apply: Any = super(torch.autograd.Function, _Attention).apply


@runs_eagerly
def _join(tensors: tuple[Any, ...], results: Sequence[Any]) -> Any:
    return _apply(*tensors[:DIFFERENTIABLE], tensors, results)
