"""example/smollm: a model with Kiln as its attention, and as its linear layers.

The tests marked `checkpoint` download SmolLM2 (270 MB). The others need no network: they use its
architecture, with few layers and seeded weights.
"""

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.masking_utils import causal_mask_function

import kiln_kernels.transformers
import replay
import run_model
from kiln_kernels import _linear, record_choices
from paged_cache import PagedCache
from run_model import MODEL, Distance

CHECKPOINT_LAYERS = 30
SEEDED_LAYERS = 3


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    """The folder of a model whose layers have SmolLM2's shape, and whose tokens are bytes."""
    folder = tmp_path_factory.mktemp("seeded")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(alphabet),
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=SEEDED_LAYERS,
        num_attention_heads=9,
        num_key_value_heads=3,
        initializer_range=1 / 24,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(seeded):
    return run_model.load(seeded)


def assert_passes_the_model_check(name, pipelines, capsys):
    with record_choices() as choices:
        assert run_model.main(["--model", name, "check"]) == 0
    assert "on 256 tokens" in capsys.readouterr().out
    assert [choice.pipeline for choice in choices] == pipelines


@pytest.mark.checkpoint
def test_checkpoint_generates_from_a_paged_cache():
    prompts = ["What is the capital of France?", "Please tell me: what is the capital of Japan?"]
    with record_choices() as choices:
        france, japan = run_model.generate(MODEL, prompts, 7)
    assert "Paris" in france
    assert "Tokyo" in japan
    assert len(choices) == (2 + 6) * CHECKPOINT_LAYERS  # Two prompts, then six joint steps.


@pytest.mark.checkpoint
def test_checkpoint_passes_the_model_check(hopper, capsys):
    assert_passes_the_model_check(MODEL, [hopper] * CHECKPOINT_LAYERS, capsys)


def test_seeded_model_passes_the_model_check(seeded, hopper, capsys):
    assert_passes_the_model_check(seeded, [hopper] * SEEDED_LAYERS, capsys)


def test_model_check_fails_a_wrong_attention(seeded, monkeypatch, capsys):
    right = kiln_kernels.flash_attn_func
    monkeypatch.setattr(
        kiln_kernels.transformers, "flash_attn_func", lambda q, k, v, *_, sinks: right(q, k, v)
    )
    assert run_model.main(["--model", seeded, "check"]) == 1
    assert "FAILED" in capsys.readouterr().out


@pytest.fixture
def few_tokens(device, monkeypatch):
    """The emulator takes minutes for the linear layers of the whole text."""
    if device == "cpu":
        monkeypatch.setattr(run_model, "CHECKED_TOKENS", 12)


def test_seeded_model_passes_the_model_check_on_flatmm(seeded, hopper, few_tokens):
    with record_choices() as choices:
        assert run_model.main(["--model", seeded, "check", "--flatmm"]) == 0
    products = [choice for choice in choices if choice.instance.startswith("flatmm")]
    assert len(products) == 7 * SEEDED_LAYERS + 1  # The head too.
    assert not any(choice.general for choice in products)


def test_model_check_fails_a_flatmm_that_drops_columns(seeded, few_tokens, monkeypatch, capsys):
    def careless(x, packed, **_):
        return x[..., :-16] @ packed.dequantize()[:, :-16].T

    monkeypatch.setattr(_linear, "flatmm", careless)
    assert run_model.main(["--model", seeded, "check", "--flatmm"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_a_padded_batch_decodes_from_its_cache(seeded, model):
    tokens = run_model.sample_tokens(seeded)[0, :48].view(2, 24)
    real = torch.ones_like(tokens)
    real[0, :9] = 0

    def last_logits(model):
        cache = model(tokens[:, :-1], attention_mask=real[:, :-1]).past_key_values
        return model(tokens[:, -1:], attention_mask=real, past_key_values=cache).logits

    exact = last_logits(run_model.load(seeded, "sdpa", torch.float32))
    pytorch = Distance.between(last_logits(run_model.load(seeded, "sdpa")), exact)
    assert Distance.between(last_logits(model), exact).within_twice(pytorch)


def test_seeded_model_passes_the_model_check_token_by_token(seeded, hopper, device, monkeypatch):
    tokens = 20 if device == "cpu" else run_model.CHECKED_TOKENS  # Into a second page, at least.
    monkeypatch.setattr(run_model, "CHECKED_TOKENS", tokens)
    with record_choices() as choices:
        assert run_model.main(["--model", seeded, "check", "--step", "1"]) == 0
    assert len(choices) == tokens * SEEDED_LAYERS


def test_sequences_of_unequal_length_share_a_paged_cache(seeded, model):
    tokens = run_model.sample_tokens(seeded)
    texts = tokens[:, :17], tokens[:, 17:52]
    cache = PagedCache(model, [17, 35])
    for sequence, text in enumerate(texts):
        cache.feed([sequence], text[:, :-1])
    logits = cache.feed([0, 1], torch.cat([text[:, -1:] for text in texts]))

    def last_logits(model):
        return torch.cat([model(text).logits[:, -1:] for text in texts])

    exact = last_logits(run_model.load(seeded, "sdpa", torch.float32))
    pytorch = Distance.between(last_logits(run_model.load(seeded, "sdpa")), exact)
    assert Distance.between(logits, exact).within_twice(pytorch)
    with pytest.raises(ValueError, match=r"^tokens: the cache has no page left"):
        cache.feed([0], tokens[:, :16])


def test_distance_rule():
    assert Distance(0.2, 2.0).within_twice(Distance(0.1, 1.0))
    assert not Distance(0.21, 1.0).within_twice(Distance(0.1, 1.0))
    assert not Distance(0.1, float("nan")).within_twice(Distance(0.1, 1.0))


def test_padding_and_spare_cache_slots_are_unseen(model, randn, device):
    real = torch.tensor([[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 1, 0]], dtype=torch.bool, device=device)
    q, (k, v) = randn(2, 2, 3, 64), randn(2, 2, 1, 8, 64)
    mask = kiln_kernels.transformers.make_mask(2, 3, 8, 3, 0, causal_mask_function, real, device)
    out, _ = kiln_kernels.transformers.attention(model.model.layers[0].self_attn, q, k, v, mask)

    visible = real[:, None, None] & torch.ones(3, 6, dtype=torch.bool, device=device).tril(3)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k[:, :, :6].double(), v[:, :, :6].double(), visible, enable_gqa=True
    ).transpose(1, 2)
    expected[~real[:, 3:]] = 0
    torch.testing.assert_close(out.double(), expected, rtol=2**-7, atol=2**-7)


def test_save_and_replay(seeded, hopper, tmp_path, capsys):
    path = tmp_path / "qkv.safetensors"
    assert run_model.main(["--model", seeded, "save", str(path), "--layers", "0", "2"]) == 0
    saved = path.read_bytes()
    assert load_file(path)["2.k"].shape == (1, 256, 3, 64)

    assert replay.main([str(path)]) == 0
    output = capsys.readouterr().out
    assert f"layer  2: ok on {hopper}" in output
    assert "2 of 2 layers passed" in output
    assert replay.main([str(path), "--expect", "v2" if hopper == "v3" else "v3"]) == 1

    with pytest.raises(SystemExit):
        run_model.main(["--model", seeded, "save", str(path)])
    assert path.read_bytes() == saved


def test_replay_names_a_bad_file(tmp_path, capsys):
    save_file({"0.q": torch.zeros(1)}, tmp_path / "partial")
    (tmp_path / "text").write_text("not tensors")
    for name in ("partial", "text", "missing"):
        with pytest.raises(SystemExit):
            replay.main([str(tmp_path / name)])
        assert f"{tmp_path / name}: " in capsys.readouterr().err
