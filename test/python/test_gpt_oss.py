"""A layer of experts in gpt-oss's layout, against transformers on the dequantised weights."""

import pytest
import torch
from safetensors.torch import save_file

from kiln_kernels import GptOssExperts

LAYER = 3
PREFIX = f"model.layers.{LAYER}.mlp.experts."


def draw_checkpoint(experts, hidden, inner):
    """Every code, a scale of its own in each block, and gates that often reach the limit."""
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for stem, n, k in (("gate_up_proj", 2 * inner, hidden), ("down_proj", hidden, inner)):
        options = {"generator": generator, "dtype": torch.uint8}
        tensors[f"{stem}_blocks"] = torch.randint(256, (experts, n, k // 32, 16), **options)
        tensors[f"{stem}_scales"] = torch.randint(119, 124, (experts, n, k // 32), **options)
        tensors[f"{stem}_bias"] = torch.randn(experts, n, generator=generator).bfloat16()
    return {PREFIX + name: tensor for name, tensor in tensors.items()}


def same_experts(first, second):
    def parts(e):
        return *e.gate_up.to_mx(), e.gate_up_bias, *e.down.to_mx(), e.down_bias

    return all(map(torch.equal, parts(first), parts(second)))


def test_a_layer_matches_transformers(randn, device, hopper):
    """As for a model: it is no further from fp32 than twice transformers' own bf16."""
    from transformers import GptOssConfig
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts as Theirs

    # A GPU takes the sizes of gpt-oss 20b.
    experts, hidden, inner, tokens = (5, 2880, 96, 6) if device == "cpu" else (32, 2880, 2880, 100)
    checkpoint = {n: t.to(device) for n, t in draw_checkpoint(experts, hidden, inner).items()}
    state = {}
    for stem in ("gate_up_proj", "down_proj"):
        blocks, scales, bias = (
            checkpoint[f"{PREFIX}{stem}_{p}"] for p in ("blocks", "scales", "bias")
        )
        state |= {stem: convert_moe_packed_tensors(blocks, scales), f"{stem}_bias": bias}
    config = GptOssConfig(hidden_size=hidden, intermediate_size=inner, num_local_experts=experts)
    config._experts_implementation = "eager"
    with torch.device("meta"):
        theirs = Theirs(config).requires_grad_(False)
    theirs.load_state_dict(state, assign=True)

    x, (logits, ids) = randn(tokens, hidden), randn(tokens, experts).topk(4)
    weights = logits.softmax(-1)
    ours = GptOssExperts.load(checkpoint, LAYER)
    assert torch.equal(ours.down.dequantize(torch.bfloat16), state["down_proj"].mT)
    out, plain = ours(x, ids, weights), theirs(x, ids, weights)
    exact = theirs.float()(x.float(), ids, weights.float())
    for order in (2, torch.inf):
        assert torch.dist(out, exact, order) <= 2 * torch.dist(plain, exact, order)
    theirs.limit = 100
    assert torch.dist(theirs(x.float(), ids, weights.float()), exact) > 10 * torch.dist(out, exact)


def test_files_folders_and_both_namings_give_the_same(tmp_path):
    checkpoint = draw_checkpoint(2, 64, 32)
    expected = GptOssExperts.load(checkpoint, LAYER)
    names = list(checkpoint)
    for shard, its_names in enumerate((names[:1], names[1:])):
        save_file({name: checkpoint[name] for name in its_names}, tmp_path / f"{shard}.safetensors")
    assert same_experts(GptOssExperts.load(tmp_path, LAYER), expected)

    parts = ("weight.blocks", "weight.scales", "bias")
    original = [f"block.{LAYER}.mlp.mlp{index}_{part}" for index in (1, 2) for part in parts]
    save_file(dict(zip(original, checkpoint.values(), strict=True)), tmp_path / "original")
    assert same_experts(GptOssExperts.load(str(tmp_path / "original"), LAYER), expected)


@pytest.mark.parametrize(
    ("name", "change", "error"),
    [
        ("down_proj_bias", lambda bias: bias[:, 1:], ValueError),
        ("gate_up_proj_bias", lambda bias: bias.int(), TypeError),
        ("down_proj_blocks", lambda blocks: blocks[..., :8], ValueError),
        ("down_proj_scales", lambda scales: None, TypeError),
    ],
)
def test_a_bad_tensor_is_named(name, change, error):
    checkpoint = draw_checkpoint(2, 64, 32)
    checkpoint[PREFIX + name] = change(checkpoint[PREFIX + name])
    with pytest.raises(error, match=f"^checkpoint: {PREFIX}{name}"):
        GptOssExperts.load(checkpoint, LAYER)


def test_a_bad_checkpoint_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"^checkpoint: has no tensor model.layers.4.mlp.experts"):
        GptOssExperts.load(draw_checkpoint(2, 64, 32), LAYER + 1)
    with pytest.raises(TypeError, match=r"^checkpoint: "):
        GptOssExperts.load(None, LAYER)
    with pytest.raises(FileNotFoundError, match="missing"):
        GptOssExperts.load(tmp_path / "missing", LAYER)
    (tmp_path / "cut.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"cut.safetensors: is cut"):
        GptOssExperts.load(tmp_path, LAYER)
