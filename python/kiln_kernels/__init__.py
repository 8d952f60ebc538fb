"""Kiln's kernels for PyTorch: attention with flash-attn 2's interface, and GEMM on packed weights.

Importing this package loads no library and touches no device: the first call does.
"""

from kiln_kernels._attention import flash_attn_func, flash_attn_varlen_func
from kiln_kernels._dispatch import Choice, force_pipeline, record_choices
from kiln_kernels._gemm import flatmm, grouped_flatmm
from kiln_kernels._gpt_oss import GptOssExperts
from kiln_kernels._kvcache import flash_attn_with_kvcache
from kiln_kernels._library import LibraryInfo, current_target, library_info
from kiln_kernels._linear import PackedLinear, pack_linear_layers
from kiln_kernels._merge import merge_attention_states
from kiln_kernels._moe import fused_moe
from kiln_kernels._packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from kiln_kernels._quantize import quantize
from kiln_kernels._weight import PackedWeight, pack_weight

__all__ = [
    "Choice",
    "GptOssExperts",
    "LibraryInfo",
    "PackedLinear",
    "PackedWeight",
    "current_target",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flatmm",
    "force_pipeline",
    "fused_moe",
    "grouped_flatmm",
    "library_info",
    "merge_attention_states",
    "pack_linear_layers",
    "pack_weight",
    "quantize",
    "record_choices",
]
