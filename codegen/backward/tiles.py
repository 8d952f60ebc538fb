"""Reads the tile table of backward attention, and decides which tiles are legal."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codegen.data_types import HALF
from codegen.families import FAMILIES, Family
from codegen.tile_table import TABLES, Row, read_table

TABLE = TABLES / "attention_backward.csv"

_TYPE_SETS = {"half": HALF, "fp32": ("fp32",), "all": (*HALF, "fp32")}
_PANEL_COLUMNS = 64
_RESERVED_REGISTERS = 26  # Of a group's, which ptxas keeps from its products.


@dataclass(frozen=True)
class Tile:
    """A row of the table, whose header explains the fields."""

    family: Family
    pipeline: str
    dtypes: tuple[str, ...]
    head_dim_qk: int
    head_dim_v: int
    features: str
    block_m: int
    block_n: int
    waves: int
    stages: int
    blocks_per_cu: int
    held: int
    columns: int
    speed: int
    backs_general: bool
    lean: bool

    @property
    def bucket(self) -> tuple[int, int]:
        return self.head_dim_qk, self.head_dim_v

    @property
    def schedule(self) -> str:
        """As in launch_backward_<schedule>()."""
        if self.pipeline == "v3":
            return "specialized"
        return "chunked" if self.stages == 0 else "portable"

    @property
    def portable_shared_bytes(self) -> int:
        """Of the pass over keys, which needs the most."""
        m, n, (qk, v) = self.block_m, self.block_n, self.bucket
        statistics = 16 * m
        if self.schedule == "chunked":
            planes, depth = (3, 32) if "fp32" in self.dtypes else (1, 64)
            return 2 * planes * max((m + n) * depth, m * _PANEL_COLUMNS) + statistics
        kept, held = (qk, v)[: 2 - self.held], (qk, v)[2 - self.held :]
        sliced = [min(size, self.columns) for size in self.bucket]
        stage = qk + v + (0 if self.family.transposing_loads else sum(sliced))
        adds_dq = self.features != "none"
        holds_keys = adds_dq and not self.family.transposing_loads
        passing = 2 * n * max((*held, sliced[0] if holds_keys else 0))
        loop = 2 * m * (self.stages * stage + (n if adds_dq else 0)) + statistics
        return 2 * n * sum(kept) + max(passing, loop)

    @property
    def slices(self) -> int:
        """Of a step of v3, as in BackwardStages."""
        return 2 if self.block_n > 64 and sum(self.bucket) > 256 else 1

    @property
    def specialized_registers(self) -> int:
        """Of a key group's operands and results. With n = 64, two groups share the keys."""
        qk, v = self.bucket
        for_dv, for_dk = v // 2 + (self.held > 1) * qk // 4, qk // 2 + (self.held > 0) * v // 4
        gradients = max(for_dv, for_dk) if self.block_n == 64 else for_dv + for_dk
        return gradients + self.block_m // self.slices * 3 // 4

    @property
    def specialized_shared_bytes(self) -> int:
        """The least: one stage of K and V, and no room for dK and dV on their way out."""
        m, n = self.block_m, self.block_n
        qk, v = (-(-size // _PANEL_COLUMNS) * _PANEL_COLUMNS for size in self.bucket)
        scores = 2 * m * n * (2 if n == 64 else 1)
        return (
            2 * (n * (qk + v) + m * (self.stages * qk + 2 * v) + scores) + 8 * m * self.stages + 768
        )


def _portable_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    family, (qk, v) = tile.family, tile.bucket
    rows = family.wave_tile[0]
    yield tile.block_n % (tile.waves * rows) == 0, f"n must be a multiple of waves * {rows}"
    yield tile.block_n % 64 == 0, "n must be a multiple of 64"
    yield tile.block_m % 32 == 0, "m must be a multiple of 32"
    yield tile.stages <= 1 + family.async_copies, "only asynchronous copies take 2 stages"
    is_even = qk == v and qk % (2 * tile.columns) == 0 and tile.columns % _PANEL_COLUMNS == 0
    yield (
        tile.columns >= max(qk, v) or is_even,
        "columns must hold both head sizes, or be whole panels of 64 that divide half of qk = v",
    )
    if tile.schedule == "chunked":
        yield tile.features == "none", "stages = 0 needs features = none"
    else:
        yield tile.dtypes == HALF, "fp32 needs stages = 0"
    yield family.holds(tile.portable_shared_bytes)


def _specialized_rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    family, (qk, v) = tile.family, tile.bucket
    yield family.v3 == "specialized", f"{family.name} has no v3 of backward"
    yield tile.dtypes == HALF, "v3 takes only fp16 and bf16"
    yield not tile.backs_general, "a general instance needs a v2 tile"
    yield tile.block_m in (64, 128) and tile.block_n in (64, 128), "v3 needs m and n of 64 or 128"
    yield tile.waves == 8 and tile.blocks_per_cu == 1, "v3 needs waves = 8 and blocks = 1"
    yield tile.stages >= 2, "v3 needs at least 2 stages"
    yield tile.columns == max(qk, v) <= 256, "v3 needs whole heads of up to 256"
    registers = (216 if tile.slices > 1 else 208) - _RESERVED_REGISTERS
    yield (
        tile.specialized_registers <= registers,
        f"its products need {tile.specialized_registers} registers of {registers}",
    )
    yield family.holds(tile.specialized_shared_bytes)


def _rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    if tile.features == "none":
        yield tile.backs_general, "features = none needs general = 1"
    if tile.pipeline == "v2":
        yield from _portable_rules(tile)
    else:
        yield from _specialized_rules(tile)


def _parse_row(row: Row) -> Tile:
    return Tile(
        family=FAMILIES[row.choice("family", *FAMILIES)],
        pipeline=row.choice("pipeline", "v2", "v3"),
        dtypes=_TYPE_SETS[row.choice("types", *_TYPE_SETS)],
        head_dim_qk=row.number("qk"),
        head_dim_v=row.number("v"),
        features=row.choice("features", "none", "plain", "scores", "costly", "all"),
        block_m=row.number("m"),
        block_n=row.number("n"),
        waves=row.number("waves"),
        stages=int(row.choice("stages", *"01234")),
        blocks_per_cu=row.number("blocks"),
        held=int(row.choice("held", "0", "1", "2")),
        columns=row.number("columns"),
        speed=row.number("speed"),
        backs_general=row.flag("general"),
        lean=row.flag("lean"),
    )


def read_tiles(path: Path = TABLE) -> list[Tile]:
    return read_table(path, _parse_row, _rules)
