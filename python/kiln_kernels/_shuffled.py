"""Reorders weights that Composable Kernel or AITER has shuffled into Kiln's own layout."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln_kernels import _checks

VECTOR_BYTES = 16
_ALL = -1  # The axis of a row's vectors.


class _Layout(NamedTuple):
    rows: int  # So many are shuffled together,
    axes: tuple[int, ...]  # and their bytes have these axes.
    order: tuple[int, ...]  # The axes as Kiln has them: stripe, vector, row, byte.


_LAYOUTS = {
    "stripes16": _Layout(16, (_ALL, 16, 16), (0, 1, 2)),
    "stripes32": _Layout(32, (_ALL, 2, 16, 16), (1, 0, 2, 3)),
    # Row 64a + 16b + 4c + d has moved to 64d + 16a + 4b + c.
    "stripes16_interleaved": _Layout(256, (4, 4, _ALL, 4, 4, 16), (1, 3, 2, 4, 0, 5)),
    "stripes16_narrow": _Layout(16, (_ALL, 2, 16, 8), (0, 2, 1, 3)),
}


def in_own_layout(w: Tensor, name: str) -> Tensor:
    """The bytes of a contiguous [..., N, K]. They are w's own if nothing has to move."""
    layout = _checks.check_choice("layout", name, _LAYOUTS)
    *_, n, k = w.shape
    if name == "stripes16_narrow" and w.itemsize != 1:
        raise ValueError(f"layout: {name} is for 8-bit weights, but w is {w.dtype}")
    if n % layout.rows or k * w.itemsize % VECTOR_BYTES:
        raise ValueError(
            f"w: in layout {name}, N must be a multiple of {layout.rows} and K of "
            f"{VECTOR_BYTES // w.itemsize}, but they are {n} and {k}"
        )
    units = w.detach().view(-1).view(torch.uint8).view(w.numel() // k // layout.rows, *layout.axes)
    data = units.permute(0, *(1 + axis for axis in layout.order)).reshape(-1)
    return data.clone() if data.data_ptr() % VECTOR_BYTES else data
