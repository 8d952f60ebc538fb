"""attn_implementation="kiln" and pack_linear_layers(), on tiny models with seeded weights.

The models are of float32, so that a wrong mask stands far above the rounding.
"""

import copy

import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, CompileConfig, StaticCache

import kiln_kernels.transformers  # noqa: F401
from kiln_kernels import PackedLinear, pack_linear_layers, record_choices

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
}
DECODER = {"num_key_value_heads": 1, "head_dim": 32, "bos_token_id": None, "eos_token_id": None}
EXTRAS = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 4},
    "gemma2": DECODER | {"sliding_window": 4, "attn_logit_softcapping": 1.0},
    "gpt_oss": DECODER | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 1},
    "bert": {},
}


def models(kind, device):
    """The same model on Kiln, and on transformers' plain attention."""
    for attention in ("kiln", "eager"):
        torch.manual_seed(0)
        config = AutoConfig.for_model(kind, **SIZES, **EXTRAS[kind])
        auto = AutoModel if kind == "bert" else AutoModelForCausalLM
        yield auto.from_config(config, attn_implementation=attention).to(device).eval()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.fixture
def tokens(device):
    return torch.randint(1, 50, (2, 7), generator=torch.Generator().manual_seed(0)).to(device)


def padding(tokens, columns):
    real = torch.ones_like(tokens)
    real[0, columns] = 0
    return real


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_a_padded_batch_generates(kind, cache, tokens, device):
    with record_choices() as choices:
        kiln, plain = (
            model.generate(
                tokens,
                attention_mask=padding(tokens, slice(5)),
                max_new_tokens=4,
                cache_implementation=cache,
                disable_compile=True,
                output_logits=True,
                return_dict_in_generate=True,
            )
            for model in models(kind, device)
        )
    assert len(choices) == 4
    assert_close(kiln.logits, plain.logits)


def generated(model, tokens, real, **options):
    return model.generate(
        tokens,
        attention_mask=real,
        max_new_tokens=5,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    ).logits


def test_padding_between_tokens_generates(tokens, device):
    real = padding(tokens, [0, 3])
    assert_close(*(generated(model, tokens, real) for model in models("llama", device)))


@pytest.mark.parametrize("columns", [[], [0, 1]])
def test_one_graph_generates_on_a_static_cache(columns, tokens, device):
    graphs = []
    torch.compiler.reset()
    config = CompileConfig(fullgraph=True, mode=None, backend=lambda g, _: graphs.append(g) or g)
    config._compile_all_devices = True
    (model, plain), real = models("llama", device), padding(tokens, columns)
    logits = generated(model, tokens, real, cache_implementation="static", compile_config=config)
    assert_close(logits, generated(plain, tokens, real))
    assert len(graphs) == 1


@pytest.mark.gpu
def test_a_static_cache_generates_in_cuda_graphs(tokens, device):
    torch.compiler.reset()
    (model, plain), real = models("llama", device), padding(tokens, [0, 1])
    logits = generated(model, tokens, real, cache_implementation="static")
    assert_close(logits, generated(plain, tokens, real))


def test_one_graph_trains_on_any_padding(tokens, device):
    def step(model, run, real):
        out = run(tokens, attention_mask=real).logits[real.bool()]
        return out, torch.autograd.grad(out.sin().sum(), list(model.parameters()))

    torch.compiler.reset()
    model, plain = models("llama", device)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for index, columns in enumerate(([], [0, 3, 6])):
        real = padding(tokens, columns)
        with torch._dynamo.config.patch(error_on_recompile=index > 0):
            assert_close(step(model, compiled, real), step(plain, plain, real))


@pytest.mark.parametrize(
    ("kind", "batch"),
    [
        ("llama", "whole"),
        ("llama", "gaps"),
        ("llama", "packed"),
        ("gemma2", "packed"),
        ("gpt_oss", "padded"),
        ("bert", "padded"),
    ],
)
def test_training(kind, batch, tokens, device):
    real = padding(tokens, {"padded": [5, 6], "gaps": [0, 3, 6]}.get(batch, []))
    inputs = {"attention_mask": real}
    if batch == "packed":
        positions = torch.tensor([[0, 1, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5, 0]], device=device)
        inputs = {"position_ids": positions, "use_cache": False}

    def step(model):
        out = model(tokens, **inputs)[0][real.bool()]
        out.sin().mean().backward()
        return out, [p.grad * 100 for p in model.parameters() if p.grad is not None]

    with record_choices() as choices:
        assert_close(*map(step, models(kind, device)))
    assert [choice.instance[:8] for choice in choices] == ["fmha_fwd", "fmha_bwd"]


def test_what_would_change_the_result_is_refused(tokens, device):
    model, _ = models("mistral", device)
    prepared = torch.ones(2, 1, 7, 7, dtype=torch.bool, device=device)
    for name, inputs in (
        ("attention_mask", {"attention_mask": prepared}),
        ("attention_mask", {"attention_mask": padding(tokens, [3])}),
        ("cu_seq_lens_q", {"cu_seq_lens_q": torch.tensor([0, 3, 7, 14])}),
        ("block_indices", {"block_indices": torch.zeros(2, 7, 1)}),
        ("output_attentions", {"output_attentions": True}),
    ):
        with pytest.raises(NotImplementedError, match=f"^{name}: "):
            model(tokens, **inputs)


@torch.no_grad()
def test_a_bidirectional_model_does_not_see_the_empty_slots_of_a_cache(tokens, device):
    model, _ = models("llama", device)
    model.config.is_causal = False
    cache = StaticCache(model.config, max_cache_len=12)
    with pytest.raises(ValueError, match=r"^attention_mask: is for 7 keys, not 12"):
        model(tokens, attention_mask=padding(tokens, []), past_key_values=cache)


@torch.no_grad()
def test_a_packed_model_compiles_whole(tokens, device):
    model, _ = models("llama", device)
    names = pack_linear_layers(model.bfloat16(), "fp8", skip=["lm_head"])
    assert len(names) == 7
    assert type(model.lm_head) is nn.Linear
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert torch.equal(compiled(tokens).logits, model(tokens).logits)


@pytest.mark.parametrize("format", ["bf16", "fp8", "mxfp4"])
def test_a_packed_layer_is_moved_cast_copied_and_saved(format, randn, device):
    def make(format):
        model = nn.Sequential(nn.Linear(64, 16))
        pack_linear_layers(model, format)
        return model.to(device)

    model, other, x = make(format), make(format), randn(3, 64).float()
    expected = x @ model[0].packed.dequantize(torch.float32).T + model[0].bias
    assert_close(model(x), expected)
    assert torch.equal(torch.func.functional_call(other, model.state_dict(), x), model(x))
    other.load_state_dict(model.state_dict(), assign=True)
    assert torch.equal(other(x), model(x))
    cast = copy.deepcopy(model).half()
    assert torch.equal(cast[0].packed.dequantize(), model[0].packed.dequantize())
    with pytest.raises(RuntimeError, match="Missing key"):
        make("bf8").load_state_dict(model.state_dict())


def test_a_refused_conversion_changes_nothing():
    shared = nn.Linear(32, 8)
    model = nn.Sequential(shared, nn.Linear(8, 32), shared)
    with pytest.raises(ValueError, match=r"^model: 1: "):
        pack_linear_layers(model, "mxfp4")
    with pytest.raises(ValueError, match=r"^skip: .*'head'"):
        pack_linear_layers(model, "bf16", skip=["head"])
    assert model[0] is shared
    assert pack_linear_layers(model, "mxfp4", skip=["1"]) == ["0", "2"]
    assert isinstance(model[0], PackedLinear)
    assert model[0] is model[2]
