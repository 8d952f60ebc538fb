"""Seeded damage to a packed weight's header, under a checksum that is right for it."""

import random

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from kiln_kernels import PackedWeight, _weight_file, pack_weight
from kiln_kernels._formats import FORMATS
from kiln_kernels._layouts import LAYOUTS

SIZES = ("0", "1", "2", "17", "32", "64", "-1", "true", "null", "1.0", '"2"', "[2]", "NaN")
HUGE = (str(2**31), str(2**63), "9" * 5000)
DTYPES = ("uint8", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "")


def draw_change(rng):
    sizes = [rng.choice(SIZES + HUGE) for _ in range(rng.choice((0, 1, 2, 2, 2, 3, 3, 4)))]
    return rng.choice(
        [
            {"shape": f"[{', '.join(sizes)}]"},
            {"shape": f"[{rng.choice(SIZES + HUGE)}, 64]"},
            {"shape": rng.choice(("", "7", '"ab"', "{}", "[" * 100_000))},
            {"format": rng.choice([*FORMATS])},
            {"layout": rng.choice([*LAYOUTS])},
            {"dtype": rng.choice(DTYPES)},
        ]
    )


def reshaped(rng, tensors):
    name = rng.choice([*tensors])
    part = tensors[name].flatten()
    return tensors | {name: rng.choice((part[1:].clone(), part[:0], part[None], part.double()))}


@pytest.mark.parametrize("format", ["bf16", "fp8", "fp8_block", "mxfp4"])
def test_a_damaged_header_gives_a_whole_weight_or_is_refused(randn, tmp_path, format):
    rng = random.Random(format)
    sound, path = tmp_path / "sound", tmp_path / "damaged"
    pack_weight(randn(17, 64), format).save(sound)
    with safe_open(sound, "pt") as file:
        sound_metadata = file.metadata()
    refusals = []
    for _ in range(150):
        metadata, tensors = sound_metadata | draw_change(rng), load_file(sound)
        if rng.random() < 0.2:
            tensors = reshaped(rng, tensors)
        save_file(tensors, path, metadata | {"checksum": _weight_file._checksum(metadata, tensors)})
        try:
            weight = PackedWeight.load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert str(list(weight.dequantize(torch.float32).shape)) == metadata["shape"]
    assert 100 < len(refusals) < 150
    for message in refusals:
        assert message.startswith(f"{path}: ")
        assert len(message) < len(str(path)) + 300
