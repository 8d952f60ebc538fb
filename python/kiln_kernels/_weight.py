"""Weights in the order that the matrix instructions read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import (
    _checks,
    _layouts,
    _library,
    _mx,
    _repack,
    _shuffled,
    _shuffled_mx,
    _weight_file,
)
from kiln_kernels._compile import constant
from kiln_kernels._formats import FLOATS, FORMATS, MX, MX_BLOCK, MX_FORMATS, PER_BLOCK, PER_ROW


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """An [N, K] or [experts, N, K] weight, from pack_weight() or one of the class methods.

    One packing serves every target, and any number of tokens.
    """

    format: str
    # Of the elements, or uint8 for those under a byte. It tells the two kinds of float8 apart.
    dtype: torch.dtype
    shape: torch.Size
    data: Tensor = field(repr=False)  # Bytes.
    # float32: [..., N], or [..., ⌈N/128⌉, ⌈K/128⌉]. MX has bytes, in tiles.
    scales: Tensor | None = field(repr=False)
    layout: str = _layouts.PLAIN
    layout_version: int = _layouts.VERSION

    def __post_init__(self) -> None:
        parts = self.format, self.dtype, self.shape, self.data, self.scales
        _layouts.check_parts(*parts, self.layout, self.layout_version)

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def to(self, device: torch.device | str | int) -> "PackedWeight":
        """The same weight on that device."""
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"device: must be a device, not {device!r}")
        scales = None if self.scales is None else self.scales.to(device)
        return replace(self, data=self.data.to(device), scales=scales)

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """Each element times its scale, in the usual order.

        By default a 16-bit weight keeps its type, and any other gives float32.
        """
        if dtype is None:
            dtype = self.dtype if self.scales is None else torch.float32
        _checks.check_dtype("dtype", dtype, FLOATS)
        _check_device("packed", self.data)
        plain = self.data.new_empty(self.shape, dtype=dtype)
        _repack.unpack(plain, None, *_op_arguments(self))
        return plain

    def to_mx(self) -> tuple[Tensor, Tensor]:
        """An MX weight's values and scales in the usual order, as quantize() gives them."""
        if self.format not in MX_FORMATS:
            raise ValueError(f"format: is {self.format}, which is not MX")
        _check_device("packed", self.data)
        *rows, k = self.shape
        scales = self.data.new_empty((*rows, k // MX_BLOCK))
        values = self.data.new_empty((*rows, k // MX_BLOCK * FORMATS[self.format].block_bytes))
        _repack.unpack(values, scales, *_op_arguments(self))
        return values.view(self.dtype), scales

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. It replaces an earlier one only once it is complete."""
        parts = self.format, self.dtype, self.shape, self.data, self.scales, self.layout
        _weight_file.write(path, _weight_file.Stored(*parts))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: torch.device | str | int | None = None
    ) -> "PackedWeight":
        """Reads what save() wrote, on any target.

        The default device is the one that the kernels run on, or the host if there is no GPU.
        There, an MX weight is packed again if another layout is faster.
        """
        stored = _weight_file.read(path)
        try:
            packed = cls(*stored)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError(f"{path}: is not a valid packed weight: {error}") from None
        packed = packed.to(default_device() if device is None else device)
        is_served = packed.device.type == _library.load().info.device_type
        if is_served and packed.layout != _layouts.choose(None, packed.format, packed.device):
            return cls.from_mx(*packed.to_mx(), packed.format)
        return packed

    @classmethod
    def from_mx(
        cls,
        blocks: Tensor,
        scales: Tensor,
        format: str,
        *,
        interleaved_gates: bool = False,
        layout: str | None = None,
    ) -> "PackedWeight":
        """Packs a weight that is already in MX. Every code and scale stays as it is.

        Args:
            blocks: [..., N, K/32, B] or [..., N, K/32 · B] bytes. A block's B are 32 in "mxfp8", 24
                in "mxfp6" and 16 in "mxfp4", and hold its first element in their lowest bits.
            scales: [N, K/32] or [experts, N, K/32] bytes of E8M0.
            interleaved_gates, layout: As for pack_weight().
        """
        known = _checks.check_choice("format", format, MX_FORMATS)
        values, shape = _mx.checked_weight(blocks, scales, known)
        _layouts.check_shape("blocks", shape)
        _check_device("blocks", values)
        interleaved = _check_gates(interleaved_gates, shape)
        packed = _allocate(format, known.dtypes[0], shape, values.device, layout)
        _repack.pack(values, scales.view(torch.uint8), *_op_arguments(packed), interleaved, 0)
        return packed

    @classmethod
    def from_shuffled(
        cls,
        w: Tensor,
        format: str,
        *,
        scales: Tensor | None = None,
        layout: str = "stripes16",
        scale_layout: str | None = None,
    ) -> "PackedWeight":
        """Takes a weight that Composable Kernel or AITER has already shuffled.

        Args:
            w: [N, K] or [experts, N, K] of the format's type, as the shuffle left it.
            scales: As for pack_weight(). They are not shuffled, except in MX.
            layout: Nothing in `w` tells it. "stripes16" is Kiln's own, so the result shares w's
                memory. "stripes32", "stripes16_interleaved" and "stripes16_narrow" are reordered.
                MX takes "stripes16" and "stripes16_gate_up", and is always packed again.
            scale_layout: For MX, the scales' shuffle: "tiles8" or "tiles4".
        """
        known = _checks.check_choice("format", format, FORMATS)
        _check_plain(w, _mx.value_dtypes(known) if known.scaling == MX else known.dtypes)
        if not w.is_contiguous():
            raise ValueError("w: must be contiguous, as the shuffle left it")
        if known.scaling == MX:
            return cls.from_mx(
                *_shuffled_mx.unshuffled(w, scales, known, layout, scale_layout), format
            )
        if scale_layout is not None:
            raise ValueError(f"scale_layout: is for MX formats, not {format}")
        scales = _given_scales(scales, w, format)
        return cls(format, w.dtype, w.shape, _shuffled.in_own_layout(w, layout), scales)


def pack_weight(
    w: Tensor,
    format: str,
    *,
    scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
    interleaved_gates: bool = False,
    scale_rule: str = "ocp",
    layout: str | None = None,
) -> PackedWeight:
    """Packs a weight where it is, on the device or on the host. Both give the same bits.

    The result is a copy, which autograd does not follow.

    Args:
        w: [N, K] or [experts, N, K], with any strides. float16, bfloat16 and float32 are rounded to
            the format. float8 is taken as it is, and needs `scales`. For a weight that is already
            in MX there is PackedWeight.from_mx().
        format: "bf16" or "fp16"; "fp8" or "bf8", with a scale for each output channel;
            "fp8_block", with one for each 128×128 block; or "mxfp8", "mxfp6" or "mxfp4", with a
            power of two for each 32 columns of a row. Their K is a multiple of 32.
        scales: What a float8 `w` is multiplied by. For "fp8_block", [..., ⌈N/128⌉, ⌈K/128⌉].
            Otherwise [..., N], [..., N, 1], [..., 1, 1] or one number in a tensor.
        dtype: Which kind of float8 to round to. The default is the device's own: FNUZ on gfx942,
            and OCP's elsewhere. MX is always OCP's.
        interleaved_gates: w's even rows are gates and its odd rows up values. The result has the
            gates first, as fused_moe() takes them.
        scale_rule: For MX, as in quantize().
        layout: For MX, "stripes16" or "stripes16_paired". The default is the device's fastest.
    """
    known = _checks.check_choice("format", format, FORMATS)
    if known.scaling == MX and isinstance(w, Tensor) and w.itemsize == 1:
        raise TypeError(f"w: is {w.dtype}; PackedWeight.from_mx() takes what is already in MX")
    _check_plain(w, (*FLOATS, *known.dtypes) if known.scaling in (PER_ROW, PER_BLOCK) else FLOATS)
    interleaved = _check_gates(interleaved_gates, w.shape)
    rule = _mx.check_rule(scale_rule, known.scaling == MX)
    if known.scaling == MX:
        _mx.check_columns("w", w.shape[-1])
    if w.itemsize == 1:
        if dtype not in (None, w.dtype):
            raise TypeError(f"dtype: is {dtype}, but w is already quantised to {w.dtype}")
        dtype, scales = w.dtype, _given_scales(scales, w, format)
        if interleaved and known.scaling != PER_ROW:
            raise ValueError(f"interleaved_gates: would part the rows of w's blocks in {format}")
        if interleaved and scales is not None:
            scales = gates_first(scales)
    elif scales is not None:
        raise ValueError(f"scales: are for a weight that is already quantised, but w is {w.dtype}")
    packed = _allocate(
        format, known.choose_dtype(dtype, w.device), w.shape, w.device, layout, scales
    )
    _repack.pack(w.detach(), None, *_op_arguments(packed), interleaved, rule)
    return packed


def weight_fields(packed: PackedWeight) -> tuple[int, ...]:
    """kiln_packed_weight."""
    leading = _layouts.leading_fields(packed.format, packed.dtype, packed.shape, packed.layout)
    scales = 0 if packed.scales is None else packed.scales.data_ptr()
    return *leading, packed.data.data_ptr(), scales


def weight_schemas(name: str) -> tuple[str, str]:
    """How a custom op takes what take_apart() gives."""
    return (
        f"Tensor {name}_data, Tensor? {name}_scales",
        f"str {name}_format, ScalarType {name}_dtype, SymInt[] {name}_shape, str {name}_layout",
    )


def take_apart(name: str, packed: PackedWeight) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Its two tensors, and its four settings."""
    if not isinstance(packed, PackedWeight):
        raise TypeError(f"{name}: must come from pack_weight(), but is a {type(packed).__name__}")
    return (packed.data, packed.scales), (packed.format, packed.dtype, packed.shape, packed.layout)


def put_together(tensors: Sequence[Any], settings: Sequence[Any]) -> PackedWeight:
    (data, scales), (format, dtype, shape, layout) = tensors, settings
    return PackedWeight(format, dtype, torch.Size(shape), data, scales, layout)


def default_device() -> str:
    """The one that the kernels run on, or the host if there is no GPU."""
    return _library.load().info.device_type if torch.cuda.is_available() else "cpu"


def gates_first(channels: Tensor) -> Tensor:
    """Reorders [..., N] as interleaved_gates does a weight's rows."""
    return torch.cat([channels[..., ::2], channels[..., 1::2]], -1)


def _allocate(
    format: str,
    dtype: torch.dtype,
    shape: torch.Size,
    device: torch.device,
    layout: str | None,
    scales: Tensor | None = None,
) -> PackedWeight:
    known, layout = FORMATS[format], _layouts.choose(layout, format, device)
    data_bytes, scale_bytes = _layouts.count_bytes(format, dtype, shape, layout)
    if known.scaling == MX:
        scales = torch.empty(scale_bytes, dtype=torch.uint8, device=device)
    elif known.scaling and scales is None:
        scales = torch.empty(known.weight_scales_shape(shape), dtype=torch.float32, device=device)
    data = torch.empty(data_bytes, dtype=torch.uint8, device=device)
    return PackedWeight(format, dtype, shape, data, scales, layout)


def _op_arguments(packed: PackedWeight) -> tuple[Any, ...]:
    tensors, settings = take_apart("packed", packed)
    return tensors + settings


def _check_gates(interleaved_gates: bool, shape: torch.Size) -> bool:
    if _checks.check_flag("interleaved_gates", interleaved_gates) and shape[-2] % 2:
        raise ValueError(f"interleaved_gates: needs an even N, not {shape[-2]}")
    return bool(interleaved_gates)


def _given_scales(scales: Tensor | None, w: Tensor, format: str) -> Tensor | None:
    """A copy of a quantised weight's scales, as PackedWeight has them."""
    known = FORMATS[format]
    if scales is None or not known.scaling:
        if known.scaling:
            raise ValueError(f"scales: must come with a weight of {w.dtype}")
        return scales
    _checks.check_dense("scales", scales)
    _checks.check_dtype("scales", scales.dtype, FLOATS)
    shape, given = known.weight_scales_shape(w.shape), tuple(scales.shape)
    if known.scaling == PER_ROW and scales.numel() == 1:
        scales = scales.reshape(())
    elif known.scaling == PER_ROW and given in ((*shape, 1), (*shape[:-1], 1, 1)):
        scales = scales[..., 0]
    elif given != shape:
        raise ValueError(
            f"scales: must be {list(shape)} for {list(w.shape)} in {format}, not {list(given)}"
        )
    return w.new_empty(shape, dtype=torch.float32).copy_(scales.detach())


def _check_plain(w: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    _checks.check_dense("w", w)
    _checks.check_dtype("w", w.dtype, dtypes)
    _layouts.check_shape("w", w.shape)
    _check_device("w", w)


def _check_device(name: str, tensor: Tensor) -> None:
    if not (tensor.is_cpu or (tensor.is_cuda and _serves_gpus())):
        _checks.check_served(name, tensor, _library.load().info)


@constant
def _serves_gpus() -> bool:
    return _library.load().info.device_type == "cuda"
