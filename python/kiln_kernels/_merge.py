"""Joins attention over several parts of the keys."""

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from kiln_kernels import _checks, _library
from kiln_kernels._compile import define_op, runs_eagerly
from kiln_kernels._fields import contiguous_channels, current_stream, strided, view

_ARGS = struct.Struct(
    "N"  # struct_size
    "6i"  # dtype, out_dtype, batch, num_heads, head_dim, num_parts
    "i3P"  # queries
    "P3q P2q 2q"  # part_o, part_lse, o_part_stride, lse_part_stride
    "P3q P2q"  # o, lse
)
_OUT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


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
    if not torch.compiler.is_compiling():
        return _merge(outs, lses)
    parts = _check_parts("outs", outs), _check_parts("lses", lses)
    out, lse = _merge_op(*map(list, parts))
    return out, lse


@runs_eagerly
def _merge(
    outs: Tensor | Sequence[Tensor], lses: Tensor | Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    library = _library.load()
    outs, lses = _check_parts("outs", outs), _check_parts("lses", lses)
    _check_states(outs, lses, library.info)
    out, lse = outs[0].new_empty(outs[0].shape), lses[0].new_empty(lses[0].shape)
    (first_out, out_stride), (first_lse, lse_stride) = _in_steps(outs), _in_steps(lses)
    *outer, rows, heads, head_dim = out.shape
    args = _ARGS.pack(
        _ARGS.size,
        *(_checks.DTYPES[out.dtype], 0, outer[0] if outer else 1, heads, head_dim, len(outs)),
        *(rows, 0, 0, 0),
        *(*view(first_out), *_lse_view(first_lse), out_stride, lse_stride),
        *(*view(out), *_lse_view(lse)),
    )
    if status := library.merge_attention_states(args, current_stream(out)):
        library.raise_error(status)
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


def _in_steps(parts: Sequence[Tensor]) -> tuple[Tensor, int]:
    """The first part, and the elements from each to the next. Any two need no copy for that."""
    first = parts[0]
    step = parts[min(1, len(parts) - 1)].data_ptr() - first.data_ptr()
    if contiguous_channels(first) is first and all(
        part.stride() == first.stride() and part.data_ptr() == first.data_ptr() + index * step
        for index, part in enumerate(parts)
    ):
        return first, step // first.itemsize
    stacked = torch.stack(tuple(parts)).contiguous()
    return stacked[0], stacked.stride()[0]


def _lse_view(lse: Tensor) -> tuple[int, ...]:
    return strided(lse if lse.ndim == 3 else lse[None], 2)


_merge_op = define_op(
    "merge_attention_states(Tensor[] outs, Tensor[] lses) -> (Tensor, Tensor)",
    _merge,
    lambda outs, lses: (outs[0].new_empty(outs[0].shape), lses[0].new_empty(lses[0].shape)),
)
