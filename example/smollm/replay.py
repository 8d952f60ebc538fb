"""Replays the Q, K and V that `run_model.py save` wrote through Kiln, and checks against float64.

It needs neither the model nor transformers, so it suits a GPU machine with no network.
"""

import argparse
import sys
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

import kiln_kernels
from kiln_kernels.testing import Reference


def read_layers(path: Path) -> dict[int, list[Tensor]]:
    tensors = load_file(path, device=kiln_kernels.library_info().device_type)
    layers = {prefix for name in tensors if (prefix := name.partition(".")[0]).isdecimal()}
    if not layers or set(tensors) != {f"{layer}.{part}" for layer in layers for part in "qkv"}:
        raise ValueError('must hold just "<layer>.q", "<layer>.k" and "<layer>.v" for some layers')
    # On the CPU the tensors lie in the mapped file, which aligns them to 8 bytes. v3 needs 16.
    return {int(layer): [tensors[f"{layer}.{part}"].clone() for part in "qkv"] for layer in layers}


def replay(layer: int, q: Tensor, k: Tensor, v: Tensor, pipeline: str) -> bool:
    with kiln_kernels.record_choices() as choices:
        out = kiln_kernels.flash_attn_func(q, k, v, causal=True)
    accuracy = Reference(q, k, v, causal=True).judge(out)
    ran = [choice.pipeline for choice in choices]
    passed = accuracy.ok and ran == [pipeline]
    print(
        f"layer {layer:2}: {'ok' if passed else 'FAILED'} on {' '.join(ran)}, "
        f"error {accuracy.error:.2e} (plain attention {accuracy.plain_error:.2e})"
    )
    if ran != [pipeline]:
        print(f"expected {pipeline}", *(choice.explanation for choice in choices), sep="\n")
    return passed


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--expect",
        choices=("v2", "v3"),
        help="the pipeline; default: v3 on sm_90a and gfx950, else v2",
    )
    options = parser.parse_args(argv)
    try:
        target = kiln_kernels.current_target()
        pipeline = options.expect or ("v3" if target in ("sm_90a", "gfx950") else "v2")
        layers = read_layers(options.file)
        passed = [replay(layer, q, k, v, pipeline) for layer, (q, k, v) in sorted(layers.items())]
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        parser.error(f"{options.file}: {error}")
    except RuntimeError as error:
        parser.error(str(error))
    backend = kiln_kernels.library_info().backend
    print(f"{sum(passed)} of {len(passed)} layers passed on {target} ({backend})")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
