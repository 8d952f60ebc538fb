"""The formats of weights and activations: their element types, and what a scale covers."""

import contextlib
from dataclasses import dataclass

import torch

from kiln_kernels import _checks, _library
from kiln_kernels._compile import constant

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
E4M3 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
E5M2 = (torch.float8_e5m2, torch.float8_e5m2fnuz)

NO_SCALES, PER_ROW, PER_BLOCK, MX = range(4)  # KILN_SCALING_*
SCALE_BLOCK = 128
MX_BLOCK = 32
_FNUZ_TARGET = "gfx942"


@dataclass(frozen=True)
class Format:
    dtypes: tuple[torch.dtype, ...]  # Of 8 bits there may be two kinds: OCP's, and then FNUZ.
    scaling: int = NO_SCALES
    mx_element: int = 0  # KILN_DTYPE_*. PyTorch sees only the bytes of the smaller ones.
    block_bytes: int = 0  # Of an MX block.

    def choose_dtype(self, dtype: torch.dtype | None, device: torch.device) -> torch.dtype:
        """The type that was asked for, else the device's own kind."""
        if dtype is not None:
            _checks.check_dtype("dtype", dtype, self.dtypes)
            return dtype
        return self.dtypes[-1 if len(self.dtypes) > 1 and _has_fnuz(device) else 0]

    def element(self, dtype: torch.dtype) -> int:
        """KILN_DTYPE_* of a tensor that is already in this format."""
        return self.mx_element or _checks.DTYPES[dtype]

    def weight_scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of float scales."""
        *experts, n, k = shape
        return (*experts, blocks(n), blocks(k)) if self.scaling == PER_BLOCK else (*experts, n)


MX_FORMATS = {
    "mxfp8": Format((torch.float8_e4m3fn,), MX, mx_element=4, block_bytes=32),
    "mxfp6": Format((torch.uint8,), MX, mx_element=8, block_bytes=24),
    "mxfp4": Format((torch.uint8,), MX, mx_element=9, block_bytes=16),
}
FORMATS = {
    "bf16": Format((torch.bfloat16,)),
    "fp16": Format((torch.float16,)),
    "fp8": Format(E4M3, PER_ROW),
    "bf8": Format(E5M2, PER_ROW),
    "fp8_block": Format(E4M3, PER_BLOCK),
    **MX_FORMATS,
}


def blocks(size: int) -> int:
    return -(-size // SCALE_BLOCK)


def targets_of(device: torch.device) -> tuple[str, ...]:
    """The host's tensors follow the current GPU, or with no GPU, the library's targets."""
    info = _library.load().info
    if info.device_type == "cuda" and not torch.cuda.is_available():
        return info.targets
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        return (_library.current_target(),)


@constant
def _has_fnuz(device: torch.device) -> bool:
    return _FNUZ_TARGET in _library.load().info.targets and targets_of(device) == (_FNUZ_TARGET,)
