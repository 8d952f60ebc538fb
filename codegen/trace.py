"""Reads a workload's calls, as kiln/host/trace.hpp writes them.

Users keep these files, so every later release must read all that version 1 can say.
"""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from codegen.data_types import DATA_TYPES
from codegen.diagnostics import GeneratorError
from codegen.gemm.operands import ALL_CALLS, MX_CALLS, Operands

VERSION = 1

_MAX_BYTES = 64 << 20  # So a checkpoint that was named by mistake is not read whole.
_HEADS = ("head_dim_qk", "head_dim_v")
# What each call's line holds beside "version" and "call".
_KEYS = {
    "attention": ("dtype", "kv_dtype", *_HEADS, "features"),
    "backward": ("dtype", *_HEADS, "features"),
    "append": ("dtype",),
    "gemm": ("a", "w", "features"),
    **dict.fromkeys(("merge", "pack", "unpack", "quantize", "sort"), ()),
}
_SCORES = ("group_mode", "mask", "soft_cap", "bias", "alibi", "dropout")
FEATURES = {
    "attention": (*_SCORES, "lse", "skip", "paged", "split", "latent"),
    "backward": (*_SCORES, "dbias", "deterministic"),
    "gemm": ("block_scales", "routed", "gated"),
}
_PAIRS = ALL_CALLS + MX_CALLS
_WORDS = {
    **dict.fromkeys(("dtype", "kv_dtype"), tuple(DATA_TYPES)),
    **dict.fromkeys(("a", "w"), tuple(dict.fromkeys(pair.w for pair in _PAIRS))),
}
_MAX_HEAD_DIM = {"head_dim_qk": 576, "head_dim_v": 512}
# Joining files leaves their byte-order marks inside, and may leave two records on a line.
_PADDING = " \t\r\ufeff"


@dataclass(frozen=True)
class Call:
    """All that decides which instances a call can get, on any chip and at any lengths."""

    name: str
    line: int = field(compare=False)
    dtype: str = ""
    kv_dtype: str = ""
    head_dim_qk: int = 0
    head_dim_v: int = 0
    a: str = ""
    w: str = ""
    features: frozenset[str] = frozenset()

    @property
    def operands(self) -> Operands:
        return Operands(self.a, self.w)


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value)[:40]


def _word(key: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise GeneratorError(f"{key}: {_shown(value)} is not one of {', '.join(choices)}")
    return value


def _head_dim(key: str, value: object) -> int:
    if type(value) is not int or not 1 <= value <= _MAX_HEAD_DIM[key]:
        raise GeneratorError(f"{key}: {_shown(value)} is not from 1 to {_MAX_HEAD_DIM[key]}")
    return value


def _features(call: str, value: object) -> frozenset[str]:
    if not isinstance(value, list):
        raise GeneratorError(f"features: {_shown(value)} is not a list")
    return frozenset(_word("features", each, FEATURES[call]) for each in value)


def _call_of(record: object, line: int) -> Call:
    if not isinstance(record, dict) or "version" not in record:
        raise GeneratorError('a record must be an object with a "version"')
    version = record["version"]
    if type(version) is not int or version != VERSION:
        raise GeneratorError(f"version: it is {_shown(version)}, and this Kiln reads {VERSION}")
    name = _word("call", record.get("call"), tuple(_KEYS))
    keys = _KEYS[name]
    if missing := [key for key in keys if key not in record]:
        raise GeneratorError(f"{missing[0]}: a line of {name} needs it")
    if unknown := [key for key in record if key not in ("version", "call", "note", *keys)]:
        raise GeneratorError(f"{_shown(unknown[0])}: a line of {name} has no such key")

    words = {key: _word(key, record[key], _WORDS[key]) for key in keys if key in _WORDS}
    qk, v = (_head_dim(key, record[key]) if key in keys else 0 for key in _HEADS)
    features = _features(name, record.get("features", []))
    call = Call(name, line, head_dim_qk=qk, head_dim_v=v, features=features, **words)
    if name == "gemm" and call.operands not in _PAIRS:
        raise GeneratorError(f"no call multiplies {call.a} by {call.w}")
    return call


def _records(line: str) -> Iterator[object]:
    while line := line.lstrip(_PADDING):
        try:
            record, end = json.JSONDecoder().raw_decode(line)
        except json.JSONDecodeError as error:
            before = line[: error.pos][-30:]
            place = f", after {before!r}" if before else ""
            raise GeneratorError(f"{line[:40]!r} is not JSON{place}") from None
        except (ValueError, RecursionError):
            raise GeneratorError(f"{line[:40]!r} is not JSON") from None
        yield record
        line = line[end:]


def read_trace(path: Path) -> tuple[Call, ...]:
    """Each call once, with the number of the first line that has it."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise GeneratorError(f"--trace: cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise GeneratorError(f"--trace: {path} is over {_MAX_BYTES >> 20} MiB; drop its repeats")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    calls: list[Call] = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            calls += (_call_of(record, number) for record in _records(line))
        except GeneratorError as error:
            raise GeneratorError(f"--trace: {path}, line {number}: {error}") from None
    if not calls:
        raise GeneratorError(f"--trace: {path} has no records; run a workload with KILN_TRACE set")
    return tuple(dict.fromkeys(calls))
