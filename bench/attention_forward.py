"""Forward attention: its cases and its contenders."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kiln_kernels
from bench import attention_inputs, sweep
from bench.attention_shapes import GRIDS, Shape
from bench.race import Call, Inputs, Operation
from kiln_kernels.testing import Accuracy

_PAIRS = [
    ("kiln", "cudnn"),
    ("kiln", "kiln-plain"),
    ("kiln", "fa2"),
    ("kiln-fmha_fwd", "cudnn"),
    ("kiln-fmha_fwd", "kiln"),
    ("kiln-v2", "fa2"),
    ("kiln-general", "kiln-v2"),
]

_ANY_SHAPE = ("kiln", "kiln-v2", "kiln-general")


@dataclass(frozen=True)
class ForwardCase:
    shape: Shape

    @property
    def name(self) -> str:
        return str(self.shape)

    @property
    def flops(self) -> float:
        return self.shape.forward_flops

    def case_for(self, contender: str) -> "ForwardCase | None":
        """Features are measured against Kiln's plain attention. FP8 is against bf16 too."""
        shape = self.shape
        if contender in _ANY_SHAPE:
            return self
        if contender == "kiln-plain":
            return None if shape == shape.plain else ForwardCase(shape.plain)
        if contender == "kiln-fmha_fwd":
            return self if shape.features in ((), ("group",)) and not shape.is_quantized else None
        return None if shape.features else ForwardCase(shape.plain)

    def draw_inputs(self, device: str) -> Inputs:
        return attention_inputs.draw_inputs(self.shape, device)

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        return attention_inputs.make_judge(self.shape, inputs)

    def call(self, contender: str) -> Call:
        return with_options(CONTENDERS[contender], self.shape)


def with_options(contender: Call, shape: Shape) -> Call:
    options = attention_inputs.options_of(shape)
    if shape.is_packed:
        longest = map(max, zip(*shape.lengths, strict=True))
        options["max_seqlen_q"], options["max_seqlen_k"] = longest
    return functools.partial(contender, **options)


def _kiln(pipeline: str, **arguments: Any) -> Tensor:
    with kiln_kernels.force_pipeline(pipeline):
        if "cu_seqlens_q" in arguments:
            out: Tensor = kiln_kernels.flash_attn_varlen_func(**arguments)
        else:
            out = kiln_kernels.flash_attn_func(**arguments)
    return out


@functools.cache
def _upstream() -> Callable[..., bytes | None]:
    """The function of upstream.cpp."""
    path = kiln_kernels.library_info().path.with_name("libkiln_bench.so")
    try:
        function = ctypes.CDLL(str(path)).kiln_bench_fmha_fwd
    except OSError as error:
        raise RuntimeError(f"build the CMake target kiln_bench: {error}") from None
    function.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 7, *[ctypes.c_int] * 8]
    function.restype = ctypes.c_char_p
    return function


def _kiln_fmha_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
) -> Tensor:
    if cu_seqlens_q is None:
        batch, seqlen_q, seqlen_k = q.shape[0], q.shape[1], k.shape[1]
    else:
        batch, seqlen_q, seqlen_k = cu_seqlens_q.numel() - 1, max_seqlen_q, max_seqlen_k
    *_, heads_q, head_dim_qk = q.shape
    *_, heads_kv, head_dim_v = v.shape
    out = q.new_empty((*q.shape[:-1], head_dim_v))
    tensors = (q, k, v, out, cu_seqlens_q, cu_seqlens_k)
    error = _upstream()(
        b"bf16" if q.dtype == torch.bfloat16 else b"fp16",
        *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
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
    "kiln": functools.partial(_kiln, "auto"),
    "kiln-fmha_fwd": _kiln_fmha_fwd,
    "kiln-v2": functools.partial(_kiln, "v2"),
    "kiln-general": functools.partial(_kiln, "general"),
    "kiln-plain": functools.partial(_kiln, "auto"),
    "cudnn": functools.partial(_pytorch, SDPBackend.CUDNN_ATTENTION),
    "fa2": functools.partial(_pytorch, SDPBackend.FLASH_ATTENTION),
}

OPERATION = Operation(
    title="Forward attention",
    stem="attention_forward",
    contenders=CONTENDERS,
    pairs=_PAIRS,
    grids={grid: [ForwardCase(shape) for shape in shapes] for grid, shapes in GRIDS.items()},
    sweeps={"random": sweep.forward, "fp8-random": sweep.forward_fp8},
    parse=lambda name: ForwardCase(Shape.parse(name)),
)
