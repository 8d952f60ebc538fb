#!/usr/bin/env python3
"""Runs every instance of a CUDA build, and short sweeps, under compute-sanitizer's tools.

It exits with 0 if all of it ran, and no tool had a report. docs/testing.md has the details.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import check_runner
from check_runner import Job
from smoke_runner import positive

TOOLS = ("racecheck", "memcheck", "synccheck")  # The slowest first.
_SELFTESTS = 12  # Processes, for all of the tools together.
_FLAGS = (
    "--error-exitcode=9",
    "--print-limit=10",
    "--show-backtrace=no",
    "--kernel-name-exclude=kns=run_stage",  # The float64 reference.
)


def jobs_of(
    tool: str, folder: Path, shards: Sequence[list[str]], reports: str, sweep_flags: Sequence[str]
) -> list[Job]:
    """Only the sweeps divide calls among kernels, split sums, and run whole layers."""
    checked = ("compute-sanitizer", f"--tool={tool}", *_FLAGS)
    selftest = (*checked, str(folder / "kiln"), "selftest")
    return [
        *(
            Job(tool, (*checked, str(folder / program), *sweep_flags), is_sweep=True)
            for program in ("kiln_sweep", "kiln_gemm_sweep")
        ),
        *(
            Job(tool, (*selftest, f"--report={reports}/{tool}{number}", *names))
            for number, names in enumerate(shards)
        ),
    ]


def main() -> int:
    parser = check_runner.make_parser(__doc__)
    add = parser.add_argument
    add("--tool", action="append", choices=TOOLS, help="may be repeated; default: all")
    add("--calls", type=positive, default=200, help="of each sweep (default: %(default)s)")
    options = parser.parse_args()
    folder = check_runner.check_folder(parser, options.folder)
    if shutil.which("compute-sanitizer") is None:
        parser.error("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")

    start = time.monotonic()
    tools = list(dict.fromkeys(options.tool or TOOLS))
    names = check_runner.listed_instances(folder)
    count = _SELFTESTS // len(tools)
    shards = [names[first::count] for first in range(count)]
    flags = (f"--count={options.calls}", "--max-length=300", f"--seed={options.seed}")
    with tempfile.TemporaryDirectory() as reports:
        jobs = [job for tool in tools for job in jobs_of(tool, folder, shards, reports, flags)]
        outcomes = list(check_runner.run_jobs(jobs, options.jobs, options.seconds))

    for tool in tools:
        own = [outcome for outcome in outcomes if outcome.job.part == tool]
        ran, idle = check_runner.coverage(names, own)
        print(
            f"{tool}: {len(ran)} of {len(ran) + len(idle)} instances, and "
            f"{sum(outcome.calls for outcome in own)} random calls; "
            f"{sum(outcome.code != 0 for outcome in own)} processes failed"
        )
    clean = sum(outcome.code == 0 for outcome in outcomes)
    print(f"{clean} of {len(jobs)} processes were clean, in {time.monotonic() - start:.0f} s")
    return 0 if clean == len(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
