"""The source files of the merge kernel, which upstream calls split-KV's combine kernel.

One kernel serves every data type, head size and mode, so each family has a single instance.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from codegen.data_types import DATA_TYPES
from codegen.diagnostics import GeneratorError
from codegen.output import Blob
from codegen.request import Request

_PREFIX = "fmha_fwd_splitkv_combine"
_NAME = f"{_PREFIX}_general"


def _names() -> Iterator[str]:
    """Its own name, and those of the instances that it stands in for."""
    yield _NAME
    for head_dim, word, mode, padding, lse, quantized in product(
        (32, 64, 96, 128, 192, 256, 512),
        [word for dtype in DATA_TYPES.values() for word in dtype.words],
        ("batch", "group"),
        ("psdv", "ps", "pdv", "npad"),
        ("lse", "nlse"),
        ("squant", "nsquant"),
    ):
        yield f"{_PREFIX}_d{head_dim}_{word}_{mode}_b32_unused_{padding}_{lse}_{quantized}"


def merge_blobs(request: Request) -> list[Blob]:
    """The request's pattern is combine@main, or the main kernel's alone."""
    request = replace(request, pattern=request.pattern.rpartition("@")[0])
    if not request.matches_any(_names()):
        raise GeneratorError(
            f"--filter '{request.pattern}' matches no combine kernel of fwd_splitkv. A pattern "
            f"must match a whole name, such as {_NAME}"
        )
    families = sorted(request.families, key=lambda family: family.name)
    symbols = {f"{_NAME}_{family.name}": family for family in families}
    return [
        Blob(f"{_PREFIX}_api.cpp", "merge_api.cpp.jinja", {"symbols": symbols}),
        *(
            Blob(f"{symbol}.cpp", "merge_instance.cpp.jinja", {"symbol": symbol, "family": family})
            for symbol, family in symbols.items()
        ),
    ]
