"""The source files of the kernel that appends to a cache.

Memory bounds its speed, so it reads every option at run time, and a family has an instance for each
type of row alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from codegen.data_types import DATA_TYPES, HALF, DataType
from codegen.diagnostics import GeneratorError
from codegen.families import Family
from codegen.output import Blob
from codegen.request import Request

_PREFIX = "fmha_fwd_appendkv"
_TILE = "b128x8"  # A block's threads, and the channels of each.
_HEAD_DIMS = (576, 32, 64, 96, 128, 192, 256, 512)  # The largest that it takes comes first.
# Bytes are only copied, so E4M3's instance serves every 8-bit type.
_TYPES = (*HALF, "e4m3", "fp32")
_TYPES_OF_RECEIPT = {
    "2": HALF,
    "4": HALF,
    "800": ("fp32",),
    "801": ("fp32",),
    "all": _TYPES,
    "lean": _TYPES,
    "test": _TYPES,
    "sample": ("bf16",),
}
_USUAL_TYPES = _TYPES[:-1]


@dataclass(frozen=True)
class AppendInstance:
    family: Family
    dtype: DataType

    @property
    def name(self) -> str:
        return next(self.names())

    def names(self) -> Iterator[str]:
        """Its own name, and then those of the instances that it stands in for."""
        types = [self.dtype]
        if self.dtype.size_bytes == 1:
            types += (each for each in DATA_TYPES.values() if each.size_bytes == 1)
        for head_dim, word, layout, padding, rotary, paging in product(
            _HEAD_DIMS,
            dict.fromkeys(word for each in types for word in each.words),
            ("vr", "vc"),
            ("_psskddv", ""),
            ("",) if self.dtype.size_bytes == 1 else ("_anyrope", "_inter", "_half", ""),
            ("_anypagedkv", "_pagedkv", ""),
        ):
            yield f"{_PREFIX}_d{head_dim}_{word}_{_TILE}_{layout}{padding}{rotary}{paging}"

    @property
    def symbol(self) -> str:
        return f"{self.name}_{self.family.name}"


def _traced(request: Request) -> Iterator[AppendInstance]:
    for family, call in product(request.families, request.trace):
        if call.name == "append":
            yield AppendInstance(family, DATA_TYPES[call.dtype if call.dtype in _TYPES else "e4m3"])


def append_blobs(request: Request) -> list[Blob]:
    offered = [
        AppendInstance(family, DATA_TYPES[dtype])
        for family in request.families
        for dtype in _TYPES_OF_RECEIPT.get(request.receipt, _USUAL_TYPES)
    ]
    instances = [each for each in offered if request.matches_any(each.names())]
    if not instances:
        raise GeneratorError(
            f"--filter '{request.pattern}' with --receipt {request.receipt} matches no instance of "
            f"fwd_appendkv. A pattern must match a whole name, such as {offered[0].name}"
        )
    instances = sorted({*instances, *_traced(request)}, key=lambda instance: instance.symbol)
    return [
        Blob(f"{_PREFIX}_api.cpp", "append_api.cpp.jinja", {"instances": instances}),
        *(
            Blob(f"{instance.symbol}.cpp", "append_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
    ]
