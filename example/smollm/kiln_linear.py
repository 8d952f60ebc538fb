"""Kiln's flatmm in place of a model's linear layers, for inference."""

from torch import Tensor, nn

from kiln_kernels import flatmm, pack_weight


class PackedLinear(nn.Module):
    """It stays on the device that the layer was on, and keeps no plain copy of the weight."""

    def __init__(self, layer: nn.Linear, format: str) -> None:
        super().__init__()
        self.packed = pack_weight(layer.weight, format)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return flatmm(x, self.packed, bias=self.bias)


def replace_linear_layers(model: nn.Module, format: str = "bf16") -> None:
    for name, child in model.named_children():
        if isinstance(child, nn.Linear):
            setattr(model, name, PackedLinear(child, format))
        else:
            replace_linear_layers(child, format)
