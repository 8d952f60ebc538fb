"""The source files of the kernels that go before and after a product.

Each serves every data type and size, so a family has one of each, whatever the filter.
"""

from codegen.output import Blob
from codegen.request import Request

# With what each is told, in the order of kiln::GemmHelpers.
_PARAMS = {
    "pack": "Packing<const void>",
    "unpack": "Packing<void>",
    "quantize": "QuantizeArgs",
    "sort": "SortParams",
    "spread": "SpreadParams",
    "mark": "MarkParams",
    "combine": "CombineParams",
}


def helper_blobs(request: Request) -> list[Blob]:
    families = sorted(request.families, key=lambda family: family.name)
    values = {"families": families, "helpers": _PARAMS}
    return [
        Blob("flatmm_helpers_api.cpp", "gemm_helpers_api.cpp.jinja", values),
        *(
            Blob(
                f"flatmm_helpers_{family.name}.cpp",
                "gemm_helpers.cpp.jinja",
                {"family": family, "helpers": _PARAMS},
            )
            for family in families
        ),
    ]
