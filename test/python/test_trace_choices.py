"""A traced build picks the kernels that a build of every instance does, by the real selectors."""

import os
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from selection_probe import Probe

from codegen.candidates import AttentionIndex
from codegen.cli import main
from codegen.gemm.operands import ALL_CALLS, MX_CALLS
from codegen.gemm.selection import serves
from codegen.trace import FEATURES, read_trace

pytestmark = pytest.mark.emulator

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250", "sm_80", "sm_90a")
APIS = "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill,bwd,flatmm"
BYTES = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
MX_TYPES = {"mxfp8": "e4m3", "mxfp6": "e2m3", "mxfp4": "e2m1"}


@pytest.fixture(scope="module")
def probe(root, tmp_path_factory):
    return Probe(root, tmp_path_factory.mktemp("probe"))


def sometimes(rng, *values):
    return rng.choice(values) if rng.random() < 0.2 else 0


def draw_scores(rng):
    qk = rng.choice((8, 32, 40, 64, 64, 80, 96, 128, 128, 160, 192, 256, 320, 512, 61))
    dtype = rng.choice(("fp16", "bf16") * 6 + ("fp32",))
    return {
        "dtype": dtype,
        "kv_dtype": dtype,
        "batch": rng.choice((1, 3, 64)),
        "heads_q": 16,
        "heads_kv": rng.choice((1, 4, 16)),
        "qk": qk,
        "v": sometimes(rng, 32, 64, 128, 192) or qk,
        "seqlen_q": rng.choice((1, 4, 20, 100, 192, 1000, 8192)),
        "seqlen_k": rng.choice((1, 64, 300, 8192)),
        **{name: rng.randrange(2) for name in ("group_mode", "mask", "lse")},
        **{name: sometimes(rng, 1) for name in ("soft_cap", "bias", "alibi", "dropout")},
        **{name: sometimes(rng, 1) for name in ("ragged", "invariant")},
    }


def draw_attention(rng):
    call = draw_scores(rng)
    call |= {
        "page_size": rng.choice((0, 0, 1, 16, 256)),
        "splits": sometimes(rng, 1, 4),
        "skip": sometimes(rng, 1, 50),
        "latent": sometimes(rng, 1),
    }
    if call["latent"]:
        call["qk"], call["v"] = rng.choice(((576, 512), (320, 256), (128, 128)))
    if narrow := sometimes(rng, *BYTES, "e4m3", "e4m3"):
        call |= dict.fromkeys(rng.choice((("kv_dtype",), ("dtype", "kv_dtype"))), narrow)
    return call


def draw_backward(rng):
    call = draw_scores(rng)
    return call | {
        "lse": 1,
        "dbias": call["bias"] * rng.randrange(2),
        "deterministic": rng.randrange(2),
        "accumulator": sometimes(rng, 1, 2),  # 2 has room for splits.
    }


def draw_gemm(rng):
    pair = rng.choice(ALL_CALLS + MX_CALLS)
    call = {
        "m": rng.choice((1, 16, 50, 200, 4096)),
        "n": rng.choice((64, 1024, 14336)),
        "k": rng.choice((128, 4096)),
        "stage": rng.choice((0, 0, 1, 2, 3)),
    }
    scaling = rng.randrange(3)
    for side, dtype in pair._asdict().items():
        call[side] = MX_TYPES.get(dtype, dtype)
        call[f"{side}_scaling"] = 3 if dtype in MX_TYPES else scaling * (dtype in BYTES)
    return call


def read_lines(folder, lines):
    """Each line's call."""
    distinct = list(dict.fromkeys(lines))
    (folder / "trace").write_text("\n".join(distinct))
    return dict(zip(distinct, read_trace(folder / "trace"), strict=True))


@pytest.mark.parametrize(
    ("name", "draw"),
    [("attention", draw_attention), ("backward", draw_backward), ("gemm", draw_gemm)],
)
def test_a_calls_own_candidates_give_it_the_same_kernels(probe, tmp_path, name, draw):
    rng = random.Random(name)
    drawn = [
        draw(rng)
        | {"call": name, "target": rng.choice(TARGETS), "units": rng.choice((4, 132))}
        | {"pipeline": sometimes(rng, 2, 3), "offset": sometimes(rng, 4)}
        for _ in range(int(os.environ.get("KILN_PROBE_CALLS", "700")))
    ]
    valid = [each for each in zip(drawn, probe.ask(drawn), strict=True) if each[1].line]
    questions, full = zip(*valid, strict=True)
    calls = read_lines(tmp_path, (answer.line for answer in full))
    assert len(valid) > len(drawn) / 2
    assert set().union(*(call.features for call in calls.values())) == set(FEATURES[name])

    lists = probe.instances[name]
    if name == "gemm":
        kept = {
            line: [each.symbol for each in lists[0] if serves(each, call)]
            for line, call in calls.items()
        }
    else:
        indices = [AttentionIndex(instances) for instances in lists]
        kept = {
            line: [each.symbol for index in indices for each in index.candidates(call)]
            for line, call in calls.items()
        }
    assert all(kept.values())
    traced = probe.ask(questions, [kept[answer.line] for answer in full])
    for question, own, expected in zip(questions, traced, full, strict=True):
        assert own == expected, question


def generated(tmp_path, trace, *flags):
    listing = tmp_path / "list.txt"
    assert main(tmp_path, ["-a", APIS, "--trace", str(trace), "-l", str(listing), *flags]) == 0
    return [Path(line).stem for line in listing.read_text().splitlines()]


def test_a_traced_build_leaves_no_other_call_without_a_kernel(probe, tmp_path):
    (tmp_path / "trace").write_text('{"version": 1, "call": "pack"}')
    names = generated(tmp_path, tmp_path / "trace", "--targets=gfx942,sm_90a", "--receipt=lean")
    rng = random.Random(0)
    questions = [
        draw(rng) | {"call": name, "target": target, "units": 132}
        for name, draw in (("attention", draw_attention), ("backward", draw_backward))
        for target in ("gfx942", "sm_90a") * 100
    ]
    answers = probe.ask(questions, [names] * 400)
    assert sum(bool(answer.chosen) for answer in answers) > 300
    for question, answer in zip(questions, answers, strict=True):
        assert "refused:" not in answer.chosen, question


def test_a_table_that_a_trace_left_empty_does_not_blame_the_target(probe):
    questions = [each | {"target": "sm_90a", "units": 132} for each in smollm_calls()][:3]
    questions[1] = questions[0] | {"call": "backward", "lse": 1}
    for answer in probe.ask(questions, [["none"]] * 3):
        assert " instance in this build " in " ".join(answer.chosen)


def smollm_calls():
    """The example's, at lengths and batch sizes that its trace has never seen."""
    heads = {"dtype": "bf16", "kv_dtype": "bf16", "heads_q": 9, "heads_kv": 3, "qk": 64, "v": 64}
    for batch, tokens in product((1, 32), (1, 7, 40, 256, 2048, 8192)):
        attention = {"call": "attention", **heads, "mask": 1, "batch": batch, "seqlen_q": tokens}
        yield attention | {"seqlen_k": tokens}
        yield attention | {"seqlen_k": 8192, "page_size": 16}
        for n, k in ((576, 576), (192, 576), (1536, 576), (576, 1536), (49152, 576)):
            yield {"call": "gemm", "a": "bf16", "w": "bf16", "m": batch * tokens, "n": n, "k": k}


def test_the_model_examples_trace_gives_it_a_full_builds_kernels(probe, root, tmp_path, capsys):
    trace = tmp_path / "trace.jsonl"
    paths = f"{root}/python:{root}/example/smollm"
    subprocess.run(
        [sys.executable, Path(__file__).with_name("traced_model.py"), tmp_path / "model"],
        env=os.environ | {"KILN_TRACE": str(trace), "KILN_TARGET": "gfx950", "PYTHONPATH": paths},
        check=True,
    )
    assert set(read_trace(trace)) == set(read_trace(root / "example/smollm/calls.jsonl"))

    for target in ("gfx950", "sm_90a"):
        names = generated(tmp_path, trace, f"--targets={target}", "--receipt=lean")
        assert capsys.readouterr().err == ""
        assert len(names) < 80
        questions = [call | {"target": target, "units": 132} for call in smollm_calls()]
        full = probe.ask(questions)
        assert probe.ask(questions, [names] * len(questions)) == full
        assert {answer.line for answer in full} <= set(trace.read_text().splitlines())
        assert not any("_general_" in answer.chosen[0] for answer in full)
        assert len({answer.chosen[0] for answer in full}) >= 5
