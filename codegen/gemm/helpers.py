"""The source files of the kernels that go before and after a product."""

from codegen.output import Blob
from codegen.request import Request


def helper_blobs(request: Request) -> list[Blob]:
    return [Blob("flatmm_helpers_api.cpp", "gemm_helpers_api.cpp.jinja", {})]
