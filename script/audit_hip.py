#!/usr/bin/env python3
"""Reports on each instance in AMD code objects, and fails those that are badly compiled.

docs/amd.md explains the columns and the rules.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from hip_audit.assembly import Kind
from hip_audit.code_objects import AuditError, Kernel, read_kernels
from hip_audit.rules import ceiling, faults


def _count_of(kind: Kind) -> Callable[[Kernel], object]:
    return lambda kernel: kernel.mix[kind]


_COLUMNS: dict[str, Callable[[Kernel], object]] = {
    "target": lambda kernel: kernel.target,
    "VGPRs": lambda kernel: kernel.vector_registers,
    "SGPRs": lambda kernel: kernel.scalar_registers,
    "LDS": lambda kernel: kernel.lds_bytes,
    "waves": lambda kernel: f"{kernel.occupancy:g}",
    "spills": lambda kernel: f"{kernel.vector_spills}+{kernel.scalar_spills}",
    "scratch": lambda kernel: kernel.scratch_bytes,
    **{kind.value: _count_of(kind) for kind in Kind},
    "others": lambda kernel: f"{kernel.others_per_product:.1f}",
    "ceiling": lambda kernel: "-" if kernel.has("general") else f"{ceiling(kernel):.1f}",
    "overlap": lambda kernel: f"{kernel.overlap:.0%}",
}


def _print_table(kernels: list[Kernel]) -> None:
    rows = [list(_COLUMNS), *([str(cell(each)) for cell in _COLUMNS.values()] for each in kernels)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, name in zip(rows, ["instance", *(each.instance for each in kernels)], strict=True):
        print(*map(str.rjust, row, widths), name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs="+", help="programs, libraries, object files or code objects"
    )
    parser.add_argument("--loops", action="store_true", help="also print each main loop")
    options = parser.parse_args()
    kernels = []
    for path in options.files:
        try:
            kernels += read_kernels(path)
        except (AuditError, OSError) as error:
            parser.error(f"cannot read {path}: {error}")
    if not kernels:
        parser.error(f"no AMD kernel of Kiln is in {', '.join(map(str, options.files))}")

    kernels.sort(key=lambda kernel: (kernel.target, kernel.instance))
    _print_table(kernels)
    for kernel in kernels if options.loops else ():
        print(f"\n{kernel.instance} on {kernel.target}:")
        print(*(f"  {each.opcode} {each.operands}" for each in kernel.loop), sep="\n")
    errors = [
        f"{each.instance} on {each.target} {text}" for each in kernels for text in faults(each)
    ]
    for text in errors:
        print(f"error: {text}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
