"""kiln_kernels.distributed, on Gloo processes that meet through a file and the loopback device.

Each compares its part with one process's call on the whole tensors.
"""

import datetime
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from kiln_kernels import flash_attn_func
from kiln_kernels.distributed import context_parallel_attention, sequence_shard, sharded_attention

pytestmark = pytest.mark.emulator
PROCESSES = 3  # With two, the next process in a ring is also the one before.


def draw(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def with_gradients(function, inputs, d_out):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, d_out)]


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def check_ring(group, causal, dtype, tolerance, attend=context_parallel_attention):
    shapes = (1, 12, 2, 32), (1, 12, 1, 32), (1, 12, 1, 32), (1, 12, 2, 32)
    *inputs, d_out = draw(*shapes, dtype=dtype)
    options = {"causal": causal, "softmax_scale": 0.3, "softcap": 5.0}
    whole = with_gradients(lambda *qkv: flash_attn_func(*qkv, **options), inputs, d_out)
    mine = with_gradients(
        lambda *qkv: attend(*qkv, group, **options),
        [sequence_shard(x, group) for x in inputs],
        sequence_shard(d_out, group),
    )
    for actual, expected in zip(mine, whole, strict=True):
        bound = tolerance * float(expected.abs().max())
        torch.testing.assert_close(actual, sequence_shard(expected, group), rtol=0, atol=bound)


def check_sharding(mesh, placement, heads_kv, sharded=sharded_attention):
    def attend(function):
        return lambda q, k, v, bias, sinks: function(q, k, v, causal=True, bias=bias, sinks=sinks)

    q, kv = (mesh.size(), 5, 6, 32), (mesh.size(), 7, heads_kv, 32)
    *inputs, d_out = draw(q, kv, kv, (6, 5, 7), (6,), q)
    whole = with_gradients(attend(flash_attn_func), inputs, d_out)
    placements = placement, *[Replicate()] * 4
    shards = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, placements, strict=True)]
    d_out = distribute_tensor(d_out, mesh, [placement])
    mine = with_gradients(attend(sharded), shards, d_out)
    assert mine[0].placements == (placement,)
    torch.testing.assert_close([x.full_tensor() for x in mine], whole, rtol=1e-5, atol=1e-5)


def check_refusals(mesh):
    (x,) = draw((3, 3, 2, 32))
    with pytest.raises(ValueError, match=r"^q: with causal"):
        context_parallel_attention(x, x, x, causal=True)
    with pytest.raises(ValueError, match=r"^x: its length must be a multiple of 6"):
        sequence_shard(x)
    by_batch, by_row, by_head = (distribute_tensor(x, mesh, [Shard(axis)]) for axis in range(3))
    with pytest.raises(ValueError, match=r"^q: is Shard"):
        sharded_attention(by_row, by_row, by_row)
    with pytest.raises(ValueError, match=r"^q: 3 processes cannot share 2 heads"):
        sharded_attention(by_head, by_head, by_head)
    with pytest.raises(TypeError, match=r"^k: must be a DTensor"):
        sharded_attention(by_batch, x, x)
    with pytest.raises(TypeError, match=r"^q: is a DTensor.*sharded_attention"):
        flash_attn_func(by_batch, by_batch, by_batch)
    with pytest.raises(NotImplementedError, match=r"^dropout_p: "):
        sharded_attention(by_batch, by_batch, by_batch, dropout_p=0.1)
    six, three, one = (
        distribute_tensor(y, mesh) for y in draw(*[(1, 2, h, 32) for h in (6, 3, 1)])
    )
    q = six.redistribute(placements=[Shard(2)])
    with pytest.raises(ValueError, match=r"^sinks: axis -1 of \[3\] must be 1 or 6"):
        sharded_attention(q, six, six, sinks=distribute_tensor(torch.zeros(3), mesh))
    with pytest.raises(ValueError, match=r"^v: .* must match k"):
        sharded_attention(q, three, one)


def check_two_compiled_processes(pair):
    mesh = DeviceMesh.from_group(pair, "cpu")
    check_sharding(mesh, Shard(0), 2)
    check_sharding(mesh, Shard(2), 2, compiled(sharded_attention))
    check_ring(pair, True, torch.float32, 1e-5, compiled(context_parallel_attention))
    qkv = [x.requires_grad_() for x in draw(*[(1, 4, 1, 32)] * 3)]
    settings = pair.group_name, None, True, 0.0, True
    torch.library.opcheck(torch.ops.kiln.ring_attention.default, (*qkv, *settings))


def work(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", f"file://{store}", timeout, PROCESSES, rank)
    for causal in (False, True):
        check_ring(None, causal, torch.float32, 1e-5)
    pair, alone = dist.new_group([1, 2]), dist.new_group([0])
    check_ring(pair if rank else alone, True, torch.bfloat16, 2**-6)  # Two last places.
    mesh = init_device_mesh("cpu", (PROCESSES,))
    for placement, heads_kv in ((Shard(0), 2), (Shard(2), 3), (Shard(2), 1)):
        check_sharding(mesh, placement, heads_kv)
    if rank:
        check_two_compiled_processes(pair)
    check_refusals(mesh)
    dist.barrier()
    dist.destroy_process_group()


def test_rings_and_shards_agree_with_one_process(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), PROCESSES)
