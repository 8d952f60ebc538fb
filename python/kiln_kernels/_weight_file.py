"""A packed weight as a safetensors file. docs/python.md describes the file."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kiln_kernels._formats import FORMATS
from kiln_kernels._layouts import LAYOUTS, NEWER, VERSION

_KIND = "kiln.packed_weight"
_DESCRIPTION = ("format", "dtype", "shape", "layout", "layout_version")  # In the checksum's order.
_SIZE = " *-?[0-9]{1,18} *"
_SHAPE = re.compile(rf"\[{_SIZE}(,{_SIZE}){{1,2}}\]")


class Stored(NamedTuple):
    """The fields of PackedWeight."""

    format: str
    dtype: torch.dtype
    shape: torch.Size
    data: Tensor
    scales: Tensor | None
    layout: str


def write(path: str | os.PathLike[str], weight: Stored) -> None:
    target = _checked_path(path).resolve()  # Through a link, not over it.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: its folder does not exist")
    parts = {"data": weight.data, "scales": weight.scales}
    tensors = {name: part.cpu() for name, part in parts.items() if part is not None}
    metadata = {
        "kind": _KIND,
        "format": weight.format,
        "dtype": _name_of(weight.dtype),
        "shape": json.dumps(list(weight.shape)),
        "layout": weight.layout,
        "layout_version": str(VERSION),
    }
    metadata["checksum"] = _checksum(metadata, tensors)

    with tempfile.TemporaryDirectory(prefix=".kiln-", dir=target.parent) as folder:
        draft, blank = Path(folder, "draft"), Path(folder, "blank")
        try:
            save_file(tensors, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from None
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        blank.touch()  # safetensors ignores the umask, which this file shows.
        shutil.copymode(target if target.exists() else blank, draft)
        draft.replace(target)


def read(path: str | os.PathLike[str]) -> Stored:
    """Gives tensors that own their memory. Whether they fit the shape is the caller's to check."""
    source = _checked_path(path)
    source.open("rb").close()  # safetensors reports every failure to open as a missing file.
    try:
        with safe_open(source, "pt") as file:
            metadata, names = file.metadata() or {}, set(file.keys())
            _check_description(metadata, names)
            tensors = {name: file.get_tensor(name).clone() for name in names}
        return _verified(metadata, tensors)
    except SafetensorError as error:
        raise ValueError(f"{path}: is cut, corrupt or not a safetensors file: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _checked_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path: must be a str or a path, not {type(path).__name__}")
    found = Path(path)
    if found.exists() and not found.is_file():
        raise (IsADirectoryError if found.is_dir() else OSError)(f"{path}: is not a regular file")
    return found


def _check_description(metadata: dict[str, str], names: set[str]) -> None:
    """Refuses a foreign or newer file before its tensors are read."""
    if metadata.get("kind") != _KIND:
        raise ValueError(
            "is a safetensors file, but not a packed weight. Give its tensors to pack_weight()"
        )
    for key in (*_DESCRIPTION, "checksum"):
        if key not in metadata:
            raise ValueError(f"is corrupt: its metadata lacks {key!r}")
    known = {"layout_version": [str(VERSION)], "layout": list(LAYOUTS), "format": list(FORMATS)}
    for key, values in known.items():
        if metadata[key] not in values:
            raise ValueError(f"has {key} {metadata[key]!r}, {NEWER}")
    if names not in ({"data"}, {"data", "scales"}):
        raise ValueError(f"is corrupt: it holds the tensors {sorted(names)}")


def _verified(metadata: dict[str, str], tensors: dict[str, Tensor]) -> Stored:
    if _checksum(metadata, tensors) != metadata["checksum"]:
        raise ValueError("is corrupt: its contents do not match its checksum")
    dtypes = {_name_of(dtype): dtype for dtype in FORMATS[metadata["format"]].dtypes}
    if metadata["dtype"] not in dtypes or not _SHAPE.fullmatch(metadata["shape"]):
        described = ", ".join(f"{key} {metadata[key][:60]}" for key in ("format", "dtype", "shape"))
        raise ValueError(f"is not a valid packed weight: it has {described}")
    shape = torch.Size([int(size) for size in metadata["shape"][1:-1].split(",")])
    parts = tensors["data"], tensors.get("scales")
    return Stored(metadata["format"], dtypes[metadata["dtype"]], shape, *parts, metadata["layout"])


def _checksum(metadata: dict[str, str], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256("".join(f"{metadata[key]}\n" for key in _DESCRIPTION).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
