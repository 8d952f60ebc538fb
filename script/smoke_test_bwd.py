#!/usr/bin/env python3
"""Runs Composable Kernel's backward smoke grid, and more, through tile_example_fmha_bwd.

It fails unless every row gives valid:y. It needs only Python's standard library.
"""

import sys
from collections.abc import Iterable

from smoke_runner import HALVES, HEAD_SIZES, LAYOUTS, MODES, cross, main

_SHAPES = (
    "-b=1 -h=4 -h_k=2 -s=259",
    "-b=2 -h=2 -s=516 -s_k=253",
    "-b=1 -h=4 -h_k=1 -s=500 -s_k=251 -mask=1",
    "-b=1 -h=2 -s=900 -s_k=258 -mask=2",
    "-b=2 -h=1 -s=987 -s_k=219 -mask=t:128,30",
    "-b=2 -h=3 -h_k=1 -s=244 -s_k=499 -mask=b:4,35",
)
_SIZES = tuple(f"-d={d}" for d in HEAD_SIZES)
_DROPOUT = ("-p_drop=0", "-p_drop=0.2")
# The suites that upstream lacks give each mode one layout.
_FORMS = tuple(f"{mode} {layout}" for mode, layout in zip(MODES, reversed(LAYOUTS), strict=True))


def _rows(forms: Iterable[str], *options: str) -> list[list[str]]:
    return [cross(HALVES, forms, _SIZES, options, _DROPOUT, _SHAPES)]


SUITES = {
    "bwd": _rows(cross(MODES, LAYOUTS), "-bias=n", "-bias=a"),
    "deterministic": _rows(_FORMS, "-deterministic=1", "-deterministic=1 -bias=e:2 -dbias=1"),
    "bias": _rows(_FORMS, "-bias=e", "-bias=e:1 -dbias=1"),
}


if __name__ == "__main__":
    sys.exit(main({"tile_example_fmha_bwd": SUITES}, __doc__))
