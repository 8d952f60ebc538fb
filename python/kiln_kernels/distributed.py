"""Attention across the processes of torch.distributed."""

from kiln_kernels._ring import context_parallel_attention, sequence_shard
from kiln_kernels._sharded import sharded_attention

__all__ = ["context_parallel_attention", "sequence_shard", "sharded_attention"]
