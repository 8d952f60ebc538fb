"""A small decoder over bytes, whose causal attention is passed in."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# From q, k and v as [batch, row, head, channel], where k and v have half as many heads.
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]

HEAD_DIM = 64
VOCABULARY = 256


class Transformer(nn.Module):
    def __init__(self, layers: int, heads: int, context: int, attention: Attention) -> None:
        super().__init__()
        width = heads * HEAD_DIM
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(_Block(heads, attention) for _ in range(layers))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
        frequencies = 1000 ** -torch.linspace(0, 1, HEAD_DIM // 2)
        self.angles = nn.Buffer(torch.outer(torch.arange(context), frequencies)[:, None])

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        cos, sin = self.angles.cos(), self.angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin)
        logits: Tensor = self.output(x)
        return logits


class _Block(nn.Module):
    def __init__(self, heads: int, attention: Attention) -> None:
        super().__init__()
        width = heads * HEAD_DIM
        self.heads = heads, heads // 2, heads // 2
        self.attention = attention
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (-1, HEAD_DIM)).split(self.heads, -2)
        attended = self.attention(_rotated(q, cos, sin), _rotated(k, cos, sin), v)
        x = x + self.projection(attended.flatten(-2))
        out: Tensor = x + self.mlp(x)
        return out


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
