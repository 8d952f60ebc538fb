#!/usr/bin/env python3
"""Runs Composable Kernel's forward smoke grids through tile_example_fmha_fwd.

It fails unless every row gives valid:y. It needs only Python's standard library.
"""

import argparse
import itertools
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_EXAMPLE = "tile_example_fmha_fwd"
_MOST_JOBS = 8  # More processes than this mostly wait for each other's turns on one GPU.
_SHOWN_FAILURES = 20

_HALVES = ("-prec=fp16", "-prec=bf16")
_LAYOUTS = ("-iperm=0 -operm=0", "-iperm=1 -operm=1")
_HEAD_SIZES = (32, 64, 128, 256)
_MODES = ("-mode=0", "-mode=1")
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


def _cross(*axes: Iterable[str]) -> list[str]:
    return [" ".join(flags) for flags in itertools.product(*axes)]


def _forward_rows(shapes: Iterable[str], *axes: Iterable[str]) -> list[str]:
    return _cross(
        _HALVES,
        _LAYOUTS,
        (shape.format(d=d) for shape in shapes for d in _HEAD_SIZES),
        ("-lse=0", "-lse=1"),
        ("-bias=n", "-bias=e", "-bias=a"),
        *axes,
    )


def _append_rows(cache: str) -> list[str]:
    return _cross(
        ["-prec=fp16 -b=3 -h=3"],
        ("-s=63", "-s=64", "-s=65"),
        (f"-s_k={keys} -s_knew={new}" for keys in (65, 129) for new in (0, 64, keys)),
        (
            f"-d={d} -rotary_dim={dim} -rotary_interleaved={interleaved}"
            for d in _HEAD_SIZES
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
        _forward_rows([shape], _MODES, ("-p_drop=0", "-p_drop=0.2")) for shape in _FORWARD_SHAPES
    ],
    "fp8": [
        _cross(_FP8_TYPES, _LAYOUTS, [f"-b={batch} -h=1 -s=128 -init=3 -qscale=1"])
        for batch in (1, 2)
    ],
    "padding": [_cross(_HALVES, [shape]) for shape in _PADDING_SHAPES],
    "split": [
        _forward_rows(_CACHE_SHAPES, caches, ("-num_splits=2", "-num_splits=3"))
        for caches in ((*_MODES, _SLOTS), _cross(_MODES, [_PAGES]))
    ],
    "paging": [_forward_rows(_CACHE_SHAPES, (*_cross(_MODES, [_PAGES]), _SLOTS))],
    "append": [_append_rows("-mode=0") + _append_rows(_SLOTS), _append_rows(_PAGES)],
}


def choose_rows(suites: list[str], sample: int | None, seed: str) -> list[str]:
    generator = random.Random(seed)
    rows = []
    for part in (part for suite in dict.fromkeys(suites) for part in SUITES[suite]):
        rows += part if sample is None else generator.sample(part, min(sample, len(part)))
    return rows


def run_rows(command: list[str], rows: list[str]) -> list[str]:
    """Runs the rows in one process, and describes each that failed."""
    process = subprocess.run(
        command,
        input="".join(f"{row}\n" for row in rows),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    *finished, rest = re.split(r"exit:(\d+)\n", process.stdout)
    results = list(zip(finished[::2], finished[1::2], strict=True))
    failures = [
        f"{row}\n{output}"
        for row, (output, code) in zip(rows, results, strict=False)
        if code != "0" or not output.endswith(", valid:y\n")
    ]
    if unfinished := rows[len(results) :]:
        failures.insert(0, f"{unfinished[0]}\n{rest}\nThe process ended: {process.returncode}\n")
        failures += [f"{row}\nNot run, as its process had ended.\n" for row in unfinished[1:]]
    elif process.returncode != 0 and not failures:
        failures.append(f"{rows[-1]}\n{rest}\nThen the process ended: {process.returncode}\n")
    return failures


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("program", type=Path, nargs="?", help=f"{_EXAMPLE}, or the folder that holds it")
    add("--suite", action="append", choices=SUITES, help="may be repeated; default: all")
    add("--sample", type=_positive, metavar="N", help="only N random rows of each part")
    add("--seed", default="0", help="of the sample: any text")
    add("--jobs", type=_positive, default=min(os.cpu_count() or 1, _MOST_JOBS), help="processes")
    add("--flags", default="", help="added to every row, as in --flags='-v=2 -init=nf'")
    add("--list", action="store_true", help="print the rows, and run nothing")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    rows = choose_rows(options.suite or list(SUITES), options.sample, options.seed)
    rows = [" ".join((row, *options.flags.split())) for row in rows]
    if options.list:
        print(*rows, sep="\n")
        return 0
    if options.program is None:
        parser.error(f"program: name it, as in build/cuda/bin/{_EXAMPLE}")
    program = options.program / _EXAMPLE if options.program.is_dir() else options.program
    if not os.access(program, os.X_OK):
        parser.error(f"program: cannot run {program}; build the CMake target {_EXAMPLE}")

    start = time.monotonic()
    command = [str(program.absolute()), "--stdin", "-kname=1", "-warmup=0", "-repeat=1"]
    jobs = min(options.jobs, len(rows))
    with ThreadPoolExecutor(jobs) as pool:
        shares = pool.map(lambda job: run_rows(command, rows[job::jobs]), range(jobs))
        failures = [failure for share in shares for failure in share]
    for failure in failures[:_SHOWN_FAILURES]:
        print(f"FAILED: {failure}")
    seconds = time.monotonic() - start
    print(f"{len(rows) - len(failures)} of {len(rows)} rows gave valid:y, in {seconds:.1f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
