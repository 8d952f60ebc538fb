"""The source files of FLATMM: one for each kernel, and the dispatch table."""

from codegen.gemm.helpers import helper_blobs
from codegen.gemm.selection import select_instances
from codegen.gemm.tiles import read_tiles
from codegen.output import Blob
from codegen.request import Request


def gemm_blobs(request: Request) -> list[Blob]:
    instances = select_instances(read_tiles(), request)
    return [
        Blob("flatmm_api.cpp", "gemm_api.cpp.jinja", {"instances": instances}),
        *(
            Blob(f"{instance.symbol}.cpp", "gemm_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
        *helper_blobs(request),
    ]
