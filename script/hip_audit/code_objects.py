"""Finds the instances' kernels in a program, a library, an object file or a code object."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hip_audit.assembly import Instruction, Kind, main_loop, parse, products_under_loads
from hip_audit.chips import CHIPS

# An instance's name, within the mangled symbol of its kernel.
_INSTANCE = re.compile(r"(fmha|flatmm)_\w+?_gfx\d+")
# Its loop branches on the order of a block's bits, and the shortest way round decodes neither.
_DECODES_MX = re.compile(r"xmxfp\d_\w+_v2_")
_AMDGPU_MACHINE = (224).to_bytes(2, "little")  # At byte 18 of an ELF file.


class AuditError(Exception):
    """A file that cannot be audited. Its text is for the user."""


@dataclass(frozen=True)
class Kernel:
    instance: str
    target: str
    threads: int
    wave_size: int
    vector_registers: int  # Accumulation registers too.
    scalar_registers: int
    lds_bytes: int
    vector_spills: int
    scalar_spills: int
    scratch_bytes: int
    loop: list[Instruction]

    def has(self, word: str) -> bool:
        return f"_{word}_" in self.instance

    @property
    def is_gemm(self) -> bool:
        return self.instance.startswith("flatmm_")

    @property
    def occupancy(self) -> float:
        waves = -(-self.threads // self.wave_size)
        return CHIPS[self.target].occupancy(self.vector_registers, self.lds_bytes, waves)

    @cached_property
    def mix(self) -> Counter[Kind]:
        return Counter(instruction.kind for instruction in self.loop)

    @property
    def others_per_product(self) -> float:
        """Waits are left out: they occupy no unit."""
        others = len(self.loop) - self.mix[Kind.MATRIX] - self.mix[Kind.WAIT]
        return others / max(self.mix[Kind.MATRIX], 1)

    @property
    def overlap(self) -> float:
        """The share of the matrix instructions that issue with global loads in flight."""
        return products_under_loads(self.loop) / max(self.mix[Kind.MATRIX], 1)


def _run_llvm(tool: str, *arguments: str | Path) -> str:
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    program = shutil.which(f"{tool}-22") or shutil.which(rocm / "llvm" / "bin" / tool)
    if not program:
        raise AuditError(f"{tool} is missing: apt-get install llvm-22")
    result = subprocess.run([program, *arguments], check=False, text=True, capture_output=True)
    if result.returncode != 0:
        raise AuditError(result.stderr.strip())
    return result.stdout


def _kernels_of(code_object: Path) -> Iterator[Kernel]:
    _, *parts = re.split(r"(?m)^\w+ <(_Z\w+)>:$", _run_llvm("llvm-objdump", "-d", code_object))
    assembly = dict(zip(parts[::2], parts[1::2], strict=True))
    notes = _run_llvm("llvm-readelf", "--notes", code_object)
    target = "".join(re.findall(r"amdhsa\.target: .*--(gfx\w+)", notes)[:1])
    for record in re.split(r"(?m)^  - (?=\.)", notes):
        fields = dict(re.findall(r"(?m)^    \.(\w+): +(\S+)$", record))
        if not (instance := _INSTANCE.search(fields.get("name", ""))):
            continue
        if target not in CHIPS:
            raise AuditError(f"it holds code for '{target}'; the targets are {', '.join(CHIPS)}")
        code = parse(assembly[fields["name"]])
        if any(
            each.opcode == "s_trap" for each in code[:2]
        ):  # The kernel of another family or chip.
            continue
        yield Kernel(
            instance=instance.group(),
            target=target,
            threads=int(fields["max_flat_workgroup_size"]),
            wave_size=int(fields["wavefront_size"]),
            vector_registers=int(fields["vgpr_count"]),
            scalar_registers=int(fields["sgpr_count"]),
            lds_bytes=int(fields["group_segment_fixed_size"]),
            vector_spills=int(fields["vgpr_spill_count"]),
            scalar_spills=int(fields["sgpr_spill_count"]),
            scratch_bytes=int(fields["private_segment_fixed_size"]),
            loop=main_loop(code, instance[1] == "flatmm", bool(_DECODES_MX.search(instance[0]))),
        )


def read_kernels(binary: Path) -> list[Kernel]:
    with binary.open("rb") as file:
        if file.read(20)[18:] == _AMDGPU_MACHINE:
            return list(_kernels_of(binary.resolve()))
    with tempfile.TemporaryDirectory() as folder:
        # The code objects are written beside the file that holds them.
        _run_llvm("llvm-objdump", "--offloading", shutil.copy(binary, Path(folder) / "binary"))
        return [each for path in Path(folder).glob("*--gfx*") for each in _kernels_of(path)]
