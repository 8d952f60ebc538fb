#!/usr/bin/env python3
"""Reads the AMD code objects of a HIP program or library, and checks each instance's kernel.

Every kernel must use matrix instructions, and a specialised one must not spill or use scratch.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# An instance's name, within the mangled symbol of its kernel.
_INSTANCE = re.compile(r"fmha_\w+?_gfx(?:950|9)")


@dataclass(frozen=True)
class Kernel:
    instance: str
    target: str
    matrix_instructions: int
    registers: int
    vector_spills: int
    scalar_spills: int
    scratch_bytes: int

    @property
    def general(self) -> bool:
        return "_general_" in self.instance

    @property
    def faults(self) -> list[str]:
        faults = [] if self.matrix_instructions else ["has no MFMA instruction"]
        if not self.general and (self.vector_spills or self.scalar_spills or self.scratch_bytes):
            faults.append("spills or uses scratch")
        return faults


def _run_llvm(tool: str, *arguments: str | Path) -> str:
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    program = shutil.which(f"{tool}-22") or shutil.which(rocm / "llvm" / "bin" / tool)
    if not program:
        raise SystemExit(f"audit_hip.py: {tool} is missing: apt-get install llvm-22")
    return subprocess.run([program, *arguments], check=True, text=True, capture_output=True).stdout


def _kernels_of(code_object: Path) -> Iterator[Kernel]:
    _, *parts = re.split(r"(?m)^\w+ <(_Z\w+)>:$", _run_llvm("llvm-objdump", "-d", code_object))
    assembly = dict(zip(parts[::2], parts[1::2], strict=True))
    for record in re.split(r"(?m)^  - (?=\.)", _run_llvm("llvm-readelf", "--notes", code_object)):
        fields = dict(re.findall(r"(?m)^    \.(\w+): +(\S+)$", record))
        if instance := _INSTANCE.search(fields.get("name", "")):
            yield Kernel(
                instance=instance.group(),
                target=code_object.name.rpartition("--")[2],
                matrix_instructions=assembly[fields["name"]].count("v_mfma_"),
                registers=int(fields["vgpr_count"]),
                vector_spills=int(fields["vgpr_spill_count"]),
                scalar_spills=int(fields["sgpr_spill_count"]),
                scratch_bytes=int(fields["private_segment_fixed_size"]),
            )


def read_kernels(binary: Path) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        # The code objects are written beside the file that holds them.
        _run_llvm("llvm-objdump", "--offloading", shutil.copy(binary, folder))
        kernels = [each for path in Path(folder).glob("*--gfx*") for each in _kernels_of(path)]
    return sorted(kernels, key=lambda kernel: (kernel.target, kernel.instance))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="such as build/hip/lib/libkiln.so")
    binary = parser.parse_args().binary
    try:
        kernels = read_kernels(binary)
    except OSError as error:
        parser.error(str(error))
    except subprocess.CalledProcessError as error:
        parser.error(f"cannot read {binary}: {error.stderr.strip()}")
    if not kernels:
        parser.error(f"{binary} holds no AMD kernel of Kiln")

    print("target  MFMAs  VGPRs  VGPR spills  SGPR spills  scratch  instance")
    for kernel in kernels:
        print(
            f"{kernel.target:6}  {kernel.matrix_instructions:5}  {kernel.registers:5}  "
            f"{kernel.vector_spills:11}  {kernel.scalar_spills:11}  {kernel.scratch_bytes:7}  "
            f"{kernel.instance}"
        )
    faults = [f"{kernel.instance} {fault}" for kernel in kernels for fault in kernel.faults]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
