"""example/training, at a size that suits the emulator."""

import math

import pytest
import torch

import train
from kiln_kernels import record_choices

TINY = ["--steps=10", "--layers=1", "--heads=2", "--context=48", "--batch=1"]


def test_training_follows_pytorch_and_repeats_itself(hopper, capsys, monkeypatch, tmp_path):
    # On ten short samples of the real headers, each edit of those would draw the progress anew.
    lines = (f"inline constexpr int kSquareOf{i} = {i * i};\n" for i in range(100))
    (tmp_path / "squares.hpp").write_text("".join(lines))
    monkeypatch.setattr(train, "_HEADERS", tmp_path)
    with record_choices() as choices:
        assert train.main(TINY) == 0
    assert capsys.readouterr().out.count("\nok: ") == 3
    backward = [choice for choice in choices if choice.instance.startswith("fmha_bwd")]
    assert len(backward) == 3 * 10


def test_its_own_text_is_the_headers():
    batches = train.draw_batches(train.parse([]))
    assert b"namespace kiln" in bytes(batches[:10].flatten().tolist())


@pytest.mark.parametrize(
    ("spoiled", "losses", "weights", "failure"),
    [
        (1, 1.01, 1, "the curves"),
        (1, math.nan, 1, "the curves"),
        (3, 1, 1 + 2**-23, "two deterministic"),
    ],
)
def test_each_check_can_fail(capsys, spoiled, losses, weights, failure):
    runs = [train.Run(torch.linspace(5, 2, 20), torch.ones(3), 0)] * 4
    assert train.judge(*runs)
    runs[spoiled] = train.Run(runs[0].losses * losses, runs[0].weights * weights, 0)
    assert not train.judge(*runs)
    assert f"FAILED: {failure}" in capsys.readouterr().out
