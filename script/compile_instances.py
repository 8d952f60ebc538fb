#!/usr/bin/env python3
"""Compiles the instances that the generator lists for one AMD target, and reports what that costs.

It fails if an instance does not compile, if they take over 3 core-seconds each on average, or if a
compiler process passes 2 GB.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from hip_audit.chips import CHIPS

ROOT = Path(__file__).resolve().parents[1]
MAX_MEAN_SECONDS = 3
MAX_PEAK_MB = 2048
# CMake's batches average from 8 to 16 instances.
DEFAULT_BATCH = 8


@dataclass(frozen=True)
class Compilation:
    blobs: list[Path]
    output: Path
    succeeded: bool
    messages: str
    core_seconds: float
    peak_mb: float


def _compiler(target: str) -> list[str]:
    """As cmake/backend/hip.cmake and instances/CMakeLists.txt call it by default."""
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    if program := shutil.which(rocm / "llvm" / "bin" / "clang++"):
        command = [str(program), f"--rocm-path={rocm}"]
    elif program := shutil.which("clang++-22"):
        command = [program, "-nogpulib", "--rocm-path=/usr", "-D__AMDGCN_WAVEFRONT_SIZE=64"]
    else:
        raise SystemExit("no HIP compiler: install ROCm, or apt-get install clang-22 lld-22")
    return [
        *(*command, "-x", "hip", f"--offload-arch={target}", "-std=c++20", "-O3", "-fPIC"),
        *("-DCK_TILE_FMHA_FWD_FAST_EXP2=1", "-fno-slp-vectorize"),
        *("-I", str(ROOT / "include"), "-c"),
    ]


def _is_gemm(blob: Path) -> bool:
    return blob.name.startswith("flatmm_")


def _batches(blobs: list[Path], size: int) -> Iterator[list[Path]]:
    """Attention and GEMM have different flags, and so share no file."""
    for _, group in groupby(sorted(blobs, key=_is_gemm), _is_gemm):
        alike = list(group)
        yield from (alike[i : i + size] for i in range(0, len(alike), size))


def _compile(compiler: list[str], blobs: list[Path]) -> Compilation:
    source = blobs[0].with_suffix(".hip")
    source.write_text("".join(f'#include "{blob.name}"\n' for blob in blobs))
    output, log = source.with_suffix(".o"), source.with_suffix(".log")
    flags = [] if _is_gemm(blobs[0]) else ["-fgpu-flush-denormals-to-zero"]
    with log.open("w") as messages:
        process = subprocess.Popen([*compiler, *flags, source, "-o", output], stderr=messages)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return Compilation(blobs, output, process.returncode == 0, log.read_text(), seconds, peak_mb)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=CHIPS)
    parser.add_argument("--api", default="fwd", help="as generate.py's")
    parser.add_argument("--filter", default="", help="as generate.py's")
    parser.add_argument("--receipt", default="0", help="as generate.py's")
    parser.add_argument("--sample", type=_positive, metavar="N", help="compile only N, at random")
    parser.add_argument("--seed", type=int, default=0, help="of the sample (default: %(default)s)")
    parser.add_argument(
        "--batch", type=_positive, default=DEFAULT_BATCH, help="instances to a file (default: 8)"
    )
    parser.add_argument(
        "--jobs", type=_positive, default=len(os.sched_getaffinity(0)), help="default: every core"
    )
    parser.add_argument(
        "--max-mean",
        type=_positive,
        default=MAX_MEAN_SECONDS,
        metavar="SECONDS",
        help="the limit for an instance, on average (default: %(default)s)",
    )
    parser.add_argument("--audit", action="store_true", help="also run audit_hip.py on the result")
    return parser.parse_args()


def _report(
    compiled: list[Compilation], failed: list[Compilation], listed: int, max_mean: int
) -> bool:
    """Whether all is well."""
    count = sum(len(each.blobs) for each in compiled)
    mean = sum(each.core_seconds for each in compiled) / count
    peak = max(each.peak_mb for each in compiled)
    print(
        f"compiled {count} of {listed} listed instances: {len(failed)} failed, "
        f"{mean:.2f} core-seconds each, {peak:.0f} MB at the peak"
    )
    errors = [f"{each.blobs[0].stem} does not compile:\n{each.messages}" for each in failed]
    if mean > max_mean:
        errors.append(f"the mean is over {max_mean} core-seconds")
    if peak > MAX_PEAK_MB:
        errors.append(f"a compiler process took over {MAX_PEAK_MB} MB")
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return not errors


def _run(options: argparse.Namespace, folder: Path) -> bool:
    flags = {
        "targets": options.target,
        "api": options.api,
        "filter": options.filter,
        "receipt": options.receipt,
    }
    generate = [sys.executable, str(ROOT / "generate.py"), f"--output_dir={folder}"]
    if subprocess.call([*generate, *(f"--{flag}={value}" for flag, value in flags.items())]) != 0:
        return False
    listed = sorted(folder.glob("f*_gfx*.cpp"))
    count = min(options.sample or len(listed), len(listed))
    blobs = random.Random(options.seed).sample(listed, count)

    compile_batch = partial(_compile, _compiler(options.target))
    with ThreadPoolExecutor(options.jobs) as pool:
        compiled = list(pool.map(compile_batch, _batches(blobs, options.batch)))
        # The instances of a failed batch are tried alone, to name those at fault.
        broken = [each for each in compiled if not each.succeeded]
        alone = pool.map(compile_batch, ([blob] for each in broken for blob in each.blobs))
        failed = [each for each in alone if not each.succeeded] or broken

    audit = [sys.executable, str(ROOT / "script" / "audit_hip.py")]
    outputs = [str(each.output) for each in compiled if each.succeeded]
    audited = not options.audit or subprocess.call([*audit, *outputs]) == 0
    return _report(compiled, failed, len(listed), options.max_mean) and audited


def main() -> int:
    options = _parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if _run(options, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
