"""Reads the tile table of forward attention, and decides which tiles are legal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd
from pathlib import Path

from codegen.data_types import DATA_TYPES, HALF
from codegen.diagnostics import GeneratorError
from codegen.families import FAMILIES, Family
from codegen.tile_table import TABLES, Row, read_table

TABLE = TABLES / "attention_forward.csv"

_TYPE_SETS = {"half": HALF, "all": tuple(DATA_TYPES)} | {name: (name,) for name in DATA_TYPES}
_FEATURE_SETS = ("none", "bare", "plain", "cap", "alibi", "scores", "costly", "all")
_MAX_PORTABLE_HEAD_DIM = 256
_MAX_BARE_HEAD_DIM = 128
_FLOAT64_COLUMNS = 128  # Of O, in one launch for fp32.
_FLOAT64_LINES = 148  # Those, with the gaps of both operands.
_V3_SWIZZLE_BYTES = 128  # v3 keeps rows in such pieces.
_V3_CONTROL_BYTES = 1024  # Its barriers and scheduler.
_V3_ONES = 8  # The columns that it adds to an 8-bit V, so that P·V sums the rows.
_V3_WIDENING_BYTES = 1024  # What its two widening waves load together.
_V3_BYTE_TYPES = {"e4m3", "e5m2"}
_DIRECT_COPY_ELEMENTS = 4096  # What one instruction of each of eight waves brings on gfx950.


@dataclass(frozen=True)
class Tile:
    """A row of the table, whose header explains the fields."""

    family: Family
    pipeline: str
    dtypes: tuple[str, ...]
    head_dim_qk: int
    head_dim_v: int
    mask: str
    features: str
    block_m: int
    block_n: int
    waves: int
    stages: int
    blocks_per_cu: int
    q_in_registers: bool
    speed: int
    backs_general: bool
    lean: bool

    @property
    def bucket(self) -> tuple[int, int]:
        return self.head_dim_qk, self.head_dim_v

    @property
    def schedule(self) -> str | None:
        """The kernel, as in kiln/kernel/attention/forward_<schedule>.hpp."""
        if self.pipeline == "v3":
            return self.family.v3
        return "chunked" if self.is_chunked else "portable"

    @property
    def is_chunked(self) -> bool:
        """Whether it is a v2 row whose whole heads would not fit shared memory and registers."""
        too_wide = "fp32" in self.dtypes or max(self.bucket) > _MAX_PORTABLE_HEAD_DIM
        return self.pipeline == "v2" and too_wide

    @property
    def shared_bytes(self) -> int:
        if self.is_chunked:
            # A line of a chunk is 64 values of 16 bits, or 16 doubles.
            right = max(self.block_n, _FLOAT64_LINES) if "fp32" in self.dtypes else self.block_n
            return 128 * (self.block_m + right)
        step = _V3_SWIZZLE_BYTES if self.schedule == "specialized" else 1
        qk, v = (-(-size * self._element_bytes // step) * step for size in self.bucket)
        q_bytes = self.block_m * qk
        kv_bytes = self.block_n * (qk + v)
        if self.schedule == "ping_pong":
            return self.stages * kv_bytes
        if self.schedule == "specialized":
            return q_bytes + self.stages * (kv_bytes + self._widened_bytes) + _V3_CONTROL_BYTES
        return max(q_bytes, kv_bytes) if self.q_in_registers else q_bytes + kv_bytes

    @property
    def _widened_bytes(self) -> int:
        """Of the copy in fp16 that Hopper's v3 makes of an 8-bit V tile."""
        columns = self.head_dim_v + (_V3_ONES if self.features == "bare" else 0)
        return 2 * self.block_n * columns if self._element_bytes == 1 else 0

    @property
    def _element_bytes(self) -> int:
        """In shared memory, where v2 widens 8-bit inputs."""
        return DATA_TYPES[self.dtypes[0]].size_bytes if self.pipeline == "v3" else 2


def _rules(tile: Tile) -> Iterator[tuple[bool, str]]:
    """Whether each rule holds, and what it asks."""
    family = tile.family
    rows, columns, depth = family.wave_tile
    keys = max(columns, depth)
    yield tile.block_m % (tile.waves * rows) == 0, f"m must be a multiple of waves * {rows}"
    yield tile.block_n % keys == 0, f"n must be a multiple of {keys}"
    if tile.features == "none":
        yield tile.backs_general, "features = none needs general = 1"
    if tile.features == "bare":
        widens = tile.schedule == "specialized" and set(tile.dtypes) <= _V3_BYTE_TYPES
        yield (
            widens and tile.head_dim_v <= _MAX_BARE_HEAD_DIM,
            f"features = bare needs sm90's v3, 8-bit types and v up to {_MAX_BARE_HEAD_DIM}",
        )
    if tile.is_chunked:
        yield not tile.q_in_registers, "fp32 and heads over 256 need q_regs = 0"
    if "fp32" in tile.dtypes:
        yield tile.block_n <= _FLOAT64_COLUMNS, f"fp32 needs n to be at most {_FLOAT64_COLUMNS}"
    if tile.pipeline == "v2":
        yield tile.stages == 1, "v2 has one stage"
    else:
        yield family.v3 is not None, f"{family.name} has no v3"
        yield tile.block_m == rows * tile.waves, f"v3 needs m = {rows} * waves"
        yield not tile.backs_general, "a general instance needs a v2 tile"
    if tile.schedule == "specialized":
        yield tile.waves in (8, 12, 16), "v3 needs 8, 12 or 16 waves"
        yield tile.stages >= 2, "v3 needs at least 2 stages"
        types = set(tile.dtypes)
        yield types <= set(HALF) or types <= _V3_BYTE_TYPES, "v3 takes half, e4m3 or e5m2"
        if types <= _V3_BYTE_TYPES:
            pass_rows = _V3_WIDENING_BYTES // gcd(tile.head_dim_v, _V3_SWIZZLE_BYTES)
            yield tile.block_n % pass_rows == 0, f"v3 widens V {pass_rows} keys at a time"
    if tile.schedule == "ping_pong":
        shape = tile.waves, tile.stages, tile.q_in_registers
        yield set(tile.dtypes) <= set(HALF), "v3 takes only fp16 and bf16"
        yield shape == (8, 3, True), "v3 needs 8 waves, 3 stages and q_regs = 1"
        yield (
            all(tile.block_n * size % _DIRECT_COPY_ELEMENTS == 0 for size in tile.bucket),
            f"v3 needs n * qk and n * v to be multiples of {_DIRECT_COPY_ELEMENTS}",
        )
    yield family.holds(tile.shared_bytes)


def _parse_row(row: Row) -> Tile:
    return Tile(
        family=FAMILIES[row.choice("family", *FAMILIES)],
        pipeline=row.choice("pipeline", "v2", "v3"),
        dtypes=_TYPE_SETS[row.choice("types", *_TYPE_SETS)],
        head_dim_qk=row.number("qk"),
        head_dim_v=row.number("v"),
        mask=row.choice("mask", "off", "on", "any"),
        features=row.choice("features", *_FEATURE_SETS),
        block_m=row.number("m"),
        block_n=row.number("n"),
        waves=row.number("waves"),
        stages=row.number("stages"),
        blocks_per_cu=row.number("blocks"),
        q_in_registers=row.flag("q_regs"),
        speed=row.number("speed"),
        backs_general=row.flag("general"),
        lean=row.flag("lean"),
    )


def _check_general_rows(tiles: list[Tile], path: Path) -> None:
    typed = [(tile, dtype) for tile in tiles for dtype in tile.dtypes]
    counts = Counter((row.family, row.bucket, dtype) for row, dtype in typed if row.backs_general)
    for tile, dtype in typed:
        if counts[tile.family, tile.bucket, dtype] != 1:
            raise GeneratorError(
                f"{path}: {tile.family.name}'s bucket {tile.head_dim_qk}/{tile.head_dim_v} needs "
                f"exactly one row with general = 1 for {dtype}"
            )


def read_tiles(path: Path = TABLE) -> list[Tile]:
    tiles = read_table(path, _parse_row, _rules)
    _check_general_rows(tiles, path)
    return tiles
