"""Reads GEMM's tile table, and decides which tiles are legal."""

from collections.abc import Iterator
from pathlib import Path

from codegen.families import FAMILIES
from codegen.forward.features import DYNAMIC, OFF, ON, Feature
from codegen.gemm.operands import parse_operands, size_bytes
from codegen.gemm.portable import portable_rules
from codegen.gemm.scaled import scaled_rules
from codegen.gemm.slim import slim_rules
from codegen.gemm.specialized import specialized_rules
from codegen.gemm.tile import Tile
from codegen.tile_table import TABLES, Row, read_table

TABLE = TABLES / "gemm.csv"

_FEATURES = {"off": OFF, "on": ON, "dynamic": DYNAMIC}
_RULES = {
    "portable": portable_rules,
    "scaled": scaled_rules,
    "slim": slim_rules,
    "specialized": specialized_rules,
}


def _rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    yield bool(tile.types), "types must name a pair"
    yield set(tile.tested) <= set(tile.types), "test must name pairs of the row's types"
    yield tile.gated is OFF or tile.routed is not OFF, "only routed rows are gated"
    if tile.block_scales is ON:
        yield all(size_bytes(pair.w) == 1 for pair in tile.types), "only 8-bit types have scales"
        yield not any(pair.is_mx for pair in tile.types), "MX has scales of its own"
    yield not tile.tensor_copies or tile.family.name == "gfx1250", "only gfx1250 has v3tdm"
    if tile.general:
        yield tile.pipeline == "v2", "a general instance needs a v2 tile"
        yield set(tile.features.values()) == {DYNAMIC}, "a general instance's features are dynamic"
    yield from _RULES[tile.schedule](tile)


def _feature(row: Row, column: str) -> Feature:
    return _FEATURES[row.choice(column, *_FEATURES)]


def _parse_row(row: Row) -> Tile:
    pipeline = row.choice("pipeline", "v2", "v3", "v3tdm", "v3slim")
    return Tile(
        family=FAMILIES[row.choice("family", *FAMILIES)],
        pipeline=pipeline.removesuffix("tdm").removesuffix("slim"),
        types=parse_operands(row.text("types")),
        block_scales=_feature(row, "block_scales"),
        routed=_feature(row, "routed"),
        gated=_feature(row, "gated"),
        block_m=row.number("m"),
        block_n=row.number("n"),
        block_k=row.number("k"),
        waves=row.number("waves"),
        stages=row.number("stages"),
        blocks_per_cu=row.number("blocks"),
        speed=row.number("speed"),
        general=row.flag("general"),
        lean=row.flag("lean"),
        tested=parse_operands(row.text("test")),
        tensor_copies=pipeline == "v3tdm",
        slim=pipeline == "v3slim",
    )


def read_tiles(path: Path = TABLE) -> list[Tile]:
    return read_table(path, _parse_row, _rules)
