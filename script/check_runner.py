"""What sweep.py and sanitize_cuda.py share: a build's programs, run on many cores to a deadline."""

import argparse
import math
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from smoke_runner import positive

_TARGETS = {
    "kiln": "kiln_program",
    "kiln_sweep": "kiln_sweep",
    "kiln_gemm_sweep": "kiln_gemm_sweep",
}
_GRACE_SECONDS = 8  # For the call that is running at the deadline.
_TIMED_OUT = 124
_LAUNCH = re.compile(r"^kiln: (\w+)\n", re.MULTILINE)


@dataclass(frozen=True)
class Job:
    part: str  # Its line of the summary.
    command: tuple[str, ...]
    is_sweep: bool = False  # It can be told when to stop.


@dataclass(frozen=True)
class Outcome:
    job: Job
    code: int
    output: str
    launched: frozenset[str]
    seconds: float

    @property
    def calls(self) -> int:
        return sum(map(int, re.findall(r"^(\d+) calls, ", self.output, re.MULTILINE)))

    def describe(self) -> str:
        """Without a sweep's table, or a self-test's progress."""
        ending = "ran out of time" if self.code == _TIMED_OUT else f"ended with {self.code}"
        lines = [line for line in self.output.splitlines() if not re.match(r" +\d+ +\d|\[", line)]
        return "\n".join([f"{' '.join(self.job.command)[:300]} {ending}:", *lines[:60]])


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("folder", type=Path, help="with kiln, kiln_sweep and kiln_gemm_sweep: build/cuda/bin")
    add("--jobs", type=positive, default=len(os.sched_getaffinity(0)), help="processes at once")
    add("--seconds", type=positive, help="start nothing after this long")
    add("--seed", type=positive, default=1)
    return parser


def check_folder(parser: argparse.ArgumentParser, folder: Path) -> Path:
    for program, target in _TARGETS.items():
        if not os.access(folder / program, os.X_OK):
            parser.error(f"folder: cannot run {folder / program}; build the CMake target {target}")
    return folder.absolute()


def listed_instances(folder: Path) -> list[str]:
    return subprocess.check_output([folder / "kiln", "list"], text=True).split()


def _run(job: Job, deadline: float) -> Outcome | None:
    start = time.monotonic()
    left = deadline - start
    if left < 1:
        return None
    command = list(job.command)
    if math.isfinite(left):
        command = ["timeout", "--kill-after=3", f"{left + _GRACE_SECONDS:.1f}", *command]
        command += [f"--seconds={left:.1f}"] if job.is_sweep else []
    process = subprocess.run(
        command,
        env=os.environ | {"KILN_LOG": "1"},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    output = process.stdout + _LAUNCH.sub("", process.stderr)
    launched = frozenset(_LAUNCH.findall(process.stderr))
    return Outcome(job, process.returncode, output, launched, time.monotonic() - start)


def run_jobs(jobs: Sequence[Job], processes: int, seconds: int | None) -> Iterator[Outcome]:
    """In order, as far as they are started in time. Each failure is printed."""
    deadline = time.monotonic() + (seconds or math.inf)
    with ThreadPoolExecutor(processes) as pool:
        for outcome in filter(None, pool.map(lambda job: _run(job, deadline), jobs)):
            if outcome.code != 0:
                print(f"FAILED: {outcome.describe()}\n", flush=True)
            yield outcome


def coverage(listed: Iterable[str], outcomes: Iterable[Outcome]) -> tuple[list[str], list[str]]:
    """The instances that ran, and the others of their families. A build may have more families."""
    ran = {name for outcome in outcomes for name in outcome.launched}
    families = {name.rpartition("_")[2] for name in ran}
    own = [name for name in listed if name.rpartition("_")[2] in families]
    return [name for name in own if name in ran], [name for name in own if name not in ran]
