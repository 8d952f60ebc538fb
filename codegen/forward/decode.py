"""The decode kernel's tiles and instances, which belong to fwd_splitkv."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from codegen.data_types import DATA_TYPES, HALF
from codegen.families import FAMILIES
from codegen.forward.features import ALL_DYNAMIC, DYNAMIC, OFF, Feature
from codegen.forward.instance import Instance
from codegen.forward.selection import select_instances
from codegen.forward.serving import SplitInstance
from codegen.forward.tiles import Tile
from codegen.request import Request
from codegen.tile_table import TABLES, Row, read_table

_BYTE_TYPES = tuple(name for name, dtype in DATA_TYPES.items() if dtype.size_bytes == 1)
_WIDEST_BUCKET = 512  # For --optdim, it stands for latent heads too.


@dataclass(frozen=True)
class DecodeTile(Tile):
    """A row of instances/attention_decode.csv, for one type of cache."""

    cache: str
    latent: bool

    @property
    def schedule(self) -> str:
        return "decode"

    @property
    def teams(self) -> int:
        return max(self.block_m // self.family.wave_tile[0], 1)

    @property
    def row_bytes(self) -> int:
        return self.head_dim_qk * (2 if self.cache == "half" else 1)

    @property
    def shared_bytes(self) -> int:
        """As kiln::Decode lays it out."""
        stage = self.block_n * self.row_bytes * (1 if self.latent else 2)
        queries = self.block_m * (2 * self.head_dim_qk + (0 if self.cache == "half" else 8))
        wave_columns = self.head_dim_v * self.teams // self.waves
        return max(
            self.stages * stage,
            (self.stages - self.q_in_registers) * stage + queries,
            self.block_m * (32 + 4 * wave_columns),
        )


def _rules(tile: DecodeTile) -> Iterator[tuple[bool, str]]:
    family = tile.family
    rows, columns, depth = family.wave_tile
    keys = max(columns, depth)
    threads = tile.waves * 2 * rows
    pass_rows = threads // (8 if tile.row_bytes % 128 == 0 else 4)
    yield tile.block_m in [rows << i for i in range(4)], f"m must be {rows} times 1, 2, 4 or 8"
    yield tile.waves % tile.teams == 0, f"waves must be a multiple of m / {rows}"
    yield tile.block_n % (tile.teams * keys) == 0, f"n must be a multiple of {keys} * m / {rows}"
    yield tile.block_n in (16, 32, 64, 128, 256, 512), "n must be a power of two from 16 to 512"
    yield (
        pass_rows % 16 == 0 and tile.block_n % pass_rows == 0,
        f"its waves copy {pass_rows} rows at a time, which must be 16 or more and divide n",
    )
    yield tile.block_n <= threads, "n must not exceed the block's threads"
    yield tile.head_dim_v <= tile.head_dim_qk, "v must not exceed qk"
    yield (
        tile.head_dim_v * tile.teams % (64 * tile.waves) == 0,
        "each wave of a team needs a multiple of 64 of v",
    )
    if family.async_copies:
        yield tile.stages >= 2, f"{family.name} needs at least 2 stages"
        yield family.name != "gfx1250" or tile.stages == 2, "gfx1250 waits for all of its copies"
    else:
        yield tile.stages == 1, f"{family.name} has one stage"
    yield family.holds(tile.shared_bytes)


def _parse_row(row: Row) -> DecodeTile:
    return DecodeTile(
        family=FAMILIES[row.choice("family", *FAMILIES)],
        pipeline="v2",
        dtypes=HALF,
        head_dim_qk=row.number("qk"),
        head_dim_v=row.number("v"),
        mask="any",
        features="all",
        block_m=row.number("m"),
        block_n=row.number("n"),
        waves=row.number("waves"),
        stages=row.number("stages"),
        blocks_per_cu=row.number("blocks"),
        q_in_registers=row.flag("q_regs"),
        speed=100,
        backs_general=False,
        lean=True,
        cache=row.choice("cache", "half", "bytes", *_BYTE_TYPES),
        latent=row.flag("latent"),
    )


def read_decode_tiles(path: Path = TABLES / "attention_decode.csv") -> list[DecodeTile]:
    return [
        replace(tile, cache=cache)
        for tile in read_table(path, _parse_row, _rules)
        for cache in (_BYTE_TYPES if tile.cache == "bytes" else (tile.cache,))
    ]


@dataclass(frozen=True)
class DecodeInstance(SplitInstance):
    API = "decode"
    V2_WORD = "qr_decode"

    tile: DecodeTile
    paging: Feature = field(default=DYNAMIC, kw_only=True)

    @classmethod
    def of(cls, tile: Tile, generic_masks: bool) -> Iterator[Instance]:
        assert isinstance(tile, DecodeTile)
        return (cls(tile, dtype, replace(ALL_DYNAMIC, dropout=OFF)) for dtype in HALF)

    @property
    def split(self) -> Feature:
        return DYNAMIC

    @property
    def kv_dtype(self) -> str:
        return self.dtype if self.tile.cache == "half" else self.tile.cache

    def _tails(self) -> Iterator[str]:
        cache = "" if self.tile.cache == "half" else f"{self.tile.cache}_"
        latent = "latent_" if self.tile.latent else ""
        return (latent + cache + tail for tail in super()._tails())

    @property
    def config(self) -> dict[str, str | int]:
        return super().config | {"decode": "true", "latent": str(self.tile.latent).lower()}


def _serves_a_bucket(tile: DecodeTile, tiles: list[DecodeTile], buckets: tuple[int, ...]) -> bool:
    """Whether it is the tightest tile of its family and cache for one of these head sizes."""
    if tile.latent:
        return _WIDEST_BUCKET in buckets
    sizes = [
        each.head_dim_qk
        for each in tiles
        if (each.family, each.cache, each.latent) == (tile.family, tile.cache, False)
    ]
    return any(
        tile.head_dim_qk == min((size for size in sizes if size >= bucket), default=0)
        for bucket in buckets
    )


def decode_instances(request: Request) -> list[Instance]:
    tiles = read_decode_tiles()
    buckets = request.head_dims
    kept: list[Tile] = [
        tile for tile in tiles if buckets is None or _serves_a_bucket(tile, tiles, buckets)
    ]
    return select_instances(kept, replace(request, head_dims=None), DecodeInstance)
