"""Attention on DTensors that are sharded over the batch and the heads."""

from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from kiln_kernels._attention import flash_attn_func
from kiln_kernels._checks import check_shapes

_BATCH, _HEADS = 0, 2  # Axes of q, k and v.

# The axes of each tensor option that follow the batch and the heads, counted from its last.
_OPTION_AXES: dict[str, dict[int, int]] = {
    "bias": {_BATCH: -4, _HEADS: -3},
    "alibi_slopes": {_BATCH: -2, _HEADS: -1},
    "sinks": {_HEADS: -1},
    "q_descale": {_BATCH: -2, _HEADS: -1},
    "k_descale": {_BATCH: -2, _HEADS: -1},
    "v_descale": {_BATCH: -2, _HEADS: -1},
    "seqused_q": {_BATCH: -1},
    "seqused_k": {_BATCH: -1},
}


def sharded_attention(q: DTensor, k: DTensor, v: DTensor, **options: Any) -> DTensor:
    """flash_attn_func, in which each process attends over its own sequences and heads.

    On each axis of the mesh, q is Shard(0), Shard(2) or replicated, and the result is as q is. k, v
    and the tensors among the options are DTensors of any placement, and are redistributed to match.
    """
    _check(q, k, v, options)
    for name, axes in _OPTION_AXES.items():
        if options.get(name) is not None:
            _check_option(name, options[name], k if name.endswith("_descale") else q, axes)
            options[name] = _local(name, options[name], q, axes)
    same_axes = {_BATCH: -4, _HEADS: -2}
    out = flash_attn_func(
        q.to_local(), _local("k", k, q, same_axes), _local("v", v, q, same_axes), **options
    )
    return DTensor.from_local(out, q.device_mesh, q.placements)


def _check(q: DTensor, k: DTensor, v: DTensor, options: dict[str, Any]) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        _check_mesh(name, tensor, q)
        if tensor.ndim != 4 or tensor.shape[_BATCH] != q.shape[_BATCH]:
            raise ValueError(
                f"{name}: must be [{len(q)}, seqlen, heads, head_dim], not {list(tensor.shape)}"
            )
    check_shapes(q, k, v, "k", "v")
    parts = {_BATCH: 1, _HEADS: 1}
    for axis, placement in enumerate(q.placements):
        if type(placement) is Shard and placement.dim in parts:
            parts[placement.dim] *= q.device_mesh.size(axis)
        elif not placement.is_replicate():
            raise ValueError(
                f"q: is {placement!r}, but may be sharded only over the batch and the heads. "
                "context_parallel_attention() takes parts of a sequence"
            )
    if q.shape[_BATCH] % parts[_BATCH]:
        raise ValueError(f"q: {parts[_BATCH]} processes cannot share a batch of {len(q)} evenly")
    for name, heads in (("q", q.shape[_HEADS]), ("k", k.shape[_HEADS]), ("v", v.shape[_HEADS])):
        if heads % parts[_HEADS] and (name == "q" or heads != 1):
            raise ValueError(f"{name}: {parts[_HEADS]} processes cannot share {heads} heads evenly")
    # Dropout's random bytes are keyed on local indices, so the shards would repeat each other's.
    for name in ("dropout_p", "return_attn_probs"):
        if options.get(name):
            raise NotImplementedError(f"{name}: is not supported on DTensors")


def _check_option(name: str, tensor: DTensor, like: DTensor, axes: dict[int, int]) -> None:
    """A wrong size could leave each process one entry, which would then broadcast."""
    _check_mesh(name, tensor, like)
    for followed, axis in axes.items():
        if -axis <= tensor.ndim and tensor.shape[axis] not in (1, like.shape[followed]):
            raise ValueError(
                f"{name}: axis {axis} of {list(tensor.shape)} must be 1 or {like.shape[followed]}"
            )


def _check_mesh(name: str, tensor: object, q: DTensor) -> None:
    if not isinstance(tensor, DTensor):
        raise TypeError(f"{name}: must be a DTensor, not {type(tensor).__name__}")
    if tensor.device_mesh != q.device_mesh:
        raise ValueError(f"{name}: is on {tensor.device_mesh}, but q is on {q.device_mesh}")


def _local(name: str, tensor: DTensor, q: DTensor, axes: dict[int, int]) -> Tensor:
    """The part that goes with this process's part of q.

    Where the tensor broadcasts over q's shards, each has all of it, and a share of its gradient.
    """
    placements: list[Placement] = []
    gradients: list[Placement] = []
    for placement in q.placements:
        axis = axes.get(placement.dim) if isinstance(placement, Shard) else None
        if axis is not None and -axis <= tensor.ndim and tensor.shape[axis] != 1:
            placements.append(Shard(tensor.ndim + axis))
            gradients.append(placements[-1])
        else:
            placements.append(Replicate())
            gradients.append(Partial() if placement.is_shard() else Replicate())
    return tensor.redistribute(placements=placements).to_local(grad_placements=gradients)
