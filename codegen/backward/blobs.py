"""The source files of backward attention: one for each kernel, and the dispatch table."""

from codegen.backward.instance import Helper, Instance
from codegen.backward.selection import helpers_of, select_instances, traced_helpers
from codegen.backward.tiles import read_tiles
from codegen.candidates import by_symbol
from codegen.output import Blob
from codegen.request import Request


def backward_blobs(request: Request) -> list[Blob]:
    tiles = read_tiles()
    main = select_instances(tiles, request)
    helpers = by_symbol(helpers_of(main) + traced_helpers(tiles, request))
    instances: list[Helper | Instance] = [*helpers, *main]
    return [
        Blob("fmha_bwd_api.cpp", "backward_api.cpp.jinja", {"instances": instances}),
        *(
            Blob(f"{instance.symbol}.cpp", "backward_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
    ]
