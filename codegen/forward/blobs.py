"""The source files of forward attention: one for each instance, and the dispatch table."""

from codegen.forward.selection import select_instances
from codegen.forward.tiles import read_tiles
from codegen.output import Blob
from codegen.request import Request


def forward_blobs(request: Request) -> list[Blob]:
    instances = select_instances(read_tiles(), request)
    return [
        Blob("fmha_fwd_api.cpp", "forward_api.cpp.jinja", {"instances": instances}),
        *(
            Blob(f"{instance.symbol}.cpp", "forward_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
    ]
