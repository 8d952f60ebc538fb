"""Undoes Composable Kernel's and AITER's shuffles of an MX weight and of its scales."""

import math

import torch
from torch import Tensor

from kiln_kernels import _checks, _mx
from kiln_kernels._formats import MX_BLOCK, Format

_GATE_UP = "stripes16_gate_up"
_ROWS = {"stripes16": 16, _GATE_UP: 32}  # So many are shuffled together.
_TILE_BLOCKS = {"tiles4": 4, "tiles8": 8}
_TILE_ROWS = 32
_AITER_ROWS = 256  # e8m0_shuffle pads to so many.


def unshuffled(
    w: Tensor, scales: Tensor | None, format: Format, layout: str, scale_layout: str | None
) -> tuple[Tensor, Tensor]:
    """The bytes of a shuffled [..., N, bytes] and of its scales, as from_mx() takes them."""
    unit = _checks.check_choice("layout", layout, _ROWS)
    tile_blocks = _checks.check_choice("scale_layout", scale_layout, _TILE_BLOCKS)
    *experts, n, width = w.shape
    unit = _TILE_ROWS if experts else unit  # No tile of scales holds two experts.
    if n % unit or width % format.block_bytes:
        raise ValueError(
            f"w: N must be a multiple of {unit} and a row of {format.block_bytes} bytes, "
            f"but they are {n} and {width}"
        )
    vector = 16 if format.block_bytes == MX_BLOCK else format.block_bytes
    stripes = w.view(torch.uint8).view(-1, width // vector, 16, vector)
    rows, blocks = math.prod(experts) * n, width // format.block_bytes

    def in_order(part: Tensor) -> Tensor:
        if layout == _GATE_UP:
            part = part.reshape(*experts, n // 32, 2, -1).transpose(-3, -2)
        return part.reshape(*experts, n, -1)

    return in_order(stripes.transpose(1, 2)), in_order(_untiled(scales, rows, blocks, tile_blocks))


def _untiled(scales: Tensor | None, rows: int, blocks: int, tile_blocks: int) -> Tensor:
    """[rows, blocks]"""
    if scales is None:
        raise ValueError("scales: must come with an MX weight")
    _checks.check_dense("scales", scales)
    _checks.check_dtype("scales", scales.dtype, _mx.SCALE_DTYPES)
    columns = blocks + -blocks % tile_blocks
    sizes = [(rows + -rows % unit) * columns for unit in (_TILE_ROWS, _AITER_ROWS)]
    if scales.numel() not in sizes or not scales.is_contiguous():
        raise ValueError(
            f"scales: must be {' or '.join(map(str, dict.fromkeys(sizes)))} contiguous bytes, "
            f"as the shuffle left them, not {list(scales.shape)}"
        )
    codes, tiles = scales.view(torch.uint8), columns // tile_blocks
    if tile_blocks == 4:
        codes = codes.view(-1, tiles, _TILE_ROWS, 4).transpose(1, 2)
    else:  # A tile is [block % 4][row % 16][block / 4][row / 16].
        codes = codes.view(-1, tiles, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2)
    return codes.reshape(-1, columns)[:rows, :blocks]
