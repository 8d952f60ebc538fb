"""script/sweep.py and script/sanitize_cuda.py, on stand-ins for the programs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "script"
SWEEP = """for flag; do case $flag in --count=*) count=${flag#*=};; esac; done
echo 'kiln: first_sm90' >&2
echo "$count calls, 0 failed, in 0.00 s"
"""
PROGRAMS = {
    "kiln": "[ $1 = list ] && echo first_sm90 second_sm90 other_sm80; echo 'kiln: second_sm90' >&2",
    "kiln_sweep": SWEEP,
    "kiln_gemm_sweep": SWEEP,
    "compute-sanitizer": 'while [ "${1#--}" != "$1" ]; do shift; done; "$@"',
}


@pytest.fixture
def run_script(tmp_path):
    def run(script, *flags, **changes):
        for name, text in (PROGRAMS | changes).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        process = subprocess.run(
            [sys.executable, SCRIPTS / script, tmp_path, *flags],
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            check=False,
        )
        return process.returncode, process.stdout + process.stderr

    return run


def test_a_sweep_counts_its_calls_and_the_instances_of_its_family(run_script):
    code, report = run_script("sweep.py", "--calls=1800", "--every-instance", "--seconds=60")
    assert code == 0
    assert " of 1800 calls, on 2 of 2 instances" in report


def test_the_target_reaches_every_program(run_script):
    needs_flag = f"case $* in *--target=gfx950*) ;; *) exit 1;; esac\n{SWEEP}"
    needs_variable = f'{PROGRAMS["kiln"]}; [ "$KILN_TARGET" = gfx950 ]'
    programs = {"kiln": needs_variable, "kiln_sweep": needs_flag, "kiln_gemm_sweep": needs_flag}
    assert run_script("sweep.py", "--target=gfx950", **programs)[0] == 0
    assert run_script("sweep.py", "--target=gfx942", **programs)[0] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kiln": "echo first_sm90 second_sm90"}, "never ran: second_sm90"),
        ({"kiln_sweep": "echo '1 calls, 0 failed'"}, "0 processes failed"),
        ({"kiln_gemm_sweep": SWEEP + "echo 'SHRUNK: planted'; exit 1"}, "SHRUNK: planted"),
    ],
)
def test_a_sweep_fails_if_a_call_is_wrong_or_anything_is_left_out(run_script, changes, message):
    code, report = run_script("sweep.py", "--every-instance", **changes)
    assert code == 1
    assert message in report


def test_a_report_of_any_one_tool_fails_the_sanitizers(run_script):
    code, report = run_script("sanitize_cuda.py")
    assert code == 0
    assert "synccheck: 2 of 2 instances, and 400 random calls; 0 processes failed" in report

    finds_race = "case $* in *racecheck*--error-exitcode=9*) echo Race; exit 9;; esac"
    code, report = run_script("sanitize_cuda.py", **{"compute-sanitizer": finds_race})
    assert code == 1
    assert "ended with 9:\nRace" in report
    assert "12 of 18 processes were clean" in report


@pytest.mark.parametrize("script", ["sweep.py", "sanitize_cuda.py"])
def test_a_missing_program_is_named_with_its_target(tmp_path, script):
    command = [sys.executable, SCRIPTS / script, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "build the CMake target kiln_program" in process.stderr
