"""`python -m bench.host_time`: how long an eager call keeps the host, beside PyTorch's attention.

The clock covers a short run of calls on an idle GPU, and stops before the GPU is waited for. So it
counts Python, the allocator, the library and the driver's launches, and no kernel.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import kiln_kernels as kiln

LIMIT = 2.0  # Times PyTorch's.
CALLS = 20  # So few that the driver's queue of launches never fills.

Call = Callable[[], object]


class Case(NamedTuple):
    kiln: Call
    peer: Call  # scaled_dot_product_attention, with gradients and dropout if Kiln's call has them.


class Times(NamedTuple):
    """Microseconds for each call."""

    kiln: float
    peer: float


def cases(device: str) -> dict[str, Case]:
    def randn(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    def ints(*values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    def trained(*tensors: Tensor) -> list[Tensor]:
        return [x.detach().requires_grad_() for x in tensors]

    q, k, v, d_out = (randn(2, 128, 2, 64) for _ in range(4))
    *by_head, d_out_by_head = (x.transpose(1, 2) for x in (q, k, v, d_out))
    leaves, peer_leaves = trained(q, k, v), trained(*by_head)

    def peer() -> Tensor:
        return scaled_dot_product_attention(by_head[0], by_head[1], by_head[2], is_causal=True)

    def trained_peer(dropout_p: float = 0.0) -> Tensor:
        q, k, v = peer_leaves
        return scaled_dot_product_attention(q, k, v, None, dropout_p, is_causal=True)

    def trained_kiln(dropout_p: float = 0.0) -> Tensor:
        q, k, v = leaves
        out: Tensor = kiln.flash_attn_func(q, k, v, dropout_p, causal=True)
        return out

    slopes, sinks, bias = randn(2).float(), randn(2).float(), randn(128, 128)
    q_rows, k_rows, v_rows = (x.flatten(0, 1) for x in (q, k, v))
    starts = ints(0, 100, 256)

    token, new_k, new_v = randn(2, 1, 8, 64), randn(2, 1, 2, 64), randn(2, 1, 2, 64)
    k_pool, v_pool, cos, sin = randn(16, 64, 2, 64), randn(16, 64, 2, 64), *randn(2, 512, 32)
    lengths, table = ints(300, 400), ints([*range(8)], [*range(8, 16)])
    outs, lses = [q, k], list(randn(2, 2, 2, 128).float())

    x, offsets = randn(16, 512), randn(256)
    dense, narrow = (kiln.pack_weight(randn(256, 512), name) for name in ("bf16", "fp8"))
    values, scales = kiln.quantize(x, "fp8")
    gate_up, down = (kiln.pack_weight(randn(4, *n), "bf16") for n in ((256, 512), (512, 128)))
    ends, (weights, ids) = ints(4, 8, 12, 16), randn(16, 4).topk(2)

    plain: dict[str, Call] = {
        "flash_attn_func": lambda: kiln.flash_attn_func(q, k, v, causal=True),
        "flash_attn_func: window, cap, ALiBi, bias, sinks": lambda: kiln.flash_attn_func(
            q, k, v, 0.0, 0.1, True, (64, 0), 30.0, slopes, bias=bias, sinks=sinks
        ),
        "flash_attn_varlen_func": lambda: kiln.flash_attn_varlen_func(
            q_rows, k_rows, v_rows, starts, starts, 156, 156, causal=True
        ),
        "flash_attn_with_kvcache: paged": lambda: kiln.flash_attn_with_kvcache(
            token, k_pool, v_pool, cache_seqlens=lengths, block_table=table
        ),
        "flash_attn_with_kvcache: paged, appending": lambda: kiln.flash_attn_with_kvcache(
            token, k_pool, v_pool, new_k, new_v, cache_seqlens=lengths, block_table=table
        ),
        "flash_attn_with_kvcache: paged, appending, rotary": lambda: kiln.flash_attn_with_kvcache(
            token, k_pool, v_pool, new_k, new_v, cos, sin, lengths, block_table=table
        ),
        "merge_attention_states": lambda: kiln.merge_attention_states(outs, lses),
        "flatmm: bias": lambda: kiln.flatmm(x, dense, bias=offsets),
        "flatmm: fp8": lambda: kiln.flatmm(values, narrow, scales),
        "grouped_flatmm": lambda: kiln.grouped_flatmm(x, gate_up, ends),
        "quantize": lambda: kiln.quantize(x, "fp8"),
        "fused_moe": lambda: kiln.fused_moe(x, gate_up, down, ids, weights),
    }
    return {name: Case(call, peer) for name, call in plain.items()} | {
        "flash_attn_func: requires_grad": Case(trained_kiln, trained_peer),
        "flash_attn_func: requires_grad, dropout": Case(
            lambda: trained_kiln(0.1), lambda: trained_peer(0.1)
        ),
        "flash_attn_func: forward and backward": Case(
            lambda: torch.autograd.grad(trained_kiln(), leaves, d_out),
            lambda: torch.autograd.grad(trained_peer(), peer_leaves, d_out_by_head),
        ),
    }


def measure(case: Case, rounds: int, wait: Callable[[], None]) -> Times:
    """The two take turns, and each gets its median round. One more round warms them up."""

    def microseconds(call: Call) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return (time.perf_counter() - start) * 1e6 / CALLS

    _, *timed = ([microseconds(call) for call in case] for _ in range(1 + rounds))
    return Times(*map(statistics.median, zip(*timed, strict=True)))


def table(found: dict[str, Times]) -> str:
    lines = ["| Call | Kiln, µs | SDPA, µs | Ratio |", "|---|---|---|---|"]
    for name, (own, peer) in found.items():
        lines.append(f"| {name} | {own:.1f} | {peer:.1f} | {own / peer:.2f} |")
    return "\n".join(lines)


def main(argv: list[str] | None = None) -> int:
    """Returns 1 if a call takes over twice PyTorch's time."""
    parser = argparse.ArgumentParser("python -m bench.host_time", description=__doc__)
    parser.add_argument("--rounds", type=int, default=50, help=f"of {CALLS} calls each")
    rounds = parser.parse_args(argv).rounds
    if rounds < 1:
        parser.error(f"--rounds: must be at least 1, not {rounds}")
    try:
        has_gpu = kiln.library_info().device_type == "cuda" and torch.cuda.is_available()
    except RuntimeError as error:
        parser.error(str(error))
    if not has_gpu:
        parser.error("needs a GPU, and a library that was built for it")

    found = {
        name: measure(case, rounds, torch.cuda.synchronize) for name, case in cases("cuda").items()
    }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n{table(found)}")
    return int(any(own > LIMIT * peer for own, peer in found.values()))


if __name__ == "__main__":
    sys.exit(main())
