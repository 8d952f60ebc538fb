"""One forward kernel: its record, its name, and its kiln::ForwardConfig."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar

from codegen.data_types import DATA_TYPES
from codegen.forward.features import (
    ALL_DYNAMIC,
    DYNAMIC,
    FEATURE_NAMES,
    OFF,
    Feature,
    Features,
    features_of,
)
from codegen.forward.tiles import Tile


@dataclass(frozen=True)
class Instance:
    """Of fwd. The other APIs' are in serving.py."""

    API: ClassVar[str] = "fwd"
    STEM: ClassVar[str] = "fmha_fwd"
    # Which of Features.words its name has.
    WORDS: ClassVar[tuple[str, ...]] = ("soft_cap", "bias", "mask", "lse", "dropout", "skip")
    V2_WORD: ClassVar[str] = "qr"

    tile: Tile
    dtype: str
    features: Features = ALL_DYNAMIC
    general: bool = False

    @classmethod
    def of(cls, tile: Tile, generic_masks: bool) -> Iterator["Instance"]:
        """Every instance that a row of the table can give."""
        for features in features_of(tile, generic_masks):
            yield from (cls(tile, dtype, features) for dtype in tile.dtypes)
        if tile.backs_general:
            yield from (cls(tile, dtype, general=True) for dtype in tile.dtypes)

    @property
    def paged(self) -> Feature:
        """In Hopper's v3 only the waves that load know of pages, which cost the others nothing."""
        return DYNAMIC if self.general or self.tile.schedule == "specialized" else OFF

    @property
    def split(self) -> Feature:
        return DYNAMIC if self.general else OFF

    @property
    def kv_dtype(self) -> str:
        return self.dtype

    @property
    def name(self) -> str:
        """What a filter sees."""
        return next(self.names_with(self.features))

    def names_with(self, features: Features) -> Iterator[str]:
        """Its name, had it these features, and then the other spellings of that."""
        words = "_".join([features.words[each] for each in self.WORDS])
        for head, middle, tail in self._names_around_features:
            yield f"{head}_{features.mode_name}_{middle}_{words}_{tail}"

    @cached_property
    def _names_around_features(self) -> list[tuple[str, str, str]]:
        tile, dtype = self.tile, DATA_TYPES[self.dtype]
        pipeline = "qr_async" if tile.pipeline == "v3" else self.V2_WORD
        layouts = ("vr", "vc") if self.general else ("vr",)
        return [
            (
                f"{self.STEM}_d{tile.head_dim_qk}_{word}",
                f"{_tile_name(tile)}_{pipeline}_{layout}_psskddv",
                f"{tail}_general" if self.general else tail,
            )
            for word, layout, tail in product(dtype.words, layouts, self._tails())
        ]

    def _tails(self) -> Iterator[str]:
        """The spellings of what follows the features."""
        if DATA_TYPES[self.dtype].size_bytes == 1:
            yield "pertensor_ntrload"
        yield "nqscale_ntrload"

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
            "dtype": f"DataType::{DATA_TYPES[self.dtype].enumerator}",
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
            "paged": f"Feature::{self.paged.value}",
            "split": f"Feature::{self.split.value}",
            "kv_dtype": f"DataType::{DATA_TYPES[self.kv_dtype].enumerator}",
            "decode": "false",
            "latent": "false",
        }

    @property
    def launcher(self) -> str:
        """The function template that starts it, and the header in kiln/host/ of that name."""
        return f"launch_forward_{self.tile.schedule}"


def _tile_name(tile: Tile) -> str:
    qk, v = tile.bucket
    block = f"b{tile.block_m}x{tile.block_n}x{qk}x{v}x{tile.block_n}x{qk}"
    waves = f"r{tile.waves}x1x1"
    if tile.schedule == "specialized":
        instructions = f"w64x{tile.block_n}x16_w64x{v}x16"
    else:
        instructions = "w{0}x{1}x{2}_w{0}x{1}x{2}".format(*tile.family.wave_tile)
    schedule = f"o{tile.blocks_per_cu}s{tile.stages}q{tile.q_in_registers:d}"
    return f"{block}_{waves}_{waves}_{instructions}_{schedule}"
