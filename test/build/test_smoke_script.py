"""The smoke scripts, on a stand-in for the example."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "script" / "smoke_test_fwd.py"


def smoke(*arguments, script=SCRIPT):
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_grids_and_samples():
    rows = smoke("--list").stdout.splitlines()
    assert len(set(rows)) == len(rows) == 9 * (384 + 10 * 96 + 3 * 96) + 16 + 4 + 3 * 18 * 26
    samples = [smoke("--list", "--sample=1", f"--seed={seed}").stdout for seed in "aab"]
    assert samples[0] == samples[1] != samples[2]
    assert len(set(samples[0].splitlines()) & set(rows)) == 9 + 2 + 2 + 2 + 1 + 2


def test_backward_grids():
    script = SCRIPT.with_name("smoke_test_bwd.py")
    rows = smoke("--list", script=script).stdout.splitlines()
    upstream = smoke("--list", "--suite=bwd", script=script).stdout.splitlines()
    assert len(set(rows)) == len(rows) == 2 * len(upstream) == 2 * 6 * 128


@pytest.mark.parametrize(
    ("on_a_bf16_batch", "passed"),
    [
        ("printf ', valid:y\\nexit:0\\n'", 4),
        ("printf ', valid:n\\nexit:254\\n'", 3),
        ("printf ', 1.00 GB/s\\nexit:0\\n'", 3),
        ("exit 0", 3),
    ],
)
def test_every_row_must_be_valid(tmp_path, on_a_bf16_batch, passed):
    program = tmp_path / "tile_example_fmha_fwd"
    program.write_text(
        "#!/bin/sh\nwhile read -r row; do case $row in\n"
        f"  *bf16*mode=0*) {on_a_bf16_batch};;\n"
        "  *) printf ', valid:y\\nexit:0\\n';;\n"
        "esac; done\n"
    )
    program.chmod(0o755)
    result = smoke(tmp_path, "--suite=padding", "--jobs=2")
    assert f"{passed} of 4 rows gave valid:y" in result.stdout
    assert result.returncode == (passed != 4)
    assert ("FAILED: -prec=bf16 -mode=0" in result.stdout) == (passed != 4)


def test_each_suite_goes_to_its_own_program(tmp_path):
    script = SCRIPT.with_name("smoke_test_flatmm.py")
    passing = ("flatmm_basic", "mx_flatmm", "mixed_prec_flatmm", "a16w4_moe_flatmm", "moe_flatmm")
    verdicts = {"grouped_flatmm": "fail"} | dict.fromkeys(passing, "correct")
    for name, verdict in verdicts.items():
        program = tmp_path / f"tile_example_{name}"
        program.write_text(
            f"#!/bin/sh\nwhile read -r row; do printf 'is:{verdict}\\nexit:0\\n'; done\n"
        )
        program.chmod(0o755)
    result = smoke(tmp_path, "--sample=1", script=script)
    assert "11 of 14 rows gave correct" in result.stdout
    assert result.stdout.count("FAILED: -mode=") == 3
    assert result.returncode == 1
    assert smoke(program, "--suite=moe", "--sample=1", script=script).returncode == 0
    assert "name their folder" in smoke(program, script=script).stderr
