"""One forward kernel: its record, its name, and its kiln::ForwardConfig."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import product

from codegen.forward.tiles import Tile

DATA_TYPES = ("fp16", "bf16")


class Feature(Enum):
    """Mirrors kiln::Feature."""

    OFF = "kOff"
    ON = "kOn"
    DYNAMIC = "kDynamic"

    def spelled(self, off: str, on: str, dynamic: str) -> str:
        return {Feature.OFF: off, Feature.ON: on, Feature.DYNAMIC: dynamic}[self]


def mask_words(generic_masks: bool) -> tuple[str, ...]:
    """The names of a mask that is on. The kernel has one mask, which serves under all of them."""
    return ("mc", "mg") if generic_masks else ("mask",)


@dataclass(frozen=True)
class Instance:
    tile: Tile
    dtype: str
    group_mode: Feature = Feature.DYNAMIC
    mask: Feature = Feature.DYNAMIC
    lse: Feature = Feature.DYNAMIC
    general: bool = False
    mask_word: str = "mask"

    @property
    def name(self) -> str:
        """What a filter sees."""
        parts = [
            f"fmha_fwd_d{self.tile.head_dim_qk}",
            self.dtype,
            self.group_mode.spelled("batch", "group", "anymode"),
            _tile_name(self.tile),
            "qr_async" if self.tile.pipeline == "v3" else "qr",
            "vr_psskddv_nlogits_nbias",
            self.mask.spelled("nmask", self.mask_word, "anymask"),
            self.lse.spelled("nlse", "lse", "anylse"),
            "ndropout_nskip_nqscale_ntrload",
        ]
        return "_".join([*parts, "general"] if self.general else parts)

    @property
    def symbol(self) -> str:
        """What its file, its C++ type and the log call it."""
        return f"{self.name}_{self.tile.family.name}"

    @property
    def config(self) -> dict[str, str | int]:
        """The fields of kiln::ForwardConfig, in its order and as C++."""
        tile = self.tile
        costly = Feature.DYNAMIC if self.general else Feature.OFF
        cheap = Feature.DYNAMIC if tile.pipeline == "v3" else costly
        return {
            "family": f"Family::k{tile.family.type_name}",
            "dtype": f"DataType::k{self.dtype.capitalize()}",
            "pipeline": f"Pipeline::k{tile.pipeline.upper()}",
            "head_dim_qk": tile.head_dim_qk,
            "head_dim_v": tile.head_dim_v,
            "general": str(self.general).lower(),
            "group_mode": f"Feature::{self.group_mode.value}",
            "mask": f"Feature::{self.mask.value}",
            "lse": f"Feature::{self.lse.value}",
            "soft_cap": f"Feature::{cheap.value}",
            "bias": f"Feature::{costly.value}",
            "alibi": f"Feature::{cheap.value}",
            "dropout": f"Feature::{costly.value}",
            "skip": f"Feature::{cheap.value}",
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

    def aliases(self, generic_masks: bool) -> Iterator["Instance"]:
        """Itself, and the instances that it stands in for: any of its dynamic features resolved."""

        def values(feature: Feature) -> tuple[Feature, ...]:
            return tuple(Feature) if feature is Feature.DYNAMIC else (feature,)

        words = mask_words(generic_masks) if self.mask is Feature.DYNAMIC else (self.mask_word,)
        for group_mode, mask, lse, word in product(
            values(self.group_mode), values(self.mask), values(self.lse), words
        ):
            yield replace(self, group_mode=group_mode, mask=mask, lse=lse, mask_word=word)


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
    either = (Feature.OFF, Feature.ON) if tile.family.crosses_features else (Feature.DYNAMIC,)
    masks = {"off": (Feature.OFF,), "on": (Feature.ON,), "any": either}[tile.mask]
    for dtype, group_mode, mask, lse in product(DATA_TYPES, either, masks, either):
        instance = Instance(tile, dtype, group_mode, mask, lse)
        if mask is Feature.ON:
            yield from (replace(instance, mask_word=word) for word in mask_words(generic_masks))
        else:
            yield instance
    if tile.backs_general:
        yield from (Instance(tile, dtype, general=True) for dtype in DATA_TYPES)
