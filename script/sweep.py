#!/usr/bin/env python3
"""Runs both differential sweeps and the self-test on many cores, and says which instances ran.

It exits with 0 if every call was made and was right. docs/testing.md has the details.
"""

import math
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import check_runner
from check_runner import Job, Outcome
from smoke_runner import positive


@dataclass(frozen=True)
class Part:
    program: str
    operation: str
    max_length: int
    share: int  # Of the calls.
    processes: int = 1  # Few, as each takes a third of a second to get a GPU.

    @property
    def name(self) -> str:
        return f"{self.operation} to {self.max_length}"


# The quick ones come first, to free their cores.
# Short calls cross the most options in a second. Only long ones give a block several tiles.
PARTS = (
    Part("kiln_sweep", "append", 300, 15),
    Part("kiln_sweep", "merge", 300, 10),
    Part("kiln_gemm_sweep", "pack", 300, 10),
    Part("kiln_gemm_sweep", "mx_pack", 300, 10),
    Part("kiln_gemm_sweep", "quantize", 300, 10),
    Part("kiln_gemm_sweep", "mx_quantize", 300, 10),
    Part("kiln_gemm_sweep", "sort", 300, 10),
    Part("kiln_sweep", "attention", 2500, 2),
    Part("kiln_sweep", "attention", 600, 12),
    Part("kiln_sweep", "attention", 200, 76, processes=3),
    Part("kiln_sweep", "backward", 1500, 1),
    Part("kiln_sweep", "backward", 200, 29, processes=2),
    Part("kiln_gemm_sweep", "gemm", 2000, 1),
    Part("kiln_gemm_sweep", "gemm", 300, 54, processes=2),
    Part("kiln_gemm_sweep", "moe", 300, 30),
    Part("kiln_gemm_sweep", "layer", 1000, 1),
    Part("kiln_gemm_sweep", "layer", 300, 19),
)


def sweep_jobs(folder: Path, calls: int, longest: int, seed: int, target: str) -> list[Job]:
    jobs: list[Job] = []
    for part in PARTS:
        count = math.ceil(calls * part.share / sum(each.share for each in PARTS) / part.processes)
        for _ in range(part.processes):
            command = (
                str(folder / part.program),
                f"--operation={part.operation}",
                f"--max-length={min(part.max_length, longest)}",
                f"--count={count}",
                f"--seed={100 * seed + len(jobs)}",
                *([f"--target={target}"] if target else []),
            )
            jobs.append(Job(part.name, command, is_sweep=True))
    return jobs


def print_parts(outcomes: Sequence[Outcome]) -> None:
    for part in PARTS:
        own = [outcome for outcome in outcomes if outcome.job.part == part.name]
        seconds = max((outcome.seconds for outcome in own), default=0)
        print(f"{sum(outcome.calls for outcome in own):7} calls in {seconds:5.1f} s: {part.name}")


def main() -> int:
    parser = check_runner.make_parser(__doc__)
    add = parser.add_argument
    add("--calls", type=positive, default=30000, help="default: %(default)s")
    add("--max-length", type=positive, default=2500, help="of a sequence or a side")
    add("--target", default="", help="of an emulator build; default: each, with so many calls")
    add("--every-instance", action="store_true", help="fail if one of the device's did not run")
    options = parser.parse_args()
    folder = check_runner.check_folder(parser, options.folder)
    if options.target:
        os.environ["KILN_TARGET"] = options.target  # For the self-test.

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        selftest = Job("selftest", (str(folder / "kiln"), "selftest", f"--report={scratch}/report"))
        sweeps = sweep_jobs(folder, options.calls, options.max_length, options.seed, options.target)
        jobs = [selftest, *sweeps]
        outcomes = list(check_runner.run_jobs(jobs, options.jobs, options.seconds))

    print_parts(outcomes)
    ran, idle = check_runner.coverage(check_runner.listed_instances(folder), outcomes)
    for name in idle:
        print(f"never ran: {name}")
    calls = sum(outcome.calls for outcome in outcomes)
    failures = sum(outcome.code != 0 for outcome in outcomes)
    print(
        f"{calls} of {options.calls} calls, on {len(ran)} of {len(ran) + len(idle)} instances, in "
        f"{time.monotonic() - start:.0f} s; {failures} processes failed"
    )
    return 1 if failures or calls < options.calls or (idle and options.every_instance) else 0


if __name__ == "__main__":
    sys.exit(main())
