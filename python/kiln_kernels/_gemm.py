"""Dense and grouped products of activations and packed weights."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor
from torch.compiler import is_compiling

from kiln_kernels import _autocast, _checks, _dispatch, _launch, _library, _operands
from kiln_kernels._compile import define_op, runs_eagerly
from kiln_kernels._fields import contiguous_channels, current_stream, strided
from kiln_kernels._layouts import WEIGHT_FORMAT
from kiln_kernels._library import Library
from kiln_kernels._operands import MATRIX_FORMAT, SCALES_FORMAT, Activations, matrix
from kiln_kernels._weight import (
    PackedWeight,
    from_op_arguments,
    to_op_arguments,
    weight_fields,
    weight_schema,
)

_ARGS = struct.Struct(
    "Ni"  # struct_size, m
    f"{MATRIX_FORMAT} {WEIGHT_FORMAT} {MATRIX_FORMAT}"  # a, weight, c
    f"{SCALES_FORMAT} {MATRIX_FORMAT}"  # a_scales, bias
    "iP"  # groups
    "3i"  # split_k, schedule, pipeline
    "PN"  # workspace
)
_ARGUMENTS = {"m": "x", "a": "x", "a_scales": "x_scale", "weight": "packed"}
_GROUPINGS = {"group_ends": 1, "row_groups": 2, "row_counts": 3}  # KILN_GROUPING_*
_SCHEDULES = {"auto": 0, "tile_per_block": 1, "persistent": 2}
_MAX_SPLIT_K = 64

_Operands = tuple[Tensor, PackedWeight, Tensor | None, Tensor | None]  # x, packed, x_scale, bias


class _Product(NamedTuple):
    """A checked call. It keeps alive the tensors that its struct points at."""

    m: int
    x: Activations
    packed: PackedWeight
    out: Tensor
    bias: Tensor | None
    grouping: int = 0
    indices: Tensor | None = None
    split_k: int = 0
    schedule: int = 0

    def packer(self) -> _launch.Pack:
        fields = (
            *(_ARGS.size, self.m),
            *self.x.fields,
            *weight_fields(self.packed),
            *_operands.output_matrix(self.out),
            *self.x.scales.fields(),
            *matrix(self.bias),
            *(self.grouping, *strided(self.indices, 0)),
            *(self.split_k, self.schedule, _dispatch.forced_pipeline.get()),
        )
        return lambda *workspace: (_ARGS.pack(*fields, *workspace),)


def flatmm(
    x: Tensor,
    packed: PackedWeight,
    x_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    split_k: int = 0,
    schedule: str = "auto",
) -> Tensor:
    """x @ w.T + bias, summed in float32 in a fixed order.

    Args:
        x: [..., K] of the weight's type. A narrower weight also takes float16 and bfloat16. An MX
            weight takes quantize()'s values: of its own format, or "mxfp8" with "mxfp4".
        packed: [N, K].
        x_scale: What a float8 `x` is multiplied by, in float32: [..., 1] or [...] for each token,
            [..., ⌈K/128⌉] for each 128 columns of one, or one number for all. For MX, quantize()'s.
        bias: [N] of float16, bfloat16 or float32.
        out_dtype: One of those three. The default is x's type, or bfloat16 if x is quantised.
        split_k: The parts that each sum is cut into, up to 64. 0 leaves it to Kiln.
        schedule: "auto", "tile_per_block" or "persistent".

    Returns:
        [..., N]
    """
    if _autocast.is_on():
        (x,) = _autocast.cast(x, like=packed)
    if not is_compiling():
        return _multiply(x, packed, x_scale, bias, out_dtype, split_k, schedule)
    _checks.refuse_gradients("Kiln's GEMM", x=x, x_scale=x_scale, bias=bias)
    weight = to_op_arguments(packed)
    out: Tensor = _flatmm_op(x, x_scale, bias, out_dtype, split_k, schedule, *weight)
    return out


@runs_eagerly
def _multiply(
    x: Tensor,
    packed: PackedWeight,
    x_scale: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    split_k: int,
    schedule: str,
) -> Tensor:
    library = _library.load()
    product = _check(library, x, packed, x_scale, bias, out_dtype, ("N", "K"))
    if split_k != 0 or schedule != "auto":
        if not 0 <= _checks.check_integer("split_k", split_k) <= _MAX_SPLIT_K:
            raise ValueError(f"split_k: must be 0 to {_MAX_SPLIT_K}, not {split_k}")
        chosen = _checks.check_choice("schedule", schedule, _SCHEDULES)
        product = product._replace(split_k=split_k, schedule=chosen)
    _launch.launch(library, library.gemm, product.packer(), x, _ARGUMENTS)
    return product.out


@overload
def grouped_flatmm(
    x: Tensor,
    packed: PackedWeight,
    group_ends: Tensor | None = None,
    x_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    row_groups: Tensor | None = None,
    row_counts: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor: ...


@overload
def grouped_flatmm(
    x: Sequence[Tensor],
    packed: Sequence[PackedWeight],
    *,
    x_scale: Sequence[Tensor | None] | None = None,
    bias: Sequence[Tensor | None] | None = None,
    out_dtype: torch.dtype | None = None,
) -> list[Tensor]: ...


def grouped_flatmm(
    x: Any,
    packed: Any,
    group_ends: Tensor | None = None,
    x_scale: Any = None,
    bias: Any = None,
    *,
    row_groups: Tensor | None = None,
    row_counts: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """As flatmm(), with a weight for each group of rows.

    `packed` is [groups, N, K], and `bias` [groups, N] or [N]. One of three int32 tensors gives the
    groups. It is read on the device, and rows of no group are left uninitialised.

    Or `x` and `packed` are lists, as are any `x_scale` and `bias`: then the result lists products
    of any sizes and types, and if one is refused, none is launched.

    Args:
        group_ends: [groups], for x [rows, K]: the row at which each group ends.
        row_groups: [rows], for x [rows, K]: each row's group, or -1 for padding. Every run of 64
            rows follows its first.
        row_counts: [groups], for x [groups, capacity, K]: how many of each group's rows count.
    """
    indices = {"group_ends": group_ends, "row_groups": row_groups, "row_counts": row_counts}
    given = {name: tensor for name, tensor in indices.items() if tensor is not None}
    if isinstance(x, Sequence):
        if given:
            raise ValueError(f"{next(iter(given))}: is for one tensor, but x is a list")
        operands = _zip_lists(x, packed, x_scale, bias)
        if is_compiling():
            return [flatmm(*each, out_dtype=out_dtype) for each in operands]
        return _multiply_lists(operands, out_dtype)
    if _autocast.is_on():
        (x,) = _autocast.cast(x, like=packed)
    if not is_compiling():
        return _multiply_groups(x, packed, x_scale, bias, out_dtype, given)
    _checks.refuse_gradients("Kiln's GEMM", x=x, x_scale=x_scale, bias=bias)
    return _grouped_op(x, x_scale, bias, out_dtype, *indices.values(), *to_op_arguments(packed))


def _check(
    library: Library,
    x: Tensor,
    packed: PackedWeight,
    x_scale: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    weight_axes: tuple[str, ...],
) -> _Product:
    _operands.check_x(x, library.info)
    _operands.check_weight("packed", packed, x, weight_axes)
    activations = _operands.checked_activations(x, x_scale, "packed", packed)
    bias = _operands.checked_bias("bias", bias, x, packed)
    out = _operands.new_output(x, packed.shape[-2], out_dtype)
    return _Product(activations.rows.shape[0], activations, packed, out, bias)


@runs_eagerly
def _multiply_groups(
    x: Tensor,
    packed: PackedWeight,
    x_scale: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    given: dict[str, Tensor],
) -> Tensor:
    library = _library.load()
    product = _check(library, x, packed, x_scale, bias, out_dtype, ("groups", "N", "K"))
    if len(given) != 1:
        raise ValueError("group_ends: give exactly one of it, row_groups and row_counts")
    ((name, indices),) = given.items()
    _operands.check_operand(name, indices, x, (torch.int32,))
    groups = packed.shape[0]
    if name == "row_counts" and (x.ndim != 3 or len(x) != groups):
        raise ValueError(f"x: must be [{groups}, capacity, K] with {name}, not {list(x.shape)}")
    if name != "row_counts" and x.ndim != 2:
        raise ValueError(f"x: must be [rows, K] with {name}, not {list(x.shape)}")
    wanted = [len(x) if name == "row_groups" else groups]
    if list(indices.shape) != wanted:
        raise ValueError(f"{name}: must be {wanted}, not {list(indices.shape)}")

    indices = contiguous_channels(indices)
    product = product._replace(m=x.shape[-2], grouping=_GROUPINGS[name], indices=indices)
    _launch.launch(library, library.gemm, product.packer(), x, _ARGUMENTS | {"groups": name})
    return product.out


def _zip_lists(xs: Sequence[Tensor], weights: Any, scales: Any, biases: Any) -> list[_Operands]:
    scales, biases = ([None] * len(xs) if each is None else each for each in (scales, biases))
    for name, each in (("packed", weights), ("x_scale", scales), ("bias", biases)):
        if not isinstance(each, Sequence) or len(each) != len(xs):
            raise ValueError(f"{name}: must be a list of {len(xs)}, as x is")
    if _autocast.is_on():
        xs = [_autocast.cast(x, like=packed)[0] for x, packed in zip(xs, weights, strict=True)]
    return list(zip(xs, weights, scales, biases, strict=True))


@runs_eagerly
def _multiply_lists(operands: list[_Operands], out_dtype: torch.dtype | None) -> list[Tensor]:
    library = _library.load()
    xs = [each[0] for each in operands]
    products = []
    for index, each in enumerate(operands):
        try:
            products.append(_check(library, *each, out_dtype, ("N", "K")))
            if xs[index].device != xs[0].device:
                raise ValueError(f"x: is on {xs[index].device}, but the first is on {xs[0].device}")
        except (TypeError, ValueError, NotImplementedError) as error:
            raise type(error)(f"{error} (at index {index} of the lists)") from None
    if not products:
        return []

    calls = [
        _launch.prepare(library, library.gemm, p.packer(), p.out, _ARGUMENTS) for p in products
    ]
    structs = (ctypes.c_char_p * len(calls))(*(args for (args,), _ in calls))
    if status := library.gemm_list(structs, len(calls), current_stream(xs[0])):
        library.raise_error(status, {})
    if _dispatch.recorders.get():
        for call in calls:
            _launch.record(library, library.gemm, *call)
    return [product.out for product in products]


def _run_flatmm_op(*arguments: Any) -> Tensor:
    x, x_scale, bias, out_dtype, split_k, schedule, *weight = arguments
    return _multiply(x, from_op_arguments(*weight), x_scale, bias, out_dtype, split_k, schedule)


def _run_grouped_op(*arguments: Any) -> Tensor:
    x, x_scale, bias, out_dtype, ends, groups, counts, *weight = arguments
    indices = zip(_GROUPINGS, (ends, groups, counts), strict=True)
    given = {name: tensor for name, tensor in indices if tensor is not None}
    return _multiply_groups(x, from_op_arguments(*weight), x_scale, bias, out_dtype, given)


def _fake_product(*arguments: Any) -> Tensor:
    x, _, _, out_dtype, *_, shape, _, _, _ = arguments
    return _operands.new_output(x, shape[-2], out_dtype)


_OPERANDS_SCHEMA = "Tensor x, Tensor? x_scale, Tensor? bias, ScalarType? out_dtype"
_flatmm_op = define_op(
    f"flatmm({_OPERANDS_SCHEMA}, int split_k, str schedule, {weight_schema('packed')}) -> Tensor",
    _run_flatmm_op,
    _fake_product,
)
_grouped_op = define_op(
    f"grouped_flatmm({_OPERANDS_SCHEMA}, Tensor? group_ends, Tensor? row_groups, "
    f"Tensor? row_counts, {weight_schema('packed')}) -> Tensor",
    _run_grouped_op,
    _fake_product,
)
