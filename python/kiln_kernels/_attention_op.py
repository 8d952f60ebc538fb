"""The custom ops kiln::attention and kiln::attention_backward."""

from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _library
from kiln_kernels._backward import Gradients, differentiate
from kiln_kernels._cache import NO_CACHE, paged_cache
from kiln_kernels._call import Call, Packing, check_call
from kiln_kernels._checks import check_type
from kiln_kernels._compile import define_op
from kiln_kernels._forward import forward
from kiln_kernels._options import Options

# The fields of Packing, and then those of Options that these functions have.
_SETTINGS = (
    "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, SymInt max_seqlen_q, SymInt max_seqlen_k, "
    "Tensor? block_table, float dropout_p, float? softmax_scale, bool causal, "
    "SymInt[] window_size, float softcap, Tensor? alibi_slopes, bool return_attn_probs, "
    "Tensor? bias, Tensor? sinks, SymInt sink_tokens, Tensor? q_descale, Tensor? k_descale, "
    "Tensor? v_descale, Tensor? rng_state, str softcap_kind, bool top_left, Tensor? seqused_q, "
    "Tensor? seqused_k, SymInt min_seqlen_q, bool batch_invariant"
)
_NAMES = ("q", "k", "v", "keeps_lse", "deterministic", *Packing._fields, *Options._fields[:-1])
_DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks")
_NOT_PACKED = (None, None, 0, 0, None)


def attend_by_op(
    q: Tensor, k: Tensor, v: Tensor, packing: Packing | None, options: Options, deterministic: bool
) -> Any:
    """What torch.compile traces in place of an eager call."""
    if options.dropout_p and options.rng_state is None:  # So the op is a pure function.
        options = options._replace(rng_state=torch.randint(1 << 62, (2,), device=q.device))
    inputs = q, k, v, options.bias, options.sinks
    keeps_lse = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    settings = *(_NOT_PACKED if packing is None else packing), *options[:-1]
    out, lse, random_bytes = _attention(q, k, v, keeps_lse, deterministic, *settings)
    if not options.return_attn_probs:
        return out
    if keeps_lse:
        lse = _RefuseGradient.apply(lse, out)  # type: ignore[no-untyped-call]
    return out, lse, random_bytes if options.dropout_p else None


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


def _parse(settings: tuple[Any, ...]) -> tuple[Packing | None, Options]:
    count = len(Packing._fields)
    return None if settings[0] is None else Packing(*settings[:count]), Options(*settings[count:])


def _check(q: Tensor, k: Tensor, v: Tensor, packing: Packing | None, options: Options) -> Call:
    if options.dropout_p and options.rng_state is None:
        raise ValueError("rng_state: the op needs it for dropout")
    return check_call(_library.load().info, q, k, v, packing, options)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, keeps_lse: bool, _deterministic: bool, *settings: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """An op has no optional results, so those that were not asked for are empty."""
    packing, options = _parse(settings)
    call = _check(q, k, v, packing, options)
    table = None if packing is None else packing.block_table
    cache = NO_CACHE if table is None else paged_cache(table, k, call.batch)
    results = forward(_library.load(), q, k, v, *call, cache, keeps_lse)
    out, lse, random_bytes = (results, None, None) if isinstance(results, Tensor) else results
    return (
        out,
        q.new_empty(0, dtype=torch.float32) if lse is None else lse,
        q.new_empty(0, dtype=torch.uint8) if random_bytes is None else random_bytes,
    )


def _fake_forward(
    q: Tensor, k: Tensor, v: Tensor, keeps_lse: bool, _deterministic: bool, *settings: Any
) -> tuple[Tensor, Tensor, Tensor]:
    packing, options = _parse(settings)
    keys = k.shape[-3]
    if packing is not None:
        is_paged = packing.block_table is not None
        keys = packing.max_seqlen_k if is_paged else torch.sym_min(packing.max_seqlen_k, keys)
    out, lse = fake_results(q, v, keeps_lse or options.return_attn_probs)
    has_bytes = options.return_attn_probs and options.dropout_p
    return out, lse, q.new_empty((*lse.shape, keys) if has_bytes else (0,), dtype=torch.uint8)


def fake_results(q: Tensor, v: Tensor, has_lse: bool) -> tuple[Tensor, Tensor]:
    *outer, rows, heads, _ = q.shape
    dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    return (
        q.new_empty((*outer, rows, heads, v.shape[-1]), dtype=dtype),
        q.new_empty((*outer, heads, rows) if has_lse else (0,), dtype=torch.float32),
    )


def _backward(
    d_out: Tensor,
    out: Tensor,
    lse: Tensor,
    wants_bias: bool,
    wants_sinks: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    deterministic: bool,
    *settings: Any,
) -> tuple[Tensor, ...]:
    packing, given = _parse(settings)
    if packing is not None and packing.block_table is not None:
        raise NotImplementedError("block_table: a call with it has no gradient")
    call = _check(q, k, v, packing, given)
    *outer, rows, heads, _ = q.shape
    out_shape = (*outer, rows, heads, v.shape[-1])
    _check_result("d_out", d_out, q, q.dtype, out_shape)
    _check_result("out", out, q, q.dtype, out_shape)
    _check_result("lse", lse, q, torch.float32, (*outer, heads, rows))

    # The results of an op must not share memory, as those of Gradients.empty() may.
    bias, sinks = call.options.bias, call.options.sinks
    wanted = q, k, v, bias if wants_bias else None, sinks if wants_sinks else None
    whole: list[Any] = [None if x is None else x.new_empty(x.shape) for x in wanted]
    saved = q, k, v, out.contiguous(), lse.contiguous()
    differentiate(_library.load(), *saved, call, d_out, Gradients(*whole), deterministic)
    dq, dk, dv, dbias, dsinks = whole
    return dq, dk, dv, _reduced(dbias, given.bias, q), _reduced(dsinks, given.sinks, q)


def _check_result(
    name: str, tensor: Tensor, q: Tensor, dtype: torch.dtype, shape: tuple[int, ...]
) -> None:
    check_type(name, tensor.detach(), q, dtype)
    if tensor.shape != shape:
        raise ValueError(f"{name}: must be {list(shape)}, not {list(tensor.shape)}")


def _reduced(gradient: Tensor | None, given: Tensor | None, q: Tensor) -> Tensor:
    """The gradient of `given`, from that of what Options.checked() made of it."""
    if gradient is None or given is None:
        return q.new_empty(0)
    if given.ndim and given.shape[-1] > gradient.shape[-1]:  # Columns past the last key.
        gradient = torch.nn.functional.pad(gradient, (0, given.shape[-1] - gradient.shape[-1]))
    return gradient.sum_to_size(given.shape).to(given.dtype).contiguous()


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    wants_bias, wants_sinks, q, k, v = arguments[3:8]
    _, options = _parse(arguments[9:])
    wanted = q, k, v, options.bias if wants_bias else None, options.sinks if wants_sinks else None
    return tuple(q.new_empty(0) if x is None else x.new_empty(x.shape) for x in wanted)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    named = dict(zip(_NAMES, inputs, strict=True))
    tensors = {name: x for name, x in named.items() if isinstance(x, Tensor)}
    has_gradients = named["block_table"] is None and named["q"].itemsize > 1
    for name, tensor in tensors.items():
        if tensor.requires_grad and not (has_gradients and name in _DIFFERENTIABLE):
            raise NotImplementedError(f"{name}: requires grad, but has no gradient in this call")
    if not named["keeps_lse"]:
        raise ValueError("keeps_lse: must be True if an input requires grad")
    ctx.save_for_backward(*output[:2], *tensors.values())
    ctx.tensor_names = tuple(tensors)
    ctx.others = {name: x for name, x in named.items() if name not in tensors}
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_out: Tensor | None, *_: None) -> Any:
    out, lse, *tensors = ctx.saved_tensors
    named = ctx.others | dict(zip(ctx.tensor_names, tensors, strict=True))
    wants = {name: ctx.needs_input_grad[_NAMES.index(name)] for name in _DIFFERENTIABLE}
    d_out = torch.zeros_like(out) if d_out is None else d_out
    inputs = (named[name] for name in _NAMES if name != "keeps_lse")
    found = _attention_backward(d_out, out, lse, wants["bias"], wants["sinks"], *inputs)
    gradients = dict(zip(_DIFFERENTIABLE, found, strict=True))
    return tuple(gradients[name] if wants.get(name) else None for name in _NAMES)


_attention = define_op(
    "attention(Tensor q, Tensor k, Tensor v, bool keeps_lse, bool deterministic, "
    f"{_SETTINGS}) -> (Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
)
_attention_backward = define_op(
    "attention_backward(Tensor d_out, Tensor out, Tensor lse, bool wants_bias, bool wants_sinks, "
    f"Tensor q, Tensor k, Tensor v, bool deterministic, {_SETTINGS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
torch.library.register_autograd("kiln::attention", _gradients, setup_context=_save)
