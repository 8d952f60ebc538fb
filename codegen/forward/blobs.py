"""The source files of forward attention's APIs: one for each instance, and a table for each API."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.forward.decode import decode_instances
from codegen.forward.instance import Instance
from codegen.forward.selection import check_choice, select_instances
from codegen.forward.serving import PagedInstance, SplitInstance
from codegen.forward.tiles import read_tiles
from codegen.merge import merge_blobs
from codegen.output import Blob
from codegen.request import Request


def _blobs(
    kind: type[Instance], template: str, instances: Sequence[Instance], request: Request
) -> list[Blob]:
    return [
        Blob(f"{kind.STEM}_api.cpp", template, {"instances": instances, "apis": request.apis}),
        *(
            Blob(f"{instance.symbol}.cpp", "forward_instance.cpp.jinja", {"instance": instance})
            for instance in instances
        ),
    ]


def forward_blobs(request: Request) -> list[Blob]:
    instances = select_instances(read_tiles(), request)
    check_choice(instances, request, Instance)
    return _blobs(Instance, "forward_api.cpp.jinja", instances, request)


def paged_blobs(request: Request) -> list[Blob]:
    instances = select_instances(read_tiles(), request, PagedInstance)
    check_choice(instances, request, PagedInstance)
    return _blobs(PagedInstance, "forward_paged_api.cpp.jinja", instances, request)


def split_blobs(request: Request) -> list[Blob]:
    """The request's pattern is combine@main, or the main kernel's alone."""
    main = replace(request, pattern=request.pattern.rpartition("@")[2])
    instances = select_instances(read_tiles(), main, SplitInstance) + decode_instances(main)
    check_choice(instances, main, SplitInstance)
    return _blobs(SplitInstance, "forward_split_api.cpp.jinja", instances, request) + merge_blobs(
        request
    )
