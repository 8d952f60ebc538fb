"""The data types of an instance's inputs. Mirrors kiln::DataType."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataType:
    enumerator: str
    size_bytes: int
    # The first is what an instance's name says, and a filter may use any. Upstream's fp8bf16 and
    # fp8fp32 also name the output's type, which Kiln's kernels read at run time.
    words: tuple[str, ...]


_FP8 = ("fp8", "fp8bf16", "fp8fp32")
DATA_TYPES = {
    "fp16": DataType("kFp16", 2, ("fp16",)),
    "bf16": DataType("kBf16", 2, ("bf16",)),
    "fp32": DataType("kFp32", 4, ("fp32",)),
    "e4m3": DataType("kE4m3", 1, (*_FP8, "e4m3")),
    "e5m2": DataType("kE5m2", 1, ("bf8", "e5m2")),
    "e4m3fnuz": DataType("kE4m3Fnuz", 1, ("fp8fnuz", *_FP8, "e4m3fnuz")),
    "e5m2fnuz": DataType("kE5m2Fnuz", 1, ("bf8fnuz", "bf8", "e5m2fnuz")),
}
HALF = ("fp16", "bf16")
FP8 = ("e4m3", "e4m3fnuz")
