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
    kiln.flash_attn_func(q, q, q.clone(), causal=True).sum().backward()


def serve_a_mixed_batch():
    caches = ones(2, 2, 128, 1, 128)
    lengths = ints([0, 100, 101]), ints([0, 100, 130]), 100, 100
    kiln.flash_attn_varlen_func(
        ones(101, 1, 128), *caches, *lengths, causal=True, block_table=ints([[0], [1]])
    )


def decode_in_parts():
    new = ones(1, 1, 1, 128)
    caches = ones(1, 70, 1, 128), ones(1, 70, 1, 128)
    kiln.flash_attn_with_kvcache(new, *caches, new, new, cache_seqlens=ints([65]), num_splits=2)


def merge():
    kiln.merge_attention_states([ones(1, 3, 1, 8)] * 2, [ones(1, 1, 3).float()] * 2)


def multiply():
    packed = kiln.pack_weight(ones(32, 128), "mxfp4")
    packed.dequantize()
    kiln.flatmm(ones(3, 128), packed)
    values, scales = kiln.quantize(ones(3, 128), "fp8_block")
    kiln.flatmm(values, kiln.pack_weight(ones(32, 128), "fp8_block"), scales)


def mix_experts():
    weights = (kiln.pack_weight(ones(2, n, 64), "bf16") for n in (128, 64))
    kiln.fused_moe(ones(2, 64), *weights, ints([[0], [1]]), ones(2, 1).float())


if __name__ == "__main__":
    calls = [train, serve_a_mixed_batch, decode_in_parts, merge, multiply, mix_experts]
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: (call(), call()), calls))
