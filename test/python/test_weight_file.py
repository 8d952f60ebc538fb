"""Saving and loading packed weights."""

import hashlib
import json
import resource
import signal
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from kiln_kernels import PackedWeight, _weight_file, flatmm, pack_weight

VERSION_1 = Path(__file__).with_name("data") / "weight_v1.safetensors"


def version_1_weight():
    """What that file holds. Every later Kiln must read it."""
    values = (torch.arange(2 * 17 * 18).view(2, 17, 18) * 7 % 31 - 15).to(torch.float8_e4m3fn)
    return values, (1 + torch.arange(2 * 17.0).view(2, 17, 1)) / 8


def header_and_payload(path):
    """safetensors writes its metadata in any order."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


@pytest.fixture
def saved(randn, tmp_path):
    path = tmp_path / "w.safetensors"
    pack_weight(randn(3, 5), "fp8").save(path)
    return path


@pytest.mark.parametrize("format", ["bf16", "fp16", "fp8", "bf8", "fp8_block"])
def test_a_weight_opens_on_another_target(randn, tmp_path, monkeypatch, format):
    monkeypatch.setenv("KILN_TARGET", "gfx942")
    packed = pack_weight(randn(20, 140), format)
    packed.save(str(tmp_path / "w"))
    monkeypatch.setenv("KILN_TARGET", "sm_90a")
    loaded = PackedWeight.load(tmp_path / "w")
    (tmp_path / "w").write_bytes(b"")  # The weight does not live in the file.
    assert (loaded.format, loaded.dtype, loaded.device) == (format, packed.dtype, packed.device)
    dtype = torch.float16 if format == "fp16" else torch.bfloat16
    identity = torch.eye(140, dtype=dtype, device=packed.device)[125:]
    out = flatmm(identity, loaded, out_dtype=torch.float32)
    assert torch.equal(out, packed.dequantize(torch.float32).T[125:])


def test_version_1_is_read_and_written(tmp_path):
    values, scales = version_1_weight()
    assert torch.equal(PackedWeight.load(VERSION_1, "cpu").dequantize(), values.float() * scales)
    pack_weight(values, "fp8", scales=scales).save(tmp_path / "w")
    assert header_and_payload(tmp_path / "w") == header_and_payload(VERSION_1)


def test_the_documented_format_is_enough_to_read_a_file():
    """As docs/moe.md tells a C++ program to."""
    header, payload = header_and_payload(VERSION_1)
    metadata = header["__metadata__"]
    data, scales = (payload[slice(*header[name]["data_offsets"])] for name in ("data", "scales"))
    described = [metadata[key] for key in ("format", "dtype", "shape", "layout", "layout_version")]
    assert described == ["fp8", "float8_e4m3fn", "[2, 17, 18]", "stripes16", "1"]
    digest = hashlib.sha256("".join(f"{value}\n" for value in described).encode() + data + scales)
    assert metadata["checksum"] == f"sha256:{digest.hexdigest()}"

    values, factors = version_1_weight()
    stripes = torch.tensor(list(data), dtype=torch.uint8).view(2, 2, 2, 16, 16)
    rows = stripes.transpose(2, 3).reshape(2, 32, 32)
    assert torch.equal(rows[:, :17, :18], values.view(torch.uint8))
    assert scales == factors.numpy().astype("<f4").tobytes()


def test_no_cut_file_loads(saved):
    content = saved.read_bytes()
    for size in [*range(12), *range(12, len(content), 37), len(content) - 1]:
        saved.write_bytes(content[:size])
        with pytest.raises(ValueError, match=f"^{saved}: is cut, corrupt"):
            PackedWeight.load(saved)


def test_no_flipped_bit_loads(saved):
    content = saved.read_bytes()
    for place, byte in enumerate(content):
        saved.write_bytes(content[:place] + bytes([byte ^ 1 << place % 8]) + content[place + 1 :])
        with pytest.raises(ValueError, match=f"^{saved}: "):
            PackedWeight.load(saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "other"}, "not a packed weight"),
        ({"layout_version": "2"}, "has layout_version '2', .* Upgrade Kiln"),
        ({"layout": "tiles"}, "has layout 'tiles', .* Upgrade Kiln"),
        ({"format": "int2"}, "has format 'int2', .* Upgrade Kiln"),
        ({"dtype": "bfloat16"}, "not a valid packed weight"),
        ({"shape": "[3, 500]"}, "not a valid packed weight: data: "),
        ({"shape": "[4, 5]"}, "not a valid packed weight: scales: "),
        ({"shape": "[-3, 5]"}, "not a valid packed weight: shape: "),
        ({"shape": f"[3, {10**30}]"}, "not a valid packed weight"),
        ({"shape": f"[{2**29}, {2**29}]"}, "not a valid packed weight"),
        ({"shape": "3.5"}, "not a valid packed weight"),
    ],
)
def test_a_right_checksum_excuses_nothing(saved, changes, message):
    with safe_open(saved, "pt") as file:
        metadata = file.metadata() | changes
    tensors, other = load_file(saved), saved.with_name("other")
    save_file(tensors, other, metadata | {"checksum": _weight_file._checksum(metadata, tensors)})
    with pytest.raises(ValueError, match=f"^{other}: .*{message}"):
        PackedWeight.load(other)


def test_other_paths_are_named(saved, tmp_path):
    packed = PackedWeight.load(saved)
    save_file({"weight": torch.zeros(2, 2)}, tmp_path / "model")
    with pytest.raises(ValueError, match=r"model: is a safetensors file, but not a packed weight"):
        PackedWeight.load(tmp_path / "model")
    for function in (PackedWeight.load, packed.save):
        with pytest.raises(FileNotFoundError, match="missing/w"):
            function(tmp_path / "missing" / "w")
        with pytest.raises(IsADirectoryError, match=f"^{tmp_path}: "):
            function(tmp_path)
        with pytest.raises(TypeError, match=r"^path: "):
            function(None)


def test_a_failed_save_loses_nothing(saved, randn):
    earlier, packed = saved.read_bytes(), pack_weight(randn(64, 64), "bf16")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # As on a full disk.
    try:
        with pytest.raises(OSError, match=f"^{saved}: cannot be written"):
            packed.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved.read_bytes() == earlier
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_keeps_links_and_permissions(saved, randn):
    plain, link = saved.with_name("plain"), saved.with_name("link")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o640)
    link.symlink_to(saved)
    pack_weight(randn(7, 7), "bf16").save(link)
    assert link.is_symlink()
    assert PackedWeight.load(saved).shape == (7, 7)
    assert saved.stat().st_mode & 0o777 == 0o640
