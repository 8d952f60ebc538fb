"""Narrows the forward instances to those that a request asks for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from codegen.diagnostics import GeneratorError, report
from codegen.forward.features import resolutions
from codegen.forward.instance import Instance
from codegen.forward.receipts import Receipt, receipt_for
from codegen.forward.tiles import Tile, read_tiles
from codegen.request import Request


def select_instances(
    tiles: list[Tile], request: Request, kind: type[Instance] = Instance
) -> list[Instance]:
    """The instances to build for one API, in the order of their symbols."""
    tiles = with_head_dims(
        [tile for tile in tiles if tile.family in request.families], request, kind.API
    )
    instances = [each for tile in tiles for each in kind.of(tile, request.generic_masks)]
    _check_unique(instances)

    receipt = receipt_for(kind.API, request.receipt)
    covered = [
        each
        for each in instances
        if receipt.covers(each) and receipt.covers_features(each.features)
    ]
    wanted = [instance for instance in covered if _passes_filter(instance, request, receipt)]
    chosen = [each for each in wanted if not each.general and receipt.specialises(each)]
    if request.general_instances:
        served = {_calls_of(instance) for instance in wanted}
        generals = [each for each in covered if each.general and _calls_of(each) in served]
        chosen += [
            each for each in generals if not (receipt.spares(each) and _has_wider(each, generals))
        ]
    return sorted(chosen, key=lambda instance: instance.symbol)


def with_head_dims(tiles: list[Tile], request: Request, api: str = "fwd") -> list[Tile]:
    if request.head_dims is None:
        return tiles
    known = sorted({tile.head_dim_qk for tile in tiles})
    kept = [tile for tile in tiles if tile.head_dim_qk in request.head_dims]
    if unknown := [size for size in request.head_dims if size not in known]:
        message = f"--optdim: {api} has no bucket {unknown}; its buckets are {known}"
        if not kept:
            raise GeneratorError(message)
        report("warning", message)
    return kept


def _check_unique(instances: list[Instance]) -> None:
    for symbol, count in Counter(instance.symbol for instance in instances).items():
        if count > 1:
            raise GeneratorError(f"two rows of the tile table both give {symbol}")


def _passes_filter(instance: Instance, request: Request, receipt: Receipt) -> bool:
    """An instance also answers to the names of those that it stands in for."""
    aliases = resolutions(instance.features, request.generic_masks, partial=not instance.general)
    covered = filter(receipt.covers_features, aliases)
    return request.matches_any(name for each in covered for name in instance.names_with(each))


def _calls_of(instance: Instance) -> tuple[str, str, tuple[int, int]]:
    """What one general instance stands behind."""
    return instance.tile.family.name, instance.dtype, instance.tile.bucket


def _has_wider(instance: Instance, others: list[Instance]) -> bool:
    tile = instance.tile
    return any(
        (other.tile.family, other.dtype) == (tile.family, instance.dtype)
        and other.tile.bucket != tile.bucket
        and other.tile.head_dim_qk >= tile.head_dim_qk
        and other.tile.head_dim_v >= tile.head_dim_v
        for other in others
    )


def check_choice(chosen: Sequence[Instance], request: Request, kind: type[Instance]) -> None:
    """A filter must leave something. So must a receipt of fwd, which stands behind the others."""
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
