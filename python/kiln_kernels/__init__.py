"""Kiln's kernels for PyTorch, with flash-attn 2's interface.

Importing this package loads no library and touches no device: the first call does.
"""

from kiln_kernels._attention import flash_attn_func, flash_attn_varlen_func
from kiln_kernels._dispatch import Choice, force_pipeline, record_choices
from kiln_kernels._kvcache import flash_attn_with_kvcache
from kiln_kernels._library import LibraryInfo, current_target, library_info
from kiln_kernels._merge import merge_attention_states
from kiln_kernels._packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)

__all__ = [
    "Choice",
    "LibraryInfo",
    "current_target",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "force_pipeline",
    "library_info",
    "merge_attention_states",
    "record_choices",
]
