"""Joins attention over several parts of the keys."""

import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _library, _tape
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._fields import contiguous_channels, stream_of, strided, view
from kiln_kernels._library import ARGUMENTS
from kiln_kernels._remember import remembered

_ARGS = struct.Struct(
    "N"  # struct_size
    "6i"  # dtype, out_dtype, batch, num_heads, head_dim, num_parts
    "i3P"  # queries
    "P3q P2q 2q"  # part_o, part_lse, o_part_stride, lse_part_stride
    "P3q P2q"  # o, lse
)
_OUT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LISTS = (list, tuple, Sequence)  # The last is slow to ask about.


def merge_attention_states(
    outs: Tensor | Sequence[Tensor], lses: Tensor | Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Gives attention over all the keys, from the outputs and LSEs of parts of them.

    Args:
        outs: Each part's [batch, seqlen_q, heads, head_dim] or [total_q, heads, head_dim], of
            float16, bfloat16 or float32: a list, or one tensor whose first axis counts the parts.
        lses: Likewise, each part's [batch, heads, seqlen_q] or [heads, total_q] of float32. Where
            it is -inf, the part's output does not count, whatever it holds.

    Returns:
        (out, lse), with the shapes and types of one part.
    """
    tensors, settings = _flattened(outs, lses)
    if needs_op(tensors):
        out, lse = _merge_op(list(_check_parts("outs", outs)), list(_check_parts("lses", lses)))
    else:
        out, lse = _merge(tensors, settings)
    return out, lse


def _flattened(outs: Any, lses: Any) -> tuple[tuple[Any, ...], tuple[int, bool, bool]]:
    """The tensors; how many of them are of `outs`; and whether each argument is a list."""
    outs_listed, lses_listed = isinstance(outs, _LISTS), isinstance(lses, _LISTS)
    outs, lses = outs if outs_listed else (outs,), lses if lses_listed else (lses,)
    return (*outs, *lses), (len(outs), outs_listed, lses_listed)


@remembered
def _merge(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
    library = _library.load()
    count, outs_listed, lses_listed = settings
    given_outs = tensors[:count] if outs_listed else tensors[0]
    given_lses = tensors[count:] if lses_listed else tensors[count]
    outs, lses = _check_parts("outs", given_outs), _check_parts("lses", given_lses)
    _check_states(outs, lses, library.info)
    out, lse = _tape.new(tensors[0], outs[0].shape), _tape.new(tensors[count], lses[0].shape)
    (first_out, out_stride), (first_lse, lse_stride) = _in_steps(given_outs), _in_steps(given_lses)
    *outer, rows, heads, head_dim = out.shape
    args = _tape.pack(
        _ARGS,
        _ARGS.size,
        *(_checks.DTYPES[out.dtype], 0, outer[0] if outer else 1, heads, head_dim, len(outs)),
        *(rows, 0, 0, 0),
        *(*view(first_out), *_lse_view(first_lse), out_stride, lse_stride),
        *(*view(out), *_lse_view(lse)),
    )
    _tape.enqueue(library, library.merge_attention_states, (args,), stream_of(out), ARGUMENTS)
    return out, lse


def _check_parts(name: str, parts: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    """The parts, which are alike in shape, type and device."""
    if isinstance(parts, Tensor) and parts.ndim > 0:
        _checks.check_tensor(name, parts, parts)
        parts = parts.unbind()
    if not isinstance(parts, Sequence) or not all(isinstance(part, Tensor) for part in parts):
        raise TypeError(f"{name}: must be a list of tensors, or a tensor with an axis of parts")
    if not parts:
        raise ValueError(f"{name}: has no part")
    for part in parts:
        _checks.check_tensor(name, part, part)
        if (part.shape, part.dtype, part.device) != (
            parts[0].shape,
            parts[0].dtype,
            parts[0].device,
        ):
            raise ValueError(f"{name}: its parts differ in shape, type or device")
    return parts


def _check_states(
    outs: Sequence[Tensor], lses: Sequence[Tensor], info: _library.LibraryInfo
) -> None:
    out, lse = outs[0], lses[0]
    _checks.check_type("outs", out, out, *_OUT_DTYPES)
    _checks.check_type("lses", lse, lse, torch.float32)
    _checks.check_input(
        "outs", out, out, _checks.PACKED_AXES if out.ndim == 3 else _checks.BATCH_AXES
    )
    _checks.check_served("outs", out, info)
    if lse.device != out.device:
        raise ValueError(f"lses: are on {lse.device}, but outs are on {out.device}")
    *outer, rows, heads, _ = out.shape
    wanted, given = [len(outs), *outer, heads, rows], [len(lses), *lse.shape]
    if given != wanted:
        raise ValueError(f"lses: must be {wanted} to go with outs, not {given}")


def _in_steps(parts: Tensor | Sequence[Tensor]) -> tuple[Tensor, int]:
    """The first part, and the elements from each to the next. Any two need no copy for that."""
    if not isinstance(parts, Tensor):
        strides = parts[0].stride()
        are_alike = strides[-1] == 1 and all(part.stride() == strides for part in parts)
        if are_alike and (len(parts) <= 2 or _tape.branch(_are_evenly_spaced, *parts)):
            return parts[0], _tape.number(_distance, parts[0], parts[min(1, len(parts) - 1)])
        parts = _tape.step(lambda *each: torch.stack(each).contiguous(), *parts)
    parts = contiguous_channels(parts)
    return parts[0], parts.stride()[0]


def _distance(first: Tensor, second: Tensor) -> int:
    return (second.data_ptr() - first.data_ptr()) // first.itemsize


def _are_evenly_spaced(*parts: Tensor) -> bool:
    return len(set(map(_distance, parts, parts[1:]))) == 1


def _lse_view(lse: Tensor) -> tuple[int, ...]:
    return strided(lse if lse.ndim == 3 else lse[None], 2)


_merge_op = define_op(
    "merge_attention_states(Tensor[] outs, Tensor[] lses) -> (Tensor, Tensor)",
    lambda outs, lses: tuple(_merge(*_flattened(outs, lses))),
    lambda outs, lses: (outs[0].new_empty(outs[0].shape), lses[0].new_empty(lses[0].shape)),
)
