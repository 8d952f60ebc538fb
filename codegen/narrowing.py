"""The steps from a table's instances to a request's that forward and backward share.

GEMM has no buckets, and shares those that need none.
"""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from codegen.diagnostics import GeneratorError, report
from codegen.families import Family
from codegen.receipt import Receipt
from codegen.request import Request


class _OfFamily(Protocol):
    @property
    def family(self) -> Family: ...


class _Named(Protocol):
    @property
    def tile(self) -> _OfFamily: ...
    @property
    def symbol(self) -> str: ...


class _Tile(_OfFamily, Protocol):
    @property
    def bucket(self) -> tuple[int, int]: ...


class _Instance(_Named, Protocol):
    @property
    def general(self) -> bool: ...
    @property
    def tile(self) -> _Tile: ...
    @property
    def dtype(self) -> str: ...


Named = TypeVar("Named", bound=_Named)
Tile = TypeVar("Tile", bound=_Tile)
Instance = TypeVar("Instance", bound=_Instance)


def with_head_dims(tiles: list[Tile], request: Request, api: str = "fwd") -> list[Tile]:
    if request.head_dims is None:
        return tiles
    known = sorted({tile.bucket[0] for tile in tiles})
    kept = [tile for tile in tiles if tile.bucket[0] in request.head_dims]
    if unknown := [size for size in request.head_dims if size not in known]:
        message = f"--optdim: {api} has no bucket {unknown}; its buckets are {known}"
        if not kept:
            raise GeneratorError(message)
        report("warning", message)
    return kept


def check_unique(instances: Iterable[_Named]) -> None:
    for symbol, count in Counter(instance.symbol for instance in instances).items():
        if count > 1:
            raise GeneratorError(f"two rows of the tile table both give {symbol}")


def choose(
    covered: list[Instance],
    wanted: list[Instance],
    receipt: Receipt[Instance, Any],
    request: Request,
) -> list[Instance]:
    """The wanted ones that the receipt specialises, and the general ones behind all that are."""
    chosen = [each for each in wanted if not each.general and receipt.specialises(each)]
    if receipt.draws:
        chosen = draw(chosen, receipt.draws, request)
    elif request.general_instances:
        served = {_calls_of(instance) for instance in wanted}
        generals = [each for each in covered if each.general and _calls_of(each) in served]
        chosen += [
            each for each in generals if not (receipt.spares(each) and _has_wider(each, generals))
        ]
    return chosen


def draw(instances: list[Named], count: int, request: Request) -> list[Named]:
    """By a hash of the names, so that the sample changes little when the table does."""
    shuffled = sorted(instances, key=lambda each: zlib.crc32(each.symbol.encode()))
    return [
        instance
        for family in request.families
        for instance in [each for each in shuffled if each.tile.family == family][:count]
    ]


def _calls_of(instance: _Instance) -> tuple[str, str, tuple[int, int]]:
    """What one general instance stands behind."""
    return instance.tile.family.name, instance.dtype, instance.tile.bucket


def _has_wider(instance: _Instance, others: Iterable[_Instance]) -> bool:
    tile = instance.tile
    return any(
        (other.tile.family, other.dtype) == (tile.family, instance.dtype)
        and other.tile.bucket != tile.bucket
        and all(wide >= own for wide, own in zip(other.tile.bucket, tile.bucket, strict=True))
        for other in others
    )
