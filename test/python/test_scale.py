"""Time and memory follow the work, and results stay right, up to a million keys.

Each case runs at its full size and at a tenth. `pytest -s` prints the figures.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import kiln_kernels as kiln

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
MILLION = 1_000_000
HEAD_DIM = 128


class Case(NamedTuple):
    run: Callable[[], object]
    check: Callable[[object], None]


def draw(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def integers(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def assert_near(actual: Tensor, exact: Tensor) -> None:
    """A few roundings to bf16, of the largest value."""
    assert (actual - exact).abs().max() <= 2**-6 * exact.abs().max()


def weights(q: Tensor, k: Tensor) -> Tensor:
    """One query's probabilities, in float64."""
    return (k.double() @ q.double() / math.sqrt(HEAD_DIM)).softmax(0)


def training(attend, inputs: list[Tensor], keys_of: Callable[[int], slice]) -> Case:
    """Of causal attention on [rows, heads, head_dim]. The last query alone sees the last key."""
    d_out = draw(*inputs[0].shape)
    inputs = [x.requires_grad_() for x in inputs]

    def run():
        out = attend(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, d_out)

    def check(results):
        q, k, v, do, out, dq, dk, dv = (x.detach()[:, -1] for x in (*inputs, d_out, *results))
        for row in (len(q) // 2 + 5, len(q) - 1):
            own = [x.double().requires_grad_() for x in (q[row], k[keys_of(row)], v[keys_of(row)])]
            exact = weights(*own[:2]) @ own[2]
            gradients = torch.autograd.grad(exact, own, do[row].double())
            assert_near(out[row], exact.detach())
            assert_near(dq[row], gradients[0])
        assert_near(dv[-1], gradients[2][-1])
        assert (dk[-1] - gradients[1][-1]).abs().max() <= 2**-6 * gradients[1].abs().max()

    return Case(run, check)


def sequence(length: int, heads: int = 1, left: int = -1, deterministic: bool = False) -> Case:
    def attend(*qkv):
        options = {"causal": True, "window_size": (left, -1), "deterministic": deterministic}
        return kiln.flash_attn_func(*(x[None] for x in qkv), **options)[0]

    inputs = [draw(length, heads, HEAD_DIM) for _ in "qkv"]
    return training(attend, inputs, lambda row: slice(0 if left < 0 else row - left, row + 1))


def one_long_among_short(rows: int) -> Case:
    """A quarter of the rows are one sequence, under a window. The others have 20 each."""
    long = rows // 4
    starts = integers(0, *range(long, rows + 1, 20))

    def attend(*qkv):
        bounds = starts, starts, long, long
        return kiln.flash_attn_varlen_func(*qkv, *bounds, causal=True, window_size=(1023, -1))

    inputs = [draw(rows, 2, HEAD_DIM) for _ in "qkv"]
    return training(attend, inputs, lambda row: slice(row - (row - long) % 20, row + 1))


def decoding(room: int, length: int | None = None, page: int = 16) -> Case:
    """Appends a row to shuffled pages."""
    length = length or room
    q, k, v = draw(1, 1, 8, HEAD_DIM), *draw(2, 1, 1, 2, HEAD_DIM)
    pools = draw(2, room // page, page, 2, HEAD_DIM).unbind()
    table = torch.randperm(room // page, device=DEVICE)[None].int()
    options = {"cache_seqlens": integers(length - 1), "block_table": table}

    def check(out):
        keys, values = (pool[table[0]].flatten(0, 1)[:length, -1] for pool in pools)
        assert torch.equal(keys[-1], k[0, 0, -1])
        assert_near(out[0, 0, -1], weights(q[0, 0, -1], keys) @ values.double())

    return Case(lambda: kiln.flash_attn_with_kvcache(q, *pools, k, v, **options), check)


def product(m: int, n: int, k: int) -> Case:
    x, w = draw(m, k), draw(n, k)
    packed = kiln.pack_weight(w, "bf16")
    return Case(
        lambda: kiln.flatmm(x, packed),
        lambda y: assert_near(y[-1, -256:], w[-256:].double() @ x[-1].double()),
    )


def experts(tokens: int, count: int) -> Case:
    x, gate_up, down = draw(tokens, 512), draw(count, 512, 512) / 16, draw(count, 512, 256)
    ids, shares = torch.randint(count, (tokens, 4), device=DEVICE), draw(tokens, 4)
    packed = [kiln.pack_weight(w, "bf16") for w in (gate_up, down)]

    def check(y):
        gate, up = (gate_up[ids[-1]].double() @ x[-1].double()).chunk(2, 1)
        each = down[ids[-1]].double() @ (gate * gate.sigmoid() * up)[..., None]
        assert_near(y[-1], shares[-1].double() @ each[..., 0])

    return Case(lambda: kiln.fused_moe(x, *packed, ids, shares), check)


def measure(case: Case) -> tuple[float, int]:
    """Milliseconds, and the bytes that the call takes beside its inputs."""
    case.check(case.run())
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    start.record()
    case.run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end), torch.cuda.max_memory_allocated() - before


# A size's case, and the power of the size with which its work grows.
CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "window": (lambda n: sequence(n, heads=2, left=1023), 1),
    "deterministic window": (lambda n: sequence(n, heads=2, left=1023, deterministic=True), 1),
    "decoding": (decoding, 1),
    "decoding in a nearly empty cache": (lambda n: decoding(n, length=1000), 0),
    "rows of a product": (lambda n: product(n, 1024, 1024), 1),
    "columns of a product": (lambda n: product(16, n, 1024), 1),
    "depth of a product": (lambda n: product(16, 1024, n), 1),
    "tokens of a layer": (lambda n: experts(n, 64), 1),
    "experts of a layer": (lambda n: experts(4096, n // 400), 1),
    "causal": (sequence, 2),
    "one long sequence among short ones": (one_long_among_short, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_time_and_memory_follow_the_work(name):
    make, power = CASES[name]
    torch.manual_seed(0)
    (small_ms, small_bytes), (ms, used) = (measure(make(n)) for n in (MILLION // 10, MILLION))
    print(f"{name}: {small_ms:.2f} to {ms:.2f} ms, {small_bytes >> 10} to {used >> 10} KiB")
    assert ms <= 2 * 10**power * small_ms
    assert used <= 11 * small_bytes + (4 << 20)
