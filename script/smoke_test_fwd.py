#!/usr/bin/env python3
"""Runs Composable Kernel's forward smoke grids through tile_example_fmha_fwd.

It fails unless every row gives valid:y. It needs only Python's standard library.
"""

import sys
from collections.abc import Iterable

from smoke_runner import HALVES, HEAD_SIZES, LAYOUTS, MODES, cross, main

_PAGES = "-page_block_size=128"
_SLOTS = "-mode=0 -cache_batch_idx=1"
_FORWARD_SHAPES = (
    "-b=2 -h=2 -h_k=1 -d=16 -d_v={d} -s=55 -s_k=256",
    "-b=1 -h=3 -d={d} -s=100 -s_k=51",
    "-b=2 -h=1 -d=16 -d_v={d} -s=99 -s_k=256 -mask=1",
    "-b=1 -h=2 -h_k=1 -d={d} -s=1024 -s_k=256 -mask=2",
    "-b=2 -h=1 -d={d} -d_v=24 -s=3 -s_k=99 -mask=2",
    "-b=3 -h=2 -h_k=1 -d={d} -s=200 -s_k=520 -mask=t:128,30",
    "-b=2 -h=1 -d={d} -s=99 -s_k=32 -mask=b:4,35",
    "-b=1 -h=2 -h_k=1 -d={d} -s=33 -s_k=0 -mask=2",
    "-b=1 -h=2 -h_k=1 -d={d} -s=1 -s_k=10 -s_kpad=32 -mask=2",
)
# The example rejects padding with a cache or splits.
_CACHE_SHAPES = tuple(shape.replace(" -s_kpad=32", "") for shape in _FORWARD_SHAPES)
_PADDING_SHAPES = (
    "-mode=1 -b=4 -s=1,127,3,65 -s_kpad=128",
    "-mode=0 -b=4 -s=128 -q_eff_lens=10,20,30,40 -kv_eff_lens=40,30,20,10",
)
_FP8_TYPES = (*(f"-prec=fp8bf16 -d={d}" for d in (64, 128, 256)), "-prec=fp8fp32 -d=128")


def _forward_rows(shapes: Iterable[str], *axes: Iterable[str]) -> list[str]:
    return cross(
        HALVES,
        LAYOUTS,
        (shape.format(d=d) for shape in shapes for d in HEAD_SIZES),
        ("-lse=0", "-lse=1"),
        ("-bias=n", "-bias=e", "-bias=a"),
        *axes,
    )


def _append_rows(cache: str) -> list[str]:
    return cross(
        ["-prec=fp16 -b=3 -h=3"],
        ("-s=63", "-s=64", "-s=65"),
        (f"-s_k={keys} -s_knew={new}" for keys in (65, 129) for new in (0, 64, keys)),
        (
            f"-d={d} -rotary_dim={dim} -rotary_interleaved={interleaved}"
            for d in HEAD_SIZES
            for dim in sorted({0, 16, 32, d})
            for interleaved in ((0, 1) if dim else (1,))
        ),
        [cache],
    )


# For each suite, the rows of each of its parts. Rows that would only repeat another, because the
# example ignores one of their flags, are left out: dropout with a cache or splits, and
# -cache_batch_idx with pages or in group mode.
SUITES = {
    "fwd": [
        _forward_rows([shape], MODES, ("-p_drop=0", "-p_drop=0.2")) for shape in _FORWARD_SHAPES
    ],
    "fp8": [
        cross(_FP8_TYPES, LAYOUTS, [f"-b={batch} -h=1 -s=128 -init=3 -qscale=1"])
        for batch in (1, 2)
    ],
    "padding": [cross(HALVES, [shape]) for shape in _PADDING_SHAPES],
    "split": [
        _forward_rows(_CACHE_SHAPES, caches, ("-num_splits=2", "-num_splits=3"))
        for caches in ((*MODES, _SLOTS), cross(MODES, [_PAGES]))
    ],
    "paging": [_forward_rows(_CACHE_SHAPES, (*cross(MODES, [_PAGES]), _SLOTS))],
    "append": [_append_rows("-mode=0") + _append_rows(_SLOTS), _append_rows(_PAGES)],
}


if __name__ == "__main__":
    sys.exit(main({"tile_example_fmha_fwd": SUITES}, __doc__))
