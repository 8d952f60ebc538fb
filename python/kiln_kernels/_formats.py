"""The formats of weights and activations: their element types, and what a scale covers."""

import contextlib
from dataclasses import dataclass

import torch

from kiln_kernels import _checks, _library

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
E4M3 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
E5M2 = (torch.float8_e5m2, torch.float8_e5m2fnuz)

NO_SCALES, PER_ROW, PER_BLOCK = range(3)  # KILN_SCALING_*
SCALE_BLOCK = 128
_FNUZ_TARGET = "gfx942"


@dataclass(frozen=True)
class Format:
    dtypes: tuple[torch.dtype, ...]  # Of 8 bits there are two kinds: OCP's, and then FNUZ.
    scaling: int = NO_SCALES

    def choose_dtype(self, dtype: torch.dtype | None, device: torch.device) -> torch.dtype:
        """The type that was asked for, else the device's own kind."""
        if dtype is not None:
            _checks.check_dtype("dtype", dtype, self.dtypes)
            return dtype
        return self.dtypes[-1 if self.scaling and _has_fnuz(device) else 0]

    def weight_scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        *experts, n, k = shape
        return (*experts, blocks(n), blocks(k)) if self.scaling == PER_BLOCK else (*experts, n)


FORMATS = {
    "bf16": Format((torch.bfloat16,)),
    "fp16": Format((torch.float16,)),
    "fp8": Format(E4M3, PER_ROW),
    "bf8": Format(E5M2, PER_ROW),
    "fp8_block": Format(E4M3, PER_BLOCK),
}


def blocks(size: int) -> int:
    return -(-size // SCALE_BLOCK)


def _has_fnuz(device: torch.device) -> bool:
    """The host's tensors follow the current GPU, or with no GPU, the library's targets."""
    info = _library.load().info
    if _FNUZ_TARGET not in info.targets:
        return False
    if info.device_type == "cuda" and not torch.cuda.is_available():
        return info.targets == (_FNUZ_TARGET,)
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        return _library.current_target() == _FNUZ_TARGET
