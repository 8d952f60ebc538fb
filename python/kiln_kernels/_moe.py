"""A whole mixture-of-experts layer."""

import struct
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _autocast, _checks, _dispatch, _launch, _library, _mx, _operands, _tape
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._formats import FLOATS, MX, MX_FORMATS
from kiln_kernels._layouts import WEIGHT_FORMAT
from kiln_kernels._operands import MATRIX_FORMAT, MX_OPTIONS_FORMAT, SCALES_FORMAT, as_rows, matrix
from kiln_kernels._remember import remembered
from kiln_kernels._weight import (
    PackedWeight,
    put_together,
    take_apart,
    weight_fields,
    weight_schemas,
)

_ARGS = struct.Struct(
    "N"  # struct_size
    f"3iPq {MATRIX_FORMAT}"  # routes
    f"{MATRIX_FORMAT} {WEIGHT_FORMAT} {WEIGHT_FORMAT} {MATRIX_FORMAT}"  # x, gate_up, down, out
    "PN"  # workspace
    "i2f i"  # activation, pipeline
    f"{SCALES_FORMAT} {MATRIX_FORMAT} {MATRIX_FORMAT}"  # x_scales, gate_up_bias, down_bias
    f"{MX_OPTIONS_FORMAT}"
)
_ARGUMENTS = {
    "routes": "topk_ids",
    "routes.tokens": "x",
    "x": "x",
    "x_scales": "x_scale",
    "gate_up": "gate_up",
    "down": "down",
}
_ACTIVATIONS = {"silu": 1, "gelu": 2, "gelu_tanh": 3, "swiglu": 4, "none": 0}
_TENSOR_NAMES = ("x", "topk_ids", "topk_weights", "x_scale", "gate_up_bias", "down_bias")
_FLOAT32_MIN = torch.finfo(torch.float32).smallest_normal


def fused_moe(
    x: Tensor,
    gate_up: PackedWeight,
    down: PackedWeight,
    topk_ids: Tensor,
    topk_weights: Tensor,
    activation: str = "silu",
    *,
    x_scale: Tensor | None = None,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    out_dtype: torch.dtype | None = None,
    scale_rule: str = "ocp",
) -> Tensor:
    """Each token's weighted sum, over its experts, of down(activation(gate_up(x))).

    Args:
        x: [..., K]. Its type, `x_scale` and `out_dtype` are as for flatmm().
        gate_up: [experts, 2·I, K] with the gates first, or [experts, I, K] for gates alone.
        down: [experts, N, I].
        topk_ids: [..., top_k] of int32 or int64. An id that is negative, or past the last expert,
            adds nothing.
        topk_weights: [..., top_k] of float16, bfloat16 or float32.
        activation: Of a gate g and an up value u, which is 1 for gates alone. "silu", "gelu" and
            "gelu_tanh" give f(g)·u, and "none" g·u. "swiglu" gives g·σ(alpha·g)·(u + 1), with g at
            most `limit` and u within ±`limit`.
        gate_up_bias, down_bias: [experts, that weight's rows], or one row for all.
        alpha, limit: For "swiglu": 1.702 and 7 by default.
        scale_rule: As in quantize(). If x and `down` are both MX, so are the values between the
            two products.

    Returns:
        [..., N]
    """
    if _autocast.is_on():
        (x,) = _autocast.cast(x, like=gate_up)
    first, first_settings = take_apart("gate_up", gate_up)
    second, second_settings = take_apart("down", down)
    own = x, topk_ids, topk_weights, x_scale, gate_up_bias, down_bias
    tensors = own + first + second
    settings = (activation, alpha, limit, out_dtype, scale_rule, *first_settings, *second_settings)
    if not needs_op(tensors):
        return _run(tensors, settings)[0]
    _checks.refuse_gradients("Kiln's GEMM", **dict(zip(_TENSOR_NAMES, own, strict=True)))
    out: Tensor = _op(*tensors, *settings)
    return out


@remembered
def _run(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Tensor]:
    x, topk_ids, topk_weights, x_scale, gate_up_bias, down_bias, *weight_tensors = tensors
    activation, alpha, limit, out_dtype, scale_rule, *weight_settings = settings
    gate_up = put_together(weight_tensors[:2], weight_settings[:4])
    down = put_together(weight_tensors[2:], weight_settings[4:])
    library = _library.load()
    _operands.check_x(x, library.info)
    _check_weights(x, gate_up, down)
    activations = _operands.checked_activations(x, x_scale, "gate_up", gate_up)
    _check_routes(x, topk_ids, topk_weights)
    chosen = _check_activation(activation, alpha=alpha, limit=limit)
    scales = activations.scales
    rule = _mx.check_rule(scale_rule, scales.scaling == MX and down.format in MX_FORMATS)
    gate_up_bias = _operands.checked_bias("gate_up_bias", gate_up_bias, x, gate_up)
    down_bias = _operands.checked_bias("down_bias", down_bias, x, down)
    out = _operands.new_output(x, down.shape[1], out_dtype)

    ids, weights = as_rows(topk_ids), as_rows(topk_weights)
    before_workspace = (
        _ARGS.size,
        *(*ids.shape, ids.dtype == torch.int64, ids.data_ptr(), ids.stride()[0], *matrix(weights)),
        *activations.fields,
        *(*weight_fields(gate_up), *weight_fields(down)),
        *_operands.output_matrix(out),
    )
    after_workspace = (
        *(*chosen, _dispatch.forced_pipeline.get()),
        *(*scales.fields(), *matrix(gate_up_bias), *matrix(down_bias)),
        *(0, rule),
    )

    def pack(*workspace: int) -> tuple[_tape.Packed]:
        return (_tape.pack(_ARGS, *before_workspace, *workspace, *after_workspace),)

    _launch.launch(library, library.fused_moe, pack, x, _ARGUMENTS)
    return (out,)


def _check_weights(x: Tensor, gate_up: PackedWeight, down: PackedWeight) -> None:
    _operands.check_weight("gate_up", gate_up, x, ("experts", "2·I", "K"))
    _operands.check_weight("down", down, x, ("experts", "N", "I"))
    experts, _, inner = down.shape
    if gate_up.shape[:2] not in ((experts, 2 * inner), (experts, inner)):
        raise ValueError(
            f"gate_up: must have {experts} experts of {2 * inner} or {inner} rows to go with "
            f"down's {list(down.shape)}, but is {list(gate_up.shape)}"
        )


def _check_routes(x: Tensor, ids: Tensor, weights: Tensor) -> None:
    _operands.check_operand("topk_ids", ids, x, (torch.int32, torch.int64))
    _operands.check_operand("topk_weights", weights, x, FLOATS)
    if ids.ndim != x.ndim or ids.shape[:-1] != x.shape[:-1]:
        raise ValueError(
            f"topk_ids: must be [..., top_k] for x's {list(x.shape)}, not {list(ids.shape)}"
        )
    if not 0 < ids.shape[-1] <= _checks.MAX_LENGTH:
        raise ValueError(f"topk_ids: cannot have {ids.shape[-1]} ids for each token")
    if weights.shape != ids.shape:
        raise ValueError(
            f"topk_weights: must be {list(ids.shape)} as topk_ids, not {list(weights.shape)}"
        )


def _check_activation(activation: str, **constants: float | None) -> tuple[float, ...]:
    """kiln_activation, where 0 stands for a default."""
    kind = _checks.check_choice("activation", activation, _ACTIVATIONS)
    for name, value in constants.items():
        if value is not None and activation != "swiglu":
            raise ValueError(f"{name}: is for swiglu, but activation is {activation!r}")
        if value is not None and _checks.check_number(name, value) < _FLOAT32_MIN:
            raise ValueError(f"{name}: must be positive, not {value}")
    return kind, *(value or 0 for value in constants.values())


def _fake_op(*arguments: Any) -> Tensor:
    x, (_, _, _, out_dtype, *_, down_shape, _) = arguments[0], arguments[_TENSORS:]
    return _operands.new_output(x, down_shape[-2], out_dtype)


_TENSORS = 10
_WEIGHTS = [", ".join(each) for each in zip(*map(weight_schemas, ("gate_up", "down")), strict=True)]
_op = define_op(
    "fused_moe(Tensor x, Tensor topk_ids, Tensor topk_weights, Tensor? x_scale, "
    f"Tensor? gate_up_bias, Tensor? down_bias, {_WEIGHTS[0]}, str activation, float? alpha, "
    f"float? limit, ScalarType? out_dtype, str scale_rule, {_WEIGHTS[1]}) -> Tensor",
    lambda *arguments: _run(arguments[:_TENSORS], arguments[_TENSORS:])[0],
    _fake_op,
)
