"""Narrows the forward instances to those that a request asks for."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.candidates import follow_trace
from codegen.diagnostics import GeneratorError, report
from codegen.forward.features import resolutions
from codegen.forward.instance import Instance
from codegen.forward.receipts import ForwardReceipt, receipt_for
from codegen.forward.tiles import Tile, read_tiles
from codegen.narrowing import check_unique, choose, with_head_dims
from codegen.request import Request


def select_instances(
    tiles: list[Tile], request: Request, kind: type[Instance] = Instance
) -> list[Instance]:
    """The instances to build for one API, in the order of their symbols."""
    tiles = with_head_dims(
        [tile for tile in tiles if tile.family in request.families], request, kind.API
    )
    instances = [each for tile in tiles for each in kind.of(tile, request.generic_masks)]
    check_unique(instances)

    receipt = receipt_for(kind.API, request.receipt)
    covered = [
        each
        for each in instances
        if receipt.covers(each) and receipt.covers_features(each.features)
    ]
    wanted = [instance for instance in covered if _passes_filter(instance, request, receipt)]
    return follow_trace("attention", instances, choose(covered, wanted, receipt, request), request)


def _passes_filter(instance: Instance, request: Request, receipt: ForwardReceipt) -> bool:
    """An instance also answers to the names of those that it stands in for."""
    aliases = resolutions(instance.features, request.generic_masks, partial=not instance.general)
    covered = filter(receipt.covers_features, aliases)
    return request.matches_any(name for each in covered for name in instance.names_with(each))


def check_choice(chosen: Sequence[Instance], request: Request, kind: type[Instance]) -> None:
    """A filter must leave something. So must a receipt of fwd, which stands behind the others."""
    if request.trace and not (kind is Instance and request.general_instances):
        return  # The workload may never have called this API.
    if missing := [
        each for each in request.families if all(own.tile.family != each for own in chosen)
    ]:
        # Its warnings have been given.
        tiles = [
            row
            for row in read_tiles()
            if row.head_dim_qk in (request.head_dims or (row.head_dim_qk,))
        ]
        unfiltered = select_instances(tiles, replace(request, pattern="", head_dims=None), kind)
        if not unfiltered and kind is Instance:
            raise GeneratorError(
                f"--receipt {request.receipt} selects no instance of fwd in these buckets"
            )
        fault = (
            f"--filter '{request.pattern or '*'}' with --receipt {request.receipt} matches no "
            f"instance of {kind.API}"
        )
        if unfiltered and not chosen:
            raise GeneratorError(
                f"{fault}. A pattern must match a whole name, such as {unfiltered[0].name}"
            )
        for family in missing:
            if kind is Instance or any(each.tile.family == family for each in unfiltered):
                report("warning", f"{fault} for {family.name}")
