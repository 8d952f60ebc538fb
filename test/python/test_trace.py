"""KILN_TRACE, as the library writes it."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

WORKLOAD = Path(__file__).with_name("traced_workload.py")
WORKLOAD_LINES = 13  # The stored trace starts with them.


def start(root, trace):
    variables = {"KILN_TRACE": str(trace), "PYTHONPATH": str(root / "python")}
    command = [sys.executable, WORKLOAD]
    return subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def test_two_processes_write_version_1_to_the_byte(root, tmp_path, hopper):
    trace = tmp_path / "trace.jsonl"
    for process in [start(root, trace), start(root, trace)]:
        log = process.communicate()[1]
        assert process.returncode == 0, log
    lines = Counter(trace.read_text().splitlines(keepends=True))
    stored = (root / "test/codegen/data/trace_v1.jsonl").read_text().splitlines(keepends=True)
    # The host packs CPU tensors itself, and several threads may race to record that on a GPU.
    counts = {line: count for line, count in lines.items() if 'pack"' not in line}
    assert counts == {line: 2 for line in stored[:WORKLOAD_LINES] if 'pack"' not in line}


@pytest.mark.parametrize(
    ("path", "reason"),
    [("missing/trace.jsonl", "cannot append to .*missing"), ("/dev/full", "cannot write: No sp")],
)
def test_a_trace_that_cannot_be_written_fails_the_call(root, tmp_path, path, reason):
    process = start(root, tmp_path / path)
    assert re.search(f"KILN_TRACE: {reason}", process.communicate()[1])
    assert process.returncode == 1
