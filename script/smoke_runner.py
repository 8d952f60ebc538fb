"""What the smoke scripts share: they run rows of flags through an example, in a few processes."""

import argparse
import itertools
import os
import random
import re
import subprocess
import time
from collections.abc import Iterable, Mapping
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


def run_rows(command: list[str], rows: list[str], verdict: str) -> list[str]:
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
        if code != "0" or not output.endswith(f"{verdict}\n")
    ]
    if unfinished := rows[len(results) :]:
        failures.insert(0, f"{unfinished[0]}\n{rest}\nThe process ended: {process.returncode}\n")
        failures += [f"{row}\nNot run, as its process had ended.\n" for row in unfinished[1:]]
    elif process.returncode != 0 and not failures:
        failures.append(f"{rows[-1]}\n{rest}\nThen the process ended: {process.returncode}\n")
    return failures


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _parser(examples: str, suites: list[str], description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("program", type=Path, nargs="?", help=f"{examples}, or its folder")
    add("--suite", action="append", choices=suites, help="may be repeated; default: all")
    add("--sample", type=positive, metavar="N", help="only N random rows of each part")
    add("--seed", default="0", help="of the sample: any text")
    add("--jobs", type=positive, default=min(os.cpu_count() or 1, _MOST_JOBS), help="processes")
    add("--flags", default="", help="added to every row, as in --flags='-v=2 -init=nf'")
    add("--list", action="store_true", help="print the rows, and run nothing")
    return parser


def _find_programs(
    parser: argparse.ArgumentParser, given: Path | None, examples: list[str]
) -> list[Path]:
    if given is None:
        parser.error(f"program: name it, as in build/cuda/bin/{examples[0]}")
    if len(examples) > 1 and not given.is_dir():
        parser.error("program: these suites need several, so name their folder")
    programs = [given / example if given.is_dir() else given for example in examples]
    for example, program in zip(examples, programs, strict=True):
        if not os.access(program, os.X_OK):
            parser.error(f"program: cannot run {program}; build the CMake target {example}")
    return programs


def _run_program(program: Path, rows: list[str], jobs: int, verdict: str) -> list[str]:
    command = [str(program.absolute()), "--stdin", "-kname=1", "-warmup=0", "-repeat=1"]
    jobs = min(jobs, len(rows))
    with ThreadPoolExecutor(jobs) as pool:
        shares = pool.map(lambda job: run_rows(command, rows[job::jobs], verdict), range(jobs))
        return [failure for share in shares for failure in share]


def main(examples: Mapping[str, Suites], description: str | None, verdict: str = "valid:y") -> int:
    """`examples` has each program's suites. A row passes if its output ends in `verdict`."""
    names = [name for suites in examples.values() for name in suites]
    parser = _parser(" or ".join(examples), names, description)
    options = parser.parse_args()
    rows = {}
    for example, suites in examples.items():
        wanted = [name for name in dict.fromkeys(options.suite or names) if name in suites]
        parts = (part for name in wanted for part in suites[name])
        if chosen := choose_rows(parts, options.sample, options.seed):
            rows[example] = [" ".join((row, *options.flags.split())) for row in chosen]
    if options.list:
        print(*itertools.chain(*rows.values()), sep="\n")
        return 0
    programs = _find_programs(parser, options.program, list(rows))

    start = time.monotonic()
    failures = [
        failure
        for program, its_rows in zip(programs, rows.values(), strict=True)
        for failure in _run_program(program, its_rows, options.jobs, verdict)
    ]
    for failure in failures[:_SHOWN_FAILURES]:
        print(f"FAILED: {failure}")
    seconds = time.monotonic() - start
    count = sum(map(len, rows.values()))
    print(f"{count - len(failures)} of {count} rows gave {verdict}, in {seconds:.1f} s")
    return 1 if failures else 0
