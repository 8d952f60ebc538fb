"""Context-parallel attention: the queries stay, and the keys and values pass round a ring.

Forward, each process attends to one visiting block at a time, and merges the results by their LSEs.
Backward, the merged output and LSE give each block's exact share of the gradients, and the sums for
a block's keys and values follow it round the ring, back to its owner.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from kiln_kernels import _autocast, _checks, _library
from kiln_kernels._attention_op import fake_results
from kiln_kernels._backward import Gradients, check_results, differentiate
from kiln_kernels._call import Call, check_call
from kiln_kernels._compile import define_op, needs_op
from kiln_kernels._forward import forward
from kiln_kernels._merge import merge_attention_states
from kiln_kernels._options import Options

_ALL = slice(None)
_KEYS_TAG, _GRADIENTS_TAG = 0, 2  # Both pairs may be under way at once.


def sequence_shard(x: Tensor, group: dist.ProcessGroup | None = None, *, dim: int = 1) -> Tensor:
    """This process's part of a whole sequence: of 2n equal chunks, chunks r and 2n - 1 - r.

    So every process has as much work under a causal mask.
    """
    rank, size = _place(group)
    if x.shape[dim] == 0 or x.shape[dim] % (2 * size):
        raise ValueError(f"x: its length must be a multiple of {2 * size}, not {x.shape[dim]}")
    chunks = x.chunk(2 * size, dim)
    return torch.cat((chunks[rank], chunks[-1 - rank]), dim)


def context_parallel_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    group: dist.ProcessGroup | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    softcap: float = 0.0,
    deterministic: bool = False,
) -> Tensor:
    """flash_attn_func over sequences that are shared among the processes of a group.

    Every process calls it with the same shapes and options, and runs the backward pass if any does.

    Args:
        q, k, v: This process's rows, as [batch, rows, heads, head_dim]. With `causal` they are
            those that sequence_shard() gives; without it, any.

    Returns:
        The output for this process's queries.
    """
    if _autocast.is_on():
        q, k, v = _autocast.cast(q, k, v)
    if not needs_op((q, k, v)):  # The op's own complaint about a type would name no argument first.
        _check(q, k, v, Options(0.0, softmax_scale, causal, softcap=softcap))
        deterministic = _checks.check_flag("deterministic", deterministic)
    _place(group)
    name = None if group is None else group.group_name
    out: Tensor = _ring_attention(q, k, v, name, softmax_scale, causal, softcap, deterministic)[0]
    return out


def _check(q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
    check_call(_library.load().info, q, k, v, None, options)
    if q.itemsize == 1:
        raise TypeError(f"q: must be float16, bfloat16 or float32, not {q.dtype}")
    if options.causal and (q.shape[1] != k.shape[1] or q.shape[1] % 2):
        raise ValueError(
            f"q: with causal, q and k need the same even number of rows, as sequence_shard() "
            f"gives, not {q.shape[1]} and {k.shape[1]}"
        )


def _place(group: dist.ProcessGroup | None) -> tuple[int, int]:
    rank = dist.get_rank(group)
    if rank < 0:
        raise ValueError("group: this process is not in it")
    return rank, dist.get_world_size(group)


class _Step(NamedTuple):
    """The local queries and the visiting keys that see each other."""

    queries: slice
    keys: slice
    inputs: tuple[Tensor, Tensor, Tensor]
    call: Call


class _Ring(NamedTuple):
    group: dist.ProcessGroup | None
    rank: int
    size: int
    options: Options

    def steps(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[_Step]:
        """Starts with the process's own block. The next one travels while a step is worked on."""
        half = q.shape[1] // 2
        for step in range(self.size):
            arrival = self.pass_on((k, v), _KEYS_TAG) if step + 1 < self.size else None
            queries = keys = _ALL
            options = self.options if step == 0 else self.options._replace(causal=False)
            if self.options.causal and step > self.rank:  # Both its chunks lie between ours.
                queries = slice(half, None)
            elif self.options.causal and step > 0:  # Ours lie between its chunks.
                keys = slice(half)
            inputs = q[:, queries], k[:, keys], v[:, keys]
            call = check_call(_library.load().info, *inputs, None, options)
            yield _Step(queries, keys, inputs, call)
            if arrival is not None:
                k, v = arrival()

    def pass_on(self, tensors: tuple[Tensor, ...], tag: int) -> Callable[[], tuple[Tensor, ...]]:
        """Sends to the next process. The result waits for what the one before has sent."""
        if self.size == 1:
            return lambda: tensors
        ranks = dist.get_process_group_ranks(self.group or dist.group.WORLD)
        after, before = ranks[(self.rank + 1) % self.size], ranks[self.rank - 1]
        received = tuple(x.new_empty(x.shape) for x in tensors)
        transfers = []
        for own_tag, (sent, place) in enumerate(zip(tensors, received, strict=True), tag):
            transfers.append(dist.P2POp(dist.isend, sent.contiguous(), after, self.group, own_tag))
            transfers.append(dist.P2POp(dist.irecv, place, before, self.group, own_tag))
        requests = dist.batch_isend_irecv(transfers)

        def wait() -> tuple[Tensor, ...]:
            for request in requests:
                request.wait()
            transfers.clear()  # They kept the sent copies alive.
            return received

        return wait


def _checked_ring(
    q: Tensor, k: Tensor, v: Tensor, name: Any, scale: float | None, causal: bool, softcap: float
) -> _Ring:
    options = Options(0.0, scale, causal, softcap=softcap)
    _check(q, k, v, options)
    group = None if name is None else torch._C._distributed_c10d._resolve_process_group(name)
    return _Ring(group, *_place(group), options)


def _forward(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    library, ring = _library.load(), _checked_ring(q, k, v, *settings[:-1])
    out = lse = None
    for rows, _, (q_part, k_part, v_part), call in ring.steps(q, k, v):
        part, part_lse, _ = forward(library, q_part, k_part, v_part, *call, keeps_lse=True)
        assert part_lse is not None
        if out is None or lse is None:
            out, lse = part.float(), part_lse  # Merged in float32, and rounded once.
        else:
            out[:, rows], lse[..., rows] = merge_attention_states(
                (out[:, rows], part.float()), (lse[..., rows], part_lse)
            )
    assert out is not None
    assert lse is not None
    return out.to(q.dtype), lse


def _backward(
    d_out: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, *settings: Any
) -> tuple[Tensor, Tensor, Tensor]:
    library, ring = _library.load(), _checked_ring(q, k, v, *settings[:-1])
    check_results(d_out, out, lse, q, v)
    deterministic = settings[-1] or torch.are_deterministic_algorithms_enabled()
    dq, dk, dv = (x.new_zeros(x.shape, dtype=torch.float32) for x in (q, k, v))
    out, arrival = out.contiguous(), None
    for rows, keys, inputs, call in ring.steps(q, k, v):
        part = Gradients.empty(*inputs, None, None)
        saved = *inputs, out[:, rows], lse[..., rows].contiguous()
        differentiate(library, *saved, call, d_out[:, rows], part, deterministic)
        if arrival is not None:
            dk, dv = arrival()
        dq[:, rows] += part.q
        dk[:, keys] += part.k
        dv[:, keys] += part.v
        arrival = ring.pass_on((dk, dv), _GRADIENTS_TAG)
    assert arrival is not None
    dk, dv = arrival()
    return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:3])
    ctx.settings = inputs[3:]
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, d_out: Tensor, _d_lse: Tensor) -> Any:
    if torch.is_grad_enabled():
        raise NotImplementedError("create_graph: attention has no second derivative")
    gradients = _ring_attention_backward(d_out, *ctx.saved_tensors, *ctx.settings)
    return *gradients, *(None for _ in ctx.settings)


_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, str? group_name, float? softmax_scale, bool causal, "
    "float softcap, bool deterministic"
)
_ring_attention = define_op(
    f"ring_attention({_SCHEMA}) -> (Tensor, Tensor)",
    _forward,
    lambda q, _k, v, *_: fake_results(q, v, has_lse=True),
)
_ring_attention_backward = define_op(
    f"ring_attention_backward(Tensor d_out, Tensor out, Tensor lse, {_SCHEMA}) "
    "-> (Tensor, Tensor, Tensor)",
    _backward,
    lambda *arguments: tuple(x.new_empty(x.shape) for x in arguments[3:6]),
)
torch.library.register_autograd("kiln::ring_attention", _gradients, setup_context=_save)
