"""Joins the forward and the backward call for PyTorch's autograd."""

import contextvars
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln_kernels._backward import Gradients, differentiate
from kiln_kernels._call import Call
from kiln_kernels._checks import refuse_gradients
from kiln_kernels._forward import Sequences, forward
from kiln_kernels._library import Library
from kiln_kernels._options import Options

# Backward reads these again, so autograd must keep them, and may move or recompute them.
_SAVED_OPTIONS = ("bias", "sinks", "alibi_slopes", "rng_state", "seqused_q", "seqused_k")


def attend(
    library: Library,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    batch: int,
    queries: Sequences,
    keys: Sequences,
    options: Options,
    deterministic: bool,
) -> Any:
    """As forward(), and differentiable in q, k, v, the bias and the sinks."""
    inputs = q, k, v, options.bias, options.sinks
    _refuse_tangents(inputs)
    if not (torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)):
        return forward(library, q, k, v, batch, queries, keys, options)
    if q.itemsize == 1:
        refuse_gradients("float8 inputs", q=q, k=k, v=v, bias=options.bias, sinks=options.sinks)
    call = library, batch, queries, keys, options, deterministic
    results = _Attention.apply(*inputs, *call)  # type: ignore[no-untyped-call]
    return results if options.return_attn_probs else results[0]


def _refuse_tangents(inputs: tuple[Tensor | None, ...]) -> None:
    # Outside a dual level there are none, and looking for them would slow every call.
    if forward_ad._current_level < 0:
        return
    for name, tensor in zip(("q", "k", "v", "bias", "sinks"), inputs, strict=True):
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(
                f"{name}: has a tangent, but there is no forward-mode gradient"
            )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        sinks: Tensor | None,
        library: Library,
        batch: int,
        queries: Sequences,
        keys: Sequences,
        options: Options,
        deterministic: bool,
    ) -> Any:
        results = forward(library, q, k, v, batch, queries, keys, options, keeps_lse=True)
        saved = (getattr(options, name) for name in _SAVED_OPTIONS)
        ctx.save_for_backward(q, k, v, *results[:2], queries.starts, keys.starts, *saved)
        ctx.options = options._replace(**dict.fromkeys(_SAVED_OPTIONS))  # type: ignore[arg-type]
        ctx.call = library, batch, queries.max_length, keys.max_length
        ctx.deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
        # force_pipeline() and record_choices(): a GPU's backward pass runs on another thread.
        ctx.variables = contextvars.copy_context()
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None, _: None) -> Any:
        if d_lse is not None:
            raise NotImplementedError("return_attn_probs: the lse has no gradient. Detach it")
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph: attention has no second derivative")
        if d_out is None:
            return (None,) * len(ctx.needs_input_grad)
        gradients = ctx.variables.copy().run(_differentiate, ctx, d_out)
        return *gradients, *(None,) * (len(ctx.needs_input_grad) - len(gradients))


def _differentiate(ctx: Any, d_out: Tensor) -> Gradients:
    q, k, v, out, lse, starts_q, starts_k, *saved = ctx.saved_tensors
    library, batch, max_seqlen_q, max_seqlen_k = ctx.call
    options = ctx.options._replace(**dict(zip(_SAVED_OPTIONS, saved, strict=True)))
    queries, keys = Sequences(max_seqlen_q, starts_q), Sequences(max_seqlen_k, starts_k)
    call = Call(batch, queries, keys, options)

    wants_bias, wants_sinks = ctx.needs_input_grad[3:5]
    gradients = Gradients.empty(
        q, k, v, options.bias if wants_bias else None, options.sinks if wants_sinks else None
    )
    differentiate(library, q, k, v, out, lse, call, d_out, gradients, ctx.deterministic)
    return gradients
