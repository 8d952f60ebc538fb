"""The source files of backward attention: one for each kernel, and the dispatch table."""

from codegen.backward.instance import Helper, Instance
from codegen.backward.selection import helpers_of, select_instances
from codegen.backward.tiles import read_tiles
from codegen.output import Blob
from codegen.request import Request


def backward_blobs(request: Request) -> list[Blob]:
    main = select_instances(read_tiles(), request)
    instances: list[Helper | Instance] = [*helpers_of(main), *main]
    return [
        Blob("fmha_bwd_api.cpp", "backward_api.cpp.jinja", {"instances": instances}),
        *(
            Blob(f"{instance.symbol}.cpp", "backward_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
    ]
