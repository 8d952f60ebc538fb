"""The experts of a gpt-oss checkpoint, whose MXFP4 codes and scales are taken as they are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kiln_kernels import _checks
from kiln_kernels._formats import FLOATS
from kiln_kernels._moe import fused_moe
from kiln_kernels._weight import PackedWeight, default_device, gates_first

Checkpoint = Mapping[str, Tensor] | str | os.PathLike[str]

# Blocks, scales and bias of gate_up and then of down: by transformers' names, and by OpenAI's.
_NAMINGS = (
    [
        f"model.layers.{{}}.mlp.experts.{stem}_{part}"
        for stem in ("gate_up_proj", "down_proj")
        for part in ("blocks", "scales", "bias")
    ],
    [
        f"block.{{}}.mlp.{stem}_{part}"
        for stem in ("mlp1", "mlp2")
        for part in ("weight.blocks", "weight.scales", "bias")
    ],
)


@dataclass(frozen=True, eq=False)
class GptOssExperts:
    """One layer's experts, with the gates first in `gate_up` and in its bias."""

    gate_up: PackedWeight
    gate_up_bias: Tensor
    down: PackedWeight
    down_bias: Tensor

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, layer: int, device: torch.device | str | int | None = None
    ) -> "GptOssExperts":
        """Reads that layer alone, by transformers' names or by OpenAI's.

        Args:
            checkpoint: A safetensors file, a folder of them, or their tensors by name.
            device: The default is as for PackedWeight.load().
        """
        layer = _checks.check_count("layer", layer)
        namings = [[name.format(layer) for name in names] for names in _NAMINGS]
        if not isinstance(checkpoint, Mapping):
            checkpoint = _read(checkpoint, {name for names in namings for name in names})
        names = max(namings, key=lambda names: sum(name in checkpoint for name in names))
        parts = {}
        for name in names:
            if name not in checkpoint:
                raise ValueError(f"checkpoint: has no tensor {name}")
            _checks.check_dense(f"checkpoint: {name}", checkpoint[name])
            parts[name] = (
                checkpoint[name].detach().to(default_device() if device is None else device)
            )
        return cls(
            *_pack(parts, names[:3], is_gated=True), *_pack(parts, names[3:], is_gated=False)
        )

    def __call__(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """fused_moe() with both biases, and gpt-oss's clamped SwiGLU."""
        return fused_moe(
            x,
            self.gate_up,
            self.down,
            topk_ids,
            topk_weights,
            "swiglu",
            gate_up_bias=self.gate_up_bias,
            down_bias=self.down_bias,
        )


def _pack(
    parts: dict[str, Tensor], names: list[str], is_gated: bool
) -> tuple[PackedWeight, Tensor]:
    blocks, scales, bias = (parts[name] for name in names)
    try:
        packed = PackedWeight.from_mx(blocks, scales, "mxfp4", interleaved_gates=is_gated)
    except (TypeError, ValueError) as error:
        raise type(error)(f"checkpoint: {names[0]} and its scales: {error}") from None
    _checks.check_dtype(f"checkpoint: {names[2]}", bias.dtype, FLOATS)
    if bias.shape != packed.shape[:-1]:
        raise ValueError(
            f"checkpoint: {names[2]} must be {list(packed.shape[:-1])}, not {list(bias.shape)}"
        )
    return packed, gates_first(bias) if is_gated else bias.clone()


def _read(path: str | os.PathLike[str], names: set[str]) -> dict[str, Tensor]:
    """Those of the tensors that the files have."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint: must be a path or a mapping, not {type(path).__name__}")
    tensors: dict[str, Tensor] = {}
    for source in sorted(Path(path).glob("*.safetensors")) if Path(path).is_dir() else [Path(path)]:
        source.open("rb").close()  # safetensors reports every failure to open as a missing file.
        try:
            with safe_open(source, "pt") as file:
                tensors |= {name: file.get_tensor(name) for name in names & set(file.keys())}
        except SafetensorError as error:
            raise ValueError(f"{source}: is cut, corrupt or not safetensors: {error}") from None
    return tensors
