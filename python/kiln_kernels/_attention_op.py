"""The custom ops kiln::attention and kiln::attention_backward."""

from typing import Any

import torch
from torch import Tensor

from kiln_kernels._call import DIFFERENTIABLE, Operands, Settings
from kiln_kernels._compile import define_op
from kiln_kernels._options import draw_rng_state
from kiln_kernels._passes import backward_pass, forward_pass

_SCHEMA = (
    # Operands
    "Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? sinks, Tensor? rng_state, "
    "Tensor? alibi_slopes, Tensor? q_descale, Tensor? k_descale, Tensor? v_descale, "
    "Tensor? seqused_q, Tensor? seqused_k, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, "
    "Tensor? block_table, "
    # Settings
    "float dropout_p, float? softmax_scale, bool causal, SymInt[] window_size, float softcap, "
    "bool return_attn_probs, SymInt sink_tokens, str softcap_kind, bool top_left, "
    "SymInt min_seqlen_q, bool batch_invariant, bool deterministic, bool is_packed, "
    "SymInt max_seqlen_q, SymInt max_seqlen_k"
)


def attend_by_op(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Any:
    """What torch.compile traces in place of an eager call."""
    given, asked = Operands(*tensors), Settings(*settings)
    if hasattr(given.q, "device_mesh"):
        raise TypeError("q: is a DTensor, which kiln_kernels.distributed.sharded_attention() takes")
    if asked.dropout_p and given.rng_state is None:  # So the op is a pure function.
        given = given._replace(rng_state=draw_rng_state(given.q))
    keeps_lse = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in given)
    out, lse, random_bytes = _attention(keeps_lse, *given, *asked)
    if not asked.return_attn_probs:
        return out
    if keeps_lse:
        lse = _RefuseGradient.apply(lse, out)  # type: ignore[no-untyped-call]
    return out, lse, random_bytes if asked.dropout_p else None


class _RefuseGradient(torch.autograd.Function):
    """The op's lse is detached, so a loss that used it would silently lose that term."""

    @staticmethod
    def forward(_: Any, lse: Tensor, _out: Tensor) -> Tensor:
        return lse.clone()

    @staticmethod
    def backward(_: Any, d_lse: Tensor) -> tuple[None, None]:
        # A graph that returns the lse gets zeros here if nothing used it.
        torch._assert_async((d_lse == 0).all(), "return_attn_probs: the lse has no gradient")
        return None, None


def _parse(arguments: tuple[Any, ...]) -> tuple[Operands, Settings]:
    count = len(Operands._fields)
    given, asked = Operands(*arguments[:count]), Settings(*arguments[count:])
    if asked.dropout_p and given.rng_state is None:
        raise ValueError("rng_state: the op needs it for dropout")
    return given, asked


def _forward(keeps_lse: bool, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """An op has no optional results, so those that were not asked for are empty."""
    given, asked = _parse(arguments)
    out, lse, random_bytes, *_ = forward_pass(given, (keeps_lse, *asked))
    return (
        out,
        out.new_empty(0, dtype=torch.float32) if lse is None else lse,
        out.new_empty(0, dtype=torch.uint8) if random_bytes is None else random_bytes,
    )


def _fake_forward(keeps_lse: bool, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    given, asked = _parse(arguments)
    keys = given.k.shape[-3]
    if asked.is_packed:
        is_paged = given.block_table is not None
        keys = asked.max_seqlen_k if is_paged else torch.sym_min(asked.max_seqlen_k, keys)
    out, lse = fake_results(given.q, given.v, keeps_lse or asked.return_attn_probs)
    has_bytes = asked.return_attn_probs and asked.dropout_p
    return out, lse, out.new_empty((*lse.shape, keys) if has_bytes else (0,), dtype=torch.uint8)


def fake_results(q: Tensor, v: Tensor, has_lse: bool) -> tuple[Tensor, Tensor]:
    *outer, rows, heads, _ = q.shape
    dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    return (
        q.new_empty((*outer, rows, heads, v.shape[-1]), dtype=dtype),
        q.new_empty((*outer, heads, rows) if has_lse else (0,), dtype=torch.float32),
    )


def _backward(
    d_out: Tensor, out: Tensor, lse: Tensor, wants_bias: bool, wants_sinks: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    given, asked = _parse(arguments)
    gradients = backward_pass((d_out, out, lse, *given), asked, wants_bias, wants_sinks)
    return tuple(given.q.new_empty(0) if x is None else x for x in gradients)


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    wants_bias, wants_sinks, q, k, v, bias, sinks, *_ = arguments[3:]
    wanted = q, k, v, bias if wants_bias else None, sinks if wants_sinks else None
    return tuple(q.new_empty(0) if x is None else x.new_empty(x.shape) for x in wanted)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    keeps_lse, (given, ctx.settings) = inputs[0], _parse(inputs[1:])
    has_gradients = given.block_table is None and given.q.itemsize > 1
    for place, (name, tensor) in enumerate(given._asdict().items()):
        if getattr(tensor, "requires_grad", False) and (
            place >= DIFFERENTIABLE or not has_gradients
        ):
            raise NotImplementedError(f"{name}: requires grad, but has no gradient in this call")
    if not keeps_lse:
        raise ValueError("keeps_lse: must be True if an input requires grad")
    ctx.save_for_backward(*output[:2], *given)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_out: Tensor | None, *_: None) -> Any:
    if torch.is_grad_enabled():
        raise NotImplementedError("create_graph: attention has no second derivative")
    out, lse, *given = ctx.saved_tensors
    wanted = ctx.needs_input_grad[1:]
    d_out = torch.zeros_like(out) if d_out is None else d_out
    found = _attention_backward(d_out, out, lse, *wanted[3:DIFFERENTIABLE], *given, *ctx.settings)
    return None, *(found[place] if wants else None for place, wants in enumerate(wanted))


_attention = define_op(
    f"attention(bool keeps_lse, {_SCHEMA}) -> (Tensor, Tensor, Tensor)", _forward, _fake_forward
)
_attention_backward = define_op(
    "attention_backward(Tensor d_out, Tensor out, Tensor lse, bool wants_bias, bool wants_sinks, "
    f"{_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
torch.library.register_autograd("kiln::attention", _gradients, setup_context=_save)
