#!/usr/bin/env python3
"""Runs every mode of the FLATMM example programs, and Composable Kernel's own smoke grid.

It fails unless every row is found correct. It needs only Python's standard library.
"""

import sys

from smoke_runner import HALVES, cross, main

_EIGHT_BITS = cross(("-prec=fp8", "-prec=bf8", "-prec=fp8bf16"), ("-scale=0", "-scale=1"))
_TYPES = (*HALVES, *_EIGHT_BITS)
_ALL_SCALED = (*cross(HALVES, ("-scale=0", "-scale=1")), *_EIGHT_BITS)
_OTHER_SHUFFLES = ("-warp_tile=1", "-warp_tile=2", "-warp_tile=3")
_WORKSPACES = ("-workspace=0", "-workspace=1")

# Each list has whole tiles, ragged ones whose rows are aligned, and odd sizes with odd strides.
# A repeated run reads copies of the inputs, and finds a C that is already written.
_SHAPES = (
    "-m=1 -n=512 -k=768 -repeat=2",
    "-m=256 -n=256 -k=128",
    "-m=150 -n=200 -k=400 -stride_a=416 -stride_c=208",
    "-m=33 -n=271 -k=131 -stride_a=133 -stride_b=140 -stride_c=275",
)
_GROUPS = (
    "-Ms=1,1,1 -Ns=256 -Ks=256 -repeat=2",
    "-group_count=4 -Ms=130,0,64,7 -Ns=136 -Ks=144 -stride_a=160 -stride_c=144",
    "-group_count=2 -Ms=3,70 -Ns=77 -Ks=99 -stride_a=101 -stride_b=100 -stride_c=79",
)
_LISTS = (*_GROUPS, "-Ms=5,40,129 -Ns=300,16,130 -Ks=64,513,128")
_ROUTES = (
    "-NumTokens=1 -N=256 -K=128 -repeat=2",
    "-NumTokens=70 -experts=4 -TopK=2 -N=256 -K=128 -block_m=32 -bias=1",
    "-NumTokens=150 -experts=2 -TopK=1 -N=144 -K=144 -block_m=128 -stride_A=160 -stride_C=152",
    "-NumTokens=9 -experts=13 -TopK=5 -N=70 -K=67 -block_m=16 -bias=1 -stride_A=69 -stride_C=71",
)
_ACTIVATIONS = tuple(f"-activation={name}" for name in ("silu", "gelu", "gelu_tanh", "swiglu"))
_GATES = ("-gemm_kind=gemm1_gate_only", "-gemm_kind=gemm1_gate_up")
_DOWN = "-gemm_kind=gemm2"

_MX_PAIRS = tuple(f"-mx_prec={pair}" for pair in ("fp4", "fp6", "fp8", "fp8xfp4", "fp4xfp8"))
_MIXED = ("-mixed_prec=bf16xfp4", "-mixed_prec=fp16xfp4")
_MX_LAYOUTS = ("-native_layout=0", "-native_layout=1")
_MX_OPTIONS = ("-warp_tile=0", "-warp_tile=1", "-persistent=1", "-split_k=3", "-workspace=0")
_MX_SHAPES = (
    "-m=1 -n=256 -k=768 -repeat=2",
    "-m=128 -n=128 -k=256",
    "-m=70 -n=136 -k=320 -stride_a=384 -stride_c=144",
    "-m=33 -n=71 -k=160 -stride_a=164 -stride_b=168 -stride_c=75",
)
_MX_ROUTES = (
    "-NumTokens=1 -N=256 -K=256 -repeat=2",
    "-NumTokens=40 -experts=4 -TopK=2 -N=128 -K=384",
    "-NumTokens=9 -experts=13 -TopK=5 -N=96 -K=96 -block_m=16 -bias=0 -stride_A=99 -stride_C=101",
)
_MX_KINDS = (*_GATES, _DOWN, "-gemm_kind=gemm1_split_k")


def _grouped(mode: str, groups: tuple[str, ...]) -> list[list[str]]:
    options = ("-split_k=1", "-split_k=2", *_OTHER_SHUFFLES)
    return [cross((mode,), _TYPES, options, groups)]


EXAMPLES = {
    "tile_example_flatmm_basic": {
        "upstream": [
            cross(HALVES, ("-m=128", "-m=1024"), ("-n=128", "-n=2048"), ("-k=128", "-k=4096"))
        ],
        "basic": [
            cross(_TYPES, ("-persistent=0", "-persistent=1"), _WORKSPACES, _SHAPES),
            cross(
                _TYPES, ("-split_k=2", "-split_k=5"), ("-persistent=0", "-persistent=1"), _SHAPES
            ),
            cross(_TYPES, _OTHER_SHUFFLES, _SHAPES),
        ],
    },
    "tile_example_grouped_flatmm": {
        "masked": _grouped("-mode=masked -max_m=160", _GROUPS),
        "contiguous": _grouped("-mode=contiguous", _GROUPS),
        "list": _grouped("-mode=general", _LISTS),
    },
    "tile_example_moe_flatmm": {
        "moe": [
            *(cross((gate,), _ALL_SCALED, _ACTIVATIONS, _ROUTES) for gate in _GATES),
            cross((_DOWN,), _ALL_SCALED, _WORKSPACES, _ROUTES),
            cross((*_GATES, _DOWN), ("-prec=bf16", "-prec=fp8"), _OTHER_SHUFFLES, _ROUTES),
        ],
    },
    "tile_example_mx_flatmm": {"mx": [cross(_MX_PAIRS, _MX_LAYOUTS, _MX_OPTIONS, _MX_SHAPES)]},
    "tile_example_mixed_prec_flatmm": {
        "mixed": [cross(_MIXED, _MX_LAYOUTS, _MX_OPTIONS, _MX_SHAPES)]
    },
    "tile_example_a16w4_moe_flatmm": {"a16w4": [cross(_MIXED, _MX_LAYOUTS, _MX_KINDS, _MX_ROUTES)]},
}


if __name__ == "__main__":
    sys.exit(main(EXAMPLES, __doc__, verdict="correct"))
