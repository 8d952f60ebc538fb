"""Forward attention: its inputs, its check and its contenders."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kiln_kernels
from bench.attention_shapes import Shape
from bench.race import Call, Inputs
from kiln_kernels.testing import Accuracy, Reference

TITLE = "Forward attention"
PAIRS = [
    ("kiln", "cudnn"),
    ("kiln", "fa2"),
    ("kiln-fmha_fwd", "cudnn"),
    ("kiln-fmha_fwd", "kiln"),
    ("kiln-v2", "fa2"),
]

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_CHECKED_ROWS = 64


@dataclass(frozen=True)
class ForwardCase:
    shape: Shape

    @property
    def name(self) -> str:
        return str(self.shape)

    @property
    def flops(self) -> float:
        return self.shape.forward_flops

    def draw_inputs(self, device: str) -> Inputs:
        s = self.shape
        draw = functools.partial(torch.randn, s.batch, dtype=_DTYPES[s.dtype], device=device)
        return (
            draw(s.seqlen_q, s.heads_q, s.head_dim_qk),
            draw(s.seqlen_k, s.heads_kv, s.head_dim_qk),
            draw(s.seqlen_k, s.heads_kv, s.head_dim_v),
        )

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        """Checks the first, the last and some random rows, of every sequence and head."""
        last = self.shape.seqlen_q - 1
        rows = torch.cat([torch.tensor([0, last]), torch.randperm(last)[: _CHECKED_ROWS - 2]])
        return Reference(*inputs, causal=self.shape.causal, rows=rows).judge

    def call(self, contender: str) -> Call:
        return functools.partial(CONTENDERS[contender], causal=self.shape.causal)


def _kiln_v2(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with kiln_kernels.force_pipeline("v2"):
        out: Tensor = kiln_kernels.flash_attn_func(q, k, v, causal=causal)
    return out


@functools.cache
def _upstream() -> Callable[..., bytes | None]:
    """The function of upstream.cpp."""
    path = kiln_kernels.library_info().path.with_name("libkiln_bench.so")
    try:
        function = ctypes.CDLL(str(path)).kiln_bench_fmha_fwd
    except OSError as error:
        raise RuntimeError(f"build the CMake target kiln_bench: {error}") from None
    function.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 5, *[ctypes.c_int] * 8]
    function.restype = ctypes.c_char_p
    return function


def _kiln_fmha_fwd(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    batch, seqlen_q, heads_q, head_dim_qk = q.shape
    _, seqlen_k, heads_kv, head_dim_v = v.shape
    out = q.new_empty((batch, seqlen_q, heads_q, head_dim_v))
    error = _upstream()(
        b"bf16" if q.dtype == torch.bfloat16 else b"fp16",
        *(tensor.data_ptr() for tensor in (q, k, v, out)),
        torch.cuda.current_stream().cuda_stream if q.is_cuda else None,
        *(batch, seqlen_q, seqlen_k, heads_q, heads_kv, head_dim_qk, head_dim_v, causal),
    )
    if error is not None:
        raise RuntimeError(error.decode())
    return out


def _pytorch(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    mask = None
    if causal and q.shape[1] != k.shape[1]:
        if backend == SDPBackend.CUDNN_ATTENTION:
            raise ValueError("PyTorch gives cuDNN a bottom-right mask only as a dense bias")
        from torch.nn.attention.bias import causal_lower_right  # Takes seconds to import.

        mask, causal = causal_lower_right(q.shape[1], k.shape[1]), False
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    with sdpa_kernel(backend):
        out = scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )
    return out.transpose(1, 2)


CONTENDERS: dict[str, Call] = {
    "kiln": kiln_kernels.flash_attn_func,
    "kiln-fmha_fwd": _kiln_fmha_fwd,
    "kiln-v2": _kiln_v2,
    "cudnn": functools.partial(_pytorch, SDPBackend.CUDNN_ATTENTION),
    "fa2": functools.partial(_pytorch, SDPBackend.FLASH_ATTENTION),
}
