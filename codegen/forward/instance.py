"""One forward kernel: its record, its name, and its kiln::ForwardConfig."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from codegen.forward.features import ALL_DYNAMIC, FEATURE_NAMES, Features, features_of
from codegen.forward.tiles import Tile

DATA_TYPES = ("fp16", "bf16")


@dataclass(frozen=True)
class Instance:
    tile: Tile
    dtype: str
    features: Features = ALL_DYNAMIC
    general: bool = False

    @property
    def name(self) -> str:
        """What a filter sees."""
        return self.name_with(self.features)

    def name_with(self, features: Features) -> str:
        """Its name, had it these features."""
        head, middle, tail = self._name_around_features
        return f"{head}_{features.mode_name}_{middle}_{features.name}_{tail}"

    @cached_property
    def _name_around_features(self) -> tuple[str, str, str]:
        pipeline = "qr_async" if self.tile.pipeline == "v3" else "qr"
        return (
            f"fmha_fwd_d{self.tile.head_dim_qk}_{self.dtype}",
            f"{_tile_name(self.tile)}_{pipeline}_vr_psskddv",
            "nqscale_ntrload_general" if self.general else "nqscale_ntrload",
        )

    @property
    def symbol(self) -> str:
        """What its file, its C++ type and the log call it."""
        return f"{self.name}_{self.tile.family.name}"

    @property
    def config(self) -> dict[str, str | int]:
        """The fields of kiln::ForwardConfig, in its order and as C++."""
        tile = self.tile
        return {
            "family": f"Family::k{tile.family.type_name}",
            "dtype": f"DataType::k{self.dtype.capitalize()}",
            "pipeline": f"Pipeline::k{tile.pipeline.upper()}",
            "head_dim_qk": tile.head_dim_qk,
            "head_dim_v": tile.head_dim_v,
            "general": str(self.general).lower(),
            **{name: f"Feature::{getattr(self.features, name).value}" for name in FEATURE_NAMES},
            "block_m": tile.block_m,
            "block_n": tile.block_n,
            "waves": tile.waves,
            "stages": tile.stages,
            "blocks_per_cu": tile.blocks_per_cu,
            "q_in_registers": str(tile.q_in_registers).lower(),
            "speed": tile.speed,
        }

    @property
    def launcher(self) -> str:
        """The function template that starts it, and the header in kiln/host/ of that name."""
        kind = "specialized" if self.tile.pipeline == "v3" else "portable"
        return f"launch_forward_{kind}"


def _tile_name(tile: Tile) -> str:
    qk, v = tile.bucket
    block = f"b{tile.block_m}x{tile.block_n}x{qk}x{v}x{tile.block_n}x{qk}"
    waves = f"r{tile.waves}x1x1"
    if tile.pipeline == "v3":
        instructions = f"w64x{tile.block_n}x16_w64x{v}x16"
    else:
        instructions = "w{0}x{1}x{2}_w{0}x{1}x{2}".format(*tile.family.wave_tile)
    schedule = f"o{tile.blocks_per_cu}s{tile.stages}q{tile.q_in_registers:d}"
    return f"{block}_{waves}_{waves}_{instructions}_{schedule}"


def instances_of(tile: Tile, generic_masks: bool) -> Iterator[Instance]:
    """Every instance that a row of the table can give."""
    for features in features_of(tile, generic_masks):
        yield from (Instance(tile, dtype, features) for dtype in DATA_TYPES)
    if tile.backs_general:
        yield from (Instance(tile, dtype, general=True) for dtype in DATA_TYPES)
