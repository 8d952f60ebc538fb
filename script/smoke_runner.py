"""What the smoke scripts share: they run rows of flags through an example, in a few processes."""

import argparse
import itertools
import os
import random
import re
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_MOST_JOBS = 8  # More processes than this mostly wait for each other's turns on one GPU.
_SHOWN_FAILURES = 20

HALVES = ("-prec=fp16", "-prec=bf16")
LAYOUTS = ("-iperm=0 -operm=0", "-iperm=1 -operm=1")
HEAD_SIZES = (32, 64, 128, 256)
MODES = ("-mode=0", "-mode=1")

Suites = dict[str, list[list[str]]]  # For each suite, the rows of each of its parts.


def cross(*axes: Iterable[str]) -> list[str]:
    return [" ".join(flags) for flags in itertools.product(*axes)]


def choose_rows(parts: Iterable[list[str]], sample: int | None, seed: str) -> list[str]:
    generator = random.Random(seed)
    rows = []
    for part in parts:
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


def _parser(example: str, suites: Suites, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("program", type=Path, nargs="?", help=f"{example}, or the folder that holds it")
    add("--suite", action="append", choices=suites, help="may be repeated; default: all")
    add("--sample", type=_positive, metavar="N", help="only N random rows of each part")
    add("--seed", default="0", help="of the sample: any text")
    add("--jobs", type=_positive, default=min(os.cpu_count() or 1, _MOST_JOBS), help="processes")
    add("--flags", default="", help="added to every row, as in --flags='-v=2 -init=nf'")
    add("--list", action="store_true", help="print the rows, and run nothing")
    return parser


def main(example: str, suites: Suites, description: str | None) -> int:
    parser = _parser(example, suites, description)
    options = parser.parse_args()
    parts = (part for suite in dict.fromkeys(options.suite or suites) for part in suites[suite])
    rows = choose_rows(parts, options.sample, options.seed)
    rows = [" ".join((row, *options.flags.split())) for row in rows]
    if options.list:
        print(*rows, sep="\n")
        return 0
    if options.program is None:
        parser.error(f"program: name it, as in build/cuda/bin/{example}")
    program = options.program / example if options.program.is_dir() else options.program
    if not os.access(program, os.X_OK):
        parser.error(f"program: cannot run {program}; build the CMake target {example}")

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
