"""Calls of every family, from several threads and twice over, for test_trace.py to record."""

from concurrent.futures import ThreadPoolExecutor

import torch

import kiln_kernels as kiln

DEVICE = kiln.library_info().device_type


def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16, device=DEVICE)


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def train():
    q = ones(1, 40, 1, 128).requires_grad_()
    kiln.flash_attn_func(q, q, q, causal=True).sum().backward()


def serve_a_mixed_batch():
    cache = ones(2, 128, 1, 128)
    lengths = ints([0, 100, 101]), ints([0, 100, 130]), 100, 100
    kiln.flash_attn_varlen_func(
        ones(101, 1, 128), cache, cache, *lengths, causal=True, block_table=ints([[0], [1]])
    )


def multiply():
    kiln.flatmm(ones(3, 64), kiln.pack_weight(ones(32, 64), "bf16"))


def mix_experts():
    weights = (kiln.pack_weight(ones(2, n, 64), "bf16") for n in (128, 64))
    kiln.fused_moe(ones(2, 64), *weights, ints([[0], [1]]), ones(2, 1).float())


if __name__ == "__main__":
    calls = [train, serve_a_mixed_batch, multiply, mix_experts]
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: (call(), call()), calls))
