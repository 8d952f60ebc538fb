"""Seeded damage to traces, filters and flags. Each is read rightly, or refused by name."""

import json
import random
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from codegen.diagnostics import GeneratorError
from codegen.trace import read_trace

STORED = (Path(__file__).parent / "data/trace_v1.jsonl").read_bytes().splitlines()
ODD_VALUES = (None, True, 0, -1, 64.5, 10**30, float("nan"), "", "fp16", "\ud800", [], [[]], {})


def damaged(rng, text, alphabet):
    """With one to three runs of it replaced, dropped or added."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(alphabet) + text[start + rng.choice((0, 1, 1, 9)) :]
    return text


def test_a_damaged_line_is_a_call_or_is_refused_by_its_number(tmp_path):
    rng = random.Random(0)
    alphabet = [b"", b"9" * 5000, b"\xff", b"\x00", b"\r", *(bytes([c]) for c in b'{}[]",:\\-0e ')]
    path, accepted, refusals = tmp_path / "trace", 0, []
    for _ in range(1500):
        line = rng.choice(STORED)
        if rng.randrange(2):
            line = damaged(rng, line, alphabet)
        else:
            record = json.loads(line)
            line = json.dumps(record | {rng.choice([*record]): rng.choice(ODD_VALUES)}).encode()
        path.write_bytes(b'{"version": 1, "call": "sort"}\n' + line)
        try:
            calls = read_trace(path)
        except GeneratorError as error:
            refusals.append(str(error))
            continue
        accepted += 1
        record = json.loads(line)
        for key in record.keys() - {"version", "call", "note", "features"}:
            assert getattr(calls[-1], key) == record[key]
        assert calls[-1].features == set(record.get("features", ()))
    assert accepted > 30
    assert len(refusals) > 1000
    for message in refusals:
        assert message.startswith(f"--trace: {path}, line 2: ")
        assert len(message) < len(str(path)) + 250


@pytest.mark.parametrize("api", ["fwd", "bwd", "flatmm"])
def test_a_damaged_filter_keeps_its_matches_or_is_refused(generate, listed, tmp_path, capsys, api):
    rng = random.Random(api)
    flags = ("--targets", "sm_80", "-a", api, *(() if api == "flatmm" else ("--optdim", "64")))
    every = [name.removesuffix("_sm80") for name in listed(*flags)]
    kernels = [name for name in every if re.match(r"fmha_.wd_d\d|flatmm_\w+_b\d", name)]
    alphabet = [*"******??[]!-@,/ \\é\n", "", "[z-a]", "[!]", "[]]", "[a-z]", "*_" * 30]
    outcomes = set()
    for _ in range(25):
        pattern = damaged(rng, rng.choice(kernels), alphabet)
        status = generate(*flags, "-l", tmp_path / "list", f"--filter={pattern}")
        outcomes.add(status)
        matched = {f"{name}_sm80" for name in kernels if fnmatchcase(name, pattern)}
        if status:
            assert re.match(r"generate.py: error: --filter", capsys.readouterr().err), pattern
            assert not matched or re.search(r"[^\w*?\[\]!-]", pattern), pattern
        else:
            assert matched <= set(listed(*flags, f"--filter={pattern}")), pattern
    assert outcomes == {0, 1}


def test_a_damaged_flag_is_taken_or_refused_by_name(generate, tmp_path, capsys):
    rng = random.Random(0)
    valid = {"targets": "sm_80", "api": "fwd_appendkv,fwd", "receipt": "2", "optdim": "32,64"}
    alphabet = [*",,-0 _.:x²\n\0", "", "9" * 5000]
    for _ in range(150):
        name = rng.choice([*valid])
        flags = valid | {name: damaged(rng, valid[name], alphabet)}
        status = generate("-l", tmp_path / "list", *(f"--{k}={v}" for k, v in flags.items()))
        remarks = capsys.readouterr().err
        assert status == 0 or f"generate.py: error: --{name}" in remarks, flags
