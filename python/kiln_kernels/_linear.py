"""flatmm in place of a model's linear layers, for inference."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from kiln_kernels import _autocast, _checks, _mx
from kiln_kernels._formats import FORMATS, MX
from kiln_kernels._gemm import flatmm
from kiln_kernels._weight import PackedWeight, pack_weight


class PackedLinear(nn.Module):
    """An nn.Linear whose weight is packed. It keeps no plain copy, and has no gradients.

    The weight's bytes are buffers, which casting the model leaves alone. Their names hold the
    format, the type and the layout, so that no state_dict loads into a layer that would misread it.
    """

    def __init__(self, layer: nn.Linear, format: str) -> None:
        super().__init__()
        if not isinstance(layer, nn.Linear):
            raise TypeError(f"layer: must be an nn.Linear, not {type(layer).__name__}")
        self.in_features, self.out_features = layer.in_features, layer.out_features
        packed = pack_weight(layer.weight, format)
        dtype = str(packed.dtype).removeprefix("torch.")
        kind = f"{format}_{dtype}_{packed.layout}_v{packed.layout_version}"
        scales = None if packed.scales is None else packed.scales.view(torch.uint8)
        self._names = f"data_{kind}", f"scales_{kind}"
        self.register_buffer(self._names[0], packed.data)
        self.register_buffer(self._names[1], scales)
        self._packed, self._scale_bytes = packed, scales
        self.bias = None if layer.bias is None else nn.Parameter(layer.bias.detach(), False)

    @property
    def packed(self) -> PackedWeight:
        """What the buffers hold now: functional_call() and offloading swap them unannounced."""
        data, scales = self._buffers[self._names[0]], self._buffers[self._names[1]]
        if data is self._packed.data and scales is self._scale_bytes:
            return self._packed
        assert data is not None
        if scales is not None and self._packed.scales is not None:
            scales = scales.view(self._packed.scales.dtype)
        return replace(self._packed, data=data, scales=scales)

    def forward(self, x: Tensor) -> Tensor:
        if _autocast.is_on():
            (x,) = _autocast.cast(x)
        packed, rounded = self.packed, x
        if packed.dtype.itemsize == 2:
            rounded = x.to(packed.dtype)
        elif x.dtype == torch.float32:
            rounded = x.bfloat16()
        return flatmm(rounded, packed, bias=self.bias, out_dtype=x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, format={self.packed.format!r}"

    def _apply(self, *args: Any, **kwargs: Any) -> "PackedLinear":
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._follow_buffers()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._follow_buffers()

    def _follow_buffers(self) -> None:
        """Frees the memory that they have left."""
        self._packed, self._scale_bytes = self.packed, self._buffers[self._names[1]]


def pack_linear_layers(model: nn.Module, format: str, *, skip: Collection[str] = ()) -> list[str]:
    """Replaces each nn.Linear in the model by a PackedLinear, and returns their names.

    Subclasses of nn.Linear stay, as they may compute something else. A layer that the format
    cannot hold is named before any is replaced.

    Args:
        format: As for pack_weight().
        skip: Layers to leave, by their whole names or their last parts, such as "lm_head".
    """
    known = _checks.check_choice("format", format, FORMATS)
    if isinstance(skip, str):
        raise TypeError(f"skip: must be a list of names, such as [{skip!r}]")
    if isinstance(skip, Tensor) or not isinstance(skip, Iterable):
        raise TypeError(f"skip: must be a list of names, not {type(skip).__name__}")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: must be an nn.Module, not {type(model).__name__}")
    if type(model) is nn.Linear:
        raise TypeError("model: is itself a linear layer. Use PackedLinear(model, format)")
    modules = model.named_modules(remove_duplicate=False)
    names = [name for name, module in modules if type(module) is nn.Linear]
    skipped: set[str] = set()
    for ending in skip:
        matches = {name for name in names if f".{name}".endswith(f".{ending}")}
        if not matches:
            raise ValueError(f"skip: the model has no linear layer {ending!r}")
        skipped |= matches
    names = [name for name in names if name not in skipped]

    # A layer may have several names. Only those are held, so each plain weight is freed in turn.
    places: dict[int, list[str]] = {}
    for name in names:
        layer: Any = model.get_submodule(name)
        if known.scaling == MX:
            _mx.check_columns(f"model: {name}", layer.in_features)
        places.setdefault(id(layer), []).append(name)
    for aliases in places.values():
        layer = model.get_submodule(aliases[0])
        packed = PackedLinear(layer, format)
        for name in aliases:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, packed)
    return names
