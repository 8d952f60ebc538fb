"""KILN_TRACE, from the library that writes it to the generator that reads it."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from codegen.cli import main
from codegen.trace import read_trace
from kiln_kernels import current_target

WORKLOAD = Path(__file__).with_name("traced_workload.py")


def start(root, trace):
    variables = {"KILN_TRACE": str(trace), "KILN_LOG": "1", "PYTHONPATH": str(root / "python")}
    command = [sys.executable, WORKLOAD]
    return subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def test_two_processes_record_what_the_generator_then_builds(root, tmp_path, capsys, hopper):
    trace = tmp_path / "trace.jsonl"
    launched = set()
    for process in [start(root, trace), start(root, trace)]:
        log = process.communicate()[1]
        assert process.returncode == 0, log
        launched |= set(re.findall(r"^kiln: (\w+)$", log, re.MULTILINE))
    traced = set(read_trace(trace))
    assert launched <= traced
    for kind in ("fmha_fwd_d", "fmha_bwd_d128", "flatmm_bf16", "flatmm_helper_sort"):
        assert any(name.startswith(kind) for name in traced), kind

    # Version 1, to the byte. Only one thread launches backward's kernels, so each process has
    # one line for them.
    lines = Counter(trace.read_text().splitlines(keepends=True))
    records = {name: f'{{"version": 1, "instance": "{name}"}}\n' for name in traced}
    assert lines.keys() == set(records.values())
    assert {lines[records[name]] for name in traced if name.startswith("fmha_bwd")} == {2}

    flags = ["--targets", current_target(), "--general_instances", "off", "--trace", str(trace)]
    apis = "fwd,fwd_splitkv,pagedkv_prefill,bwd,flatmm"
    assert main(tmp_path / "blobs", [*flags, "--api", apis]) == 0
    assert capsys.readouterr().err == ""
    built = {path.stem for path in (tmp_path / "blobs").iterdir()}
    assert {name for name in traced if not name.startswith("flatmm_helper_")} <= built


@pytest.mark.parametrize(
    ("path", "reason"),
    [("missing/trace.jsonl", "cannot append to .*missing"), ("/dev/full", "cannot write: No sp")],
)
def test_a_trace_that_cannot_be_written_fails_the_call(root, tmp_path, path, reason):
    process = start(root, tmp_path / path)
    assert re.search(f"KILN_TRACE: {reason}", process.communicate()[1])
    assert process.returncode == 1
