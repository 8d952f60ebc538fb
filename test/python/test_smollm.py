"""example/smollm: a real model with Kiln as its attention. The first run downloads 270 MB."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import kiln_attention
import replay
import run_model
from kiln_kernels import record_choices
from run_model import MODEL, Distance

LAYERS = 30


@pytest.fixture(scope="module")
def model():
    return run_model.load(MODEL)


def test_generates_for_a_padded_batch():
    prompts = ["What is the capital of France?", "Please tell me: what is the capital of Japan?"]
    with record_choices() as choices:
        france, japan = run_model.generate(MODEL, prompts, 7)
    assert "Paris" in france
    assert "Tokyo" in japan
    assert len(choices) == 7 * LAYERS


def test_model_check(hopper, capsys):
    with record_choices() as choices:
        assert run_model.main(["check"]) == 0
    assert "on 256 tokens" in capsys.readouterr().out
    assert [choice.pipeline for choice in choices] == [hopper] * LAYERS


def test_distance_rule():
    assert Distance(0.2, 2.0).within_twice(Distance(0.1, 1.0))
    assert not Distance(0.21, 1.0).within_twice(Distance(0.1, 1.0))
    assert not Distance(0.1, float("nan")).within_twice(Distance(0.1, 1.0))


def test_padding_and_spare_cache_slots_are_unseen(model, randn, device):
    real = torch.tensor([[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 1, 0]], dtype=torch.bool, device=device)
    q, (k, v) = randn(2, 2, 3, 64), randn(2, 2, 1, 8, 64)
    mask = kiln_attention.padding_mask(
        2, 3, 8, 3, kiln_attention.causal_mask_function, real, device
    )
    out, _ = kiln_attention.attention(model.model.layers[0].self_attn, q, k, v, mask)

    visible = real[:, None, None] & torch.ones(3, 6, dtype=torch.bool, device=device).tril(3)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k[:, :, :6].double(), v[:, :, :6].double(), visible, enable_gqa=True
    ).transpose(1, 2)
    expected[~real[:, 3:]] = 0
    torch.testing.assert_close(out.double(), expected, rtol=2**-7, atol=2**-7)


def test_other_masks_are_refused(model, device):
    tokens = torch.tensor([[5, 6, 7, 8]], device=device)
    with pytest.raises(NotImplementedError, match=r"^attention_mask: "):
        model(tokens, attention_mask=torch.ones(1, 1, 4, 4, dtype=torch.bool, device=device))
    with pytest.raises(NotImplementedError, match=r"^attention_mask: "):  # Two packed sequences.
        model(tokens, position_ids=torch.tensor([[0, 1, 0, 1]], device=device), use_cache=False)


def test_save_and_replay(hopper, tmp_path, capsys):
    path = tmp_path / "qkv.safetensors"
    assert run_model.main(["save", str(path), "--layers", "0", "2"]) == 0
    saved = path.read_bytes()
    assert load_file(path)["2.k"].shape == (1, 256, 3, 64)

    assert replay.main([str(path)]) == 0
    output = capsys.readouterr().out
    assert f"layer  2: ok on {hopper}" in output
    assert "2 of 2 layers passed" in output
    assert replay.main([str(path), "--expect", "v2" if hopper == "v3" else "v3"]) == 1

    with pytest.raises(SystemExit):
        run_model.main(["save", str(path)])
    assert path.read_bytes() == saved


def test_replay_names_a_bad_file(tmp_path, capsys):
    save_file({"0.q": torch.zeros(1)}, tmp_path / "partial")
    (tmp_path / "text").write_text("not tensors")
    for name in ("partial", "text", "missing"):
        with pytest.raises(SystemExit):
            replay.main([str(tmp_path / name)])
        assert f"{tmp_path / name}: " in capsys.readouterr().err
