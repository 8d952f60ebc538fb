"""Dense and grouped products of activations and packed weights."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from kiln_kernels import _autocast, _checks, _dispatch, _launch, _library, _operands, _tape
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._fields import contiguous_channels, stream_of, strided
from kiln_kernels._layouts import WEIGHT_FORMAT
from kiln_kernels._library import Library
from kiln_kernels._operands import MATRIX_FORMAT, SCALES_FORMAT, Activations, matrix
from kiln_kernels._remember import Function, remembered
from kiln_kernels._weight import (
    PackedWeight,
    put_together,
    take_apart,
    weight_fields,
    weight_schemas,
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

# Every product has these tensors and settings first. See _arguments().
_TENSORS, _SETTINGS = 5, 5
_Tuple = tuple[Any, ...]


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
        return lambda *workspace: (_tape.pack(_ARGS, *fields, *workspace),)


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
    tensors, settings = _arguments(x, packed, x_scale, bias, out_dtype)
    settings += split_k, schedule
    if not needs_op(tensors):
        return _multiply(tensors, settings)[0]
    _checks.refuse_gradients("Kiln's GEMM", x=x, x_scale=x_scale, bias=bias)
    out: Tensor = _flatmm_op(*tensors, *settings)
    return out


def _arguments(
    x: Tensor,
    packed: PackedWeight,
    x_scale: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> tuple[_Tuple, _Tuple]:
    if _autocast.is_on():
        (x,) = _autocast.cast(x, like=packed)
    tensors, settings = take_apart("packed", packed)
    return (x, x_scale, bias, *tensors), (out_dtype, *settings)


@remembered
def _multiply(tensors: _Tuple, settings: _Tuple) -> tuple[Tensor]:
    library = _library.load()
    split_k, schedule = settings[_SETTINGS:]
    product = _check(library, tensors, settings[:_SETTINGS], ("N", "K"))
    if not 0 <= _checks.check_integer("split_k", split_k) <= _MAX_SPLIT_K:
        raise ValueError(f"split_k: must be 0 to {_MAX_SPLIT_K}, not {split_k}")
    chosen = _checks.check_choice("schedule", schedule, _SCHEDULES)
    product = product._replace(split_k=split_k, schedule=chosen)
    _launch.launch(library, library.gemm, product.packer(), tensors[0], _ARGUMENTS)
    return (product.out,)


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
    indices = group_ends, row_groups, row_counts
    if not isinstance(x, Tensor) and isinstance(x, Sequence):
        if given := _given(indices):
            raise ValueError(f"{next(iter(given))}: is for one tensor, but x is a list")
        return _multiply_each(x, packed, x_scale, bias, out_dtype)
    tensors, settings = _arguments(x, packed, x_scale, bias, out_dtype)
    tensors += indices
    if not needs_op(tensors):
        return _multiply_groups(tensors, settings)[0]
    _checks.refuse_gradients("Kiln's GEMM", x=x, x_scale=x_scale, bias=bias)
    return _grouped_op(*tensors, *settings)


def _given(indices: _Tuple) -> dict[str, Tensor]:
    return {name: each for name, each in zip(_GROUPINGS, indices, strict=True) if each is not None}


def _check(
    library: Library, tensors: _Tuple, settings: _Tuple, weight_axes: tuple[str, ...]
) -> _Product:
    (x, x_scale, bias, *weight_tensors), (out_dtype, *weight_settings) = tensors, settings
    packed = put_together(weight_tensors, weight_settings)
    _operands.check_x(x, library.info)
    _operands.check_weight("packed", packed, x, weight_axes)
    activations = _operands.checked_activations(x, x_scale, "packed", packed)
    bias = _operands.checked_bias("bias", bias, x, packed)
    out = _operands.new_output(x, packed.shape[-2], out_dtype)
    return _Product(activations.rows.shape[0], activations, packed, out, bias)


@remembered
def _multiply_groups(tensors: _Tuple, settings: _Tuple) -> tuple[Tensor]:
    library = _library.load()
    product = _check(library, tensors[:_TENSORS], settings, ("groups", "N", "K"))
    x, given = tensors[0], _given(tensors[_TENSORS:])
    if len(given) != 1:
        raise ValueError("group_ends: give exactly one of it, row_groups and row_counts")
    ((name, indices),) = given.items()
    _operands.check_operand(name, indices, x, (torch.int32,))
    groups = product.packed.shape[0]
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
    return (product.out,)


def _multiply_each(
    xs: Sequence[Tensor], weights: Any, scales: Any, biases: Any, out_dtype: torch.dtype | None
) -> list[Tensor]:
    scales, biases = ([None] * len(xs) if each is None else each for each in (scales, biases))
    for name, each in (("packed", weights), ("x_scale", scales), ("bias", biases)):
        if not isinstance(each, Sequence) or len(each) != len(xs):
            raise ValueError(f"{name}: must be a list of {len(xs)}, as x is")
    products = list(zip(xs, weights, scales, biases, strict=True))
    tensors: _Tuple = ()
    settings: _Tuple = ()
    for index, (x, packed, x_scale, bias) in enumerate(products):
        try:
            own_tensors, own_settings = _arguments(x, packed, x_scale, bias, out_dtype)
        except TypeError as error:
            raise _with_index(error, index) from None
        tensors, settings = tensors + own_tensors, settings + own_settings
    if needs_op(tensors):
        return [flatmm(*each, out_dtype=out_dtype) for each in products]
    return list(_multiply_lists(tensors, settings)) if products else []


def _with_index(error: Exception, index: int) -> Exception:
    return type(error)(f"{error} (at index {index} of the lists)")


@remembered
def _multiply_lists(tensors: _Tuple, settings: _Tuple) -> list[Tensor]:
    library = _library.load()
    xs = tensors[::_TENSORS]
    products = []
    for index, x in enumerate(xs):
        own = tensors[index * _TENSORS :][:_TENSORS], settings[index * _SETTINGS :][:_SETTINGS]
        try:
            products.append(_check(library, *own, ("N", "K")))
            if x.device != xs[0].device:
                raise ValueError(f"x: is on {x.device}, but the first is on {xs[0].device}")
        except (TypeError, ValueError, NotImplementedError) as error:
            raise _with_index(error, index) from None

    def launch_all(*arguments: Any) -> int:
        *structs, stream = arguments
        array = (ctypes.c_char_p * len(structs))(*structs)
        status: int = library.gemm_list(array, len(structs), stream)
        return status

    calls = [
        _launch.prepare(library, library.gemm, p.packer(), p.out, _ARGUMENTS) for p in products
    ]
    _tape.enqueue(library, launch_all, [args for (args,), _ in calls], stream_of(xs[0]), {})
    if _dispatch.recorders.get():
        for call in calls:
            _launch.record(library, library.gemm, *call)
    return [product.out for product in products]


def _define(
    name: str, run: Function[Tensor], tensors: Sequence[str], settings: Sequence[str]
) -> Any:
    """The op for a product that has these further tensors and settings."""
    count = _TENSORS + len(tensors)
    weight_tensors, weight_settings = weight_schemas("packed")
    schema = (
        *("Tensor x, Tensor? x_scale, Tensor? bias", weight_tensors, *tensors),
        *("ScalarType? out_dtype", weight_settings, *settings),
    )

    def fake(*arguments: Any) -> Tensor:
        out_dtype, _, _, shape, *_ = arguments[count:]
        return _operands.new_output(arguments[0], shape[-2], out_dtype)

    return define_op(
        f"{name}({', '.join(schema)}) -> Tensor",
        lambda *arguments: run(arguments[:count], arguments[count:])[0],
        fake,
    )


_flatmm_op = _define("flatmm", _multiply, [], ["int split_k", "str schedule"])
_grouped_op = _define("grouped_flatmm", _multiply_groups, [f"Tensor? {x}" for x in _GROUPINGS], [])
