"""Weights in the order that the matrix instructions read."""

import ctypes
import os
import struct
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from kiln_kernels import _checks, _library, _shuffled, _weight_file
from kiln_kernels._checks import DTYPES
from kiln_kernels._compile import runs_eagerly
from kiln_kernels._fields import current_stream
from kiln_kernels._formats import FLOATS, FORMATS, PER_ROW

WEIGHT_FORMAT = "0q8i2P"  # kiln_packed_weight
_PACK_ARGS = struct.Struct(
    "Ni"  # struct_size, on_host
    "0qiP3q"  # plain
    f"{WEIGHT_FORMAT}"  # packed
)
_STRIPES_16 = 1


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """An [N, K] or [experts, N, K] weight, from pack_weight(), load() or from_shuffled().

    One packing serves every target, and any number of tokens.
    """

    format: str
    dtype: torch.dtype  # Of the elements. It tells the two kinds of an 8-bit format apart.
    shape: torch.Size
    data: Tensor = field(repr=False)  # Bytes.
    scales: Tensor | None = field(repr=False)  # float32: [..., N], or [..., ⌈N/128⌉, ⌈K/128⌉].
    layout: str = _weight_file.LAYOUT
    layout_version: int = _weight_file.LAYOUT_VERSION

    def __post_init__(self) -> None:
        """The kernels see only addresses, so the parts must agree here."""
        format = _checks.check_choice("format", self.format, FORMATS)
        _checks.check_dtype("dtype", self.dtype, format.dtypes)
        _check_shape("shape", self.shape)
        _weight_file.check_layout(self.layout, self.layout_version)
        size = _data_bytes(self.format, self.dtype, self.shape)
        _check_part("data", self.data, torch.uint8, (size,), self.data)
        if format.scaling:
            shape = format.weight_scales_shape(self.shape)
            _check_part("scales", self.scales, torch.float32, shape, self.data)
        elif self.scales is not None:
            raise ValueError(f"scales: format {self.format} has none")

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

    @runs_eagerly
    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """Each element times its scale, in the usual order.

        By default a 16-bit weight keeps its type, and an 8-bit one gives float32.
        """
        if dtype is None:
            dtype = self.dtype if self.scales is None else torch.float32
        _checks.check_dtype("dtype", dtype, FLOATS)
        _check_device("packed", self.data)
        plain = self.data.new_empty(self.shape, dtype=dtype)
        _move(_library.load().unpack_weight, plain, self)
        return plain

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. It replaces an earlier one only once it is complete."""
        stored = _weight_file.Stored(self.format, self.dtype, self.shape, self.data, self.scales)
        _weight_file.write(path, stored)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: torch.device | str | int | None = None
    ) -> "PackedWeight":
        """Reads what save() wrote, on any target.

        The default device is the one that the kernels run on, or the host if there is no GPU.
        """
        stored = _weight_file.read(path)
        try:
            packed = cls(*stored)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError(f"{path}: is not a valid packed weight: {error}") from None
        if device is None:
            device = _library.load().info.device_type if torch.cuda.is_available() else "cpu"
        return packed.to(device)

    @classmethod
    def from_shuffled(
        cls, w: Tensor, format: str, *, scales: Tensor | None = None, layout: str = "stripes16"
    ) -> "PackedWeight":
        """Takes a weight that Composable Kernel or AITER has already shuffled.

        Args:
            w: [N, K] or [experts, N, K] of the format's type, as the shuffle left it.
            scales: As for pack_weight(). They are not shuffled.
            layout: Nothing in `w` tells it. "stripes16" is Kiln's own, so the result shares w's
                memory. "stripes32", "stripes16_interleaved" and "stripes16_narrow" are reordered.
        """
        dtypes = _checks.check_choice("format", format, FORMATS).dtypes
        _check_plain(w, dtypes)
        scales = _given_scales(scales, w, format)
        return cls(format, w.dtype, w.shape, _shuffled.in_own_layout(w, layout), scales)


@runs_eagerly
def pack_weight(
    w: Tensor, format: str, *, scales: Tensor | None = None, dtype: torch.dtype | None = None
) -> PackedWeight:
    """Packs a weight where it is, on the device or on the host. Both give the same bits.

    The result is a copy, which autograd does not follow.

    Args:
        w: [N, K] or [experts, N, K], with any strides. float16, bfloat16 and float32 are rounded to
            the format. float8 is taken as it is, and needs `scales`.
        format: "bf16" or "fp16"; "fp8" or "bf8", with a scale for each output channel; or
            "fp8_block", with one for each 128×128 block.
        scales: What a float8 `w` is multiplied by. For "fp8_block", [..., ⌈N/128⌉, ⌈K/128⌉].
            Otherwise [..., N], [..., N, 1], [..., 1, 1] or one number in a tensor.
        dtype: Which kind of float8 to round to. The default is the device's own: FNUZ on gfx942,
            and OCP's elsewhere.
    """
    known = _checks.check_choice("format", format, FORMATS)
    _check_plain(w, (*FLOATS, *known.dtypes) if known.scaling else FLOATS)
    if w.itemsize == 1:
        if dtype not in (None, w.dtype):
            raise TypeError(f"dtype: is {dtype}, but w is already quantised to {w.dtype}")
        dtype, scales = w.dtype, _given_scales(scales, w, format)
    elif scales is not None:
        raise ValueError(f"scales: are for a weight that is already quantised, but w is {w.dtype}")
    else:
        dtype = known.choose_dtype(dtype, w.device)
        if known.scaling:
            scales = w.new_empty(known.weight_scales_shape(w.shape), dtype=torch.float32)
    data = w.new_empty(_data_bytes(format, dtype, w.shape), dtype=torch.uint8)
    packed = PackedWeight(format, dtype, w.shape, data, scales)
    _move(_library.load().pack_weight, w, packed)
    return packed


def weight_fields(packed: PackedWeight) -> tuple[int, ...]:
    """kiln_packed_weight."""
    scales = 0 if packed.scales is None else packed.scales.data_ptr()
    return *_sizes(packed.format, packed.dtype, packed.shape), packed.data.data_ptr(), scales


def _sizes(format: str, dtype: torch.dtype, shape: torch.Size) -> tuple[int, ...]:
    """The fields before the pointers."""
    groups = shape[0] if len(shape) == 3 else 1
    layout = _STRIPES_16, _weight_file.LAYOUT_VERSION
    return DTYPES[dtype], FORMATS[format].scaling, shape[-2], shape[-1], groups, *layout, 0


def _data_bytes(format: str, dtype: torch.dtype, shape: torch.Size) -> int:
    library = _library.load()
    weight = struct.pack(WEIGHT_FORMAT, *_sizes(format, dtype, shape), 0, 0)
    data, scales = ctypes.c_size_t(), ctypes.c_size_t()
    if status := library.packed_weight_bytes(weight, ctypes.byref(data), ctypes.byref(scales)):
        library.raise_error(status, {"weight": "w"})
    return data.value


def _move(function: Any, plain: Tensor, packed: PackedWeight) -> None:
    """Packs or unpacks."""
    strides = plain.stride() if plain.ndim == 3 else (0, *plain.stride())
    args = _PACK_ARGS.pack(
        *(_PACK_ARGS.size, plain.is_cpu),
        *(DTYPES[plain.dtype], plain.data_ptr(), *strides),
        *weight_fields(packed),
    )
    if status := function(args, current_stream(plain)):
        _library.load().raise_error(status, {"source": "w"})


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
    _check_shape("w", w.shape)
    _check_device("w", w)


def _check_device(name: str, tensor: Tensor) -> None:
    if not tensor.is_cpu:
        _checks.check_served(name, tensor, _library.load().info)


def _check_shape(name: str, shape: torch.Size) -> None:
    if len(shape) not in (2, 3):
        raise ValueError(f"{name}: must be [N, K] or [experts, N, K], not {list(shape)}")
    if not all(0 < size <= _checks.MAX_LENGTH for size in shape):
        raise ValueError(f"{name}: sizes must be 1 to {_checks.MAX_LENGTH}, not {list(shape)}")


def _check_part(
    name: str, part: Any, dtype: torch.dtype, shape: tuple[int, ...], data: Tensor
) -> None:
    _checks.check_dense(name, part)
    _checks.check_dtype(name, part.dtype, (dtype,))
    if part.shape != shape or not part.is_contiguous():
        raise ValueError(f"{name}: must be {list(shape)} and contiguous, not {list(part.shape)}")
    if part.device != data.device:
        raise ValueError(f"{name}: are on {part.device}, but data is on {data.device}")
