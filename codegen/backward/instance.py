"""Backward's kernels: their records, their names, and their kiln::BackwardConfig."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from codegen.backward.features import ALL_DYNAMIC, Features, features_of
from codegen.backward.tiles import Tile
from codegen.data_types import DATA_TYPES
from codegen.families import Family

Config = dict[str, str | int]  # Fields of kiln::BackwardConfig, in its order and as C++.

_WIDEST = (512, 512)


def _config(
    kernel: str, family: Family, dtype: str, pipeline: str, bucket: tuple[int, int], general: bool
) -> Config:
    return {
        "kernel": f"BackwardKernel::k{kernel.title().replace('_', '')}",
        "family": f"Family::k{family.type_name}",
        "dtype": f"DataType::{DATA_TYPES[dtype].enumerator}",
        "pipeline": f"Pipeline::k{pipeline.upper()}",
        "head_dim_qk": bucket[0],
        "head_dim_v": bucket[1],
        "general": str(general).lower(),
    }


@dataclass(frozen=True)
class Helper:
    """A kernel that goes before or after the main one. It leaves every feature to the call."""

    kernel: str  # dot, extras, convert or sum_heads.
    family: Family
    dtype: str = "fp32"  # The extras and sum_heads serve every type.
    bucket: tuple[int, int] = _WIDEST

    header = "kiln/host/launch_backward_helpers.hpp"

    @property
    def general(self) -> bool:
        return self.bucket == _WIDEST

    def name_with(self, features: Features) -> str:
        """Its name, had it these features."""
        if self.kernel in ("extras", "sum_heads"):
            return f"fmha_bwd_{self.kernel}"
        qk, v = self.bucket
        head, mode = f"d{qk}_{self.dtype}_b64", f"{features.mode_name}_o2"
        if self.kernel == "dot":
            return f"fmha_bwd_dot_do_o_{head}x{v}_{mode}_psdv"
        deterministic = features.deterministic.spelled("deterministic")
        return f"fmha_bwd_convert_dq_{head}x{v}_{mode}_psd_{deterministic}"

    @property
    def symbol(self) -> str:
        return f"{self.name_with(ALL_DYNAMIC)}_{self.family.name}"

    @property
    def config(self) -> Config:
        return _config(self.kernel, self.family, self.dtype, "v2", self.bucket, self.general)

    @property
    def launcher(self) -> str:
        return f"launch_backward_{self.kernel}"


@dataclass(frozen=True)
class Instance:
    """A main kernel."""

    tile: Tile
    dtype: str
    features: Features = ALL_DYNAMIC
    general: bool = False
    generic_masks: bool = False

    @property
    def family(self) -> Family:
        return self.tile.family

    @property
    def name(self) -> str:
        """What a filter sees."""
        return next(self.names_with(self.features))

    def names_with(self, features: Features) -> Iterator[str]:
        """Its name, had it these features, and then the other spellings of that."""
        head = f"fmha_bwd_d{self.tile.head_dim_qk}_{self.dtype}_{features.mode_name}"
        tail = "ntrload_general" if self.general else "ntrload"
        for name in features.names(self.generic_masks):
            yield f"{head}_{_tile_name(self.tile)}_psskddv_{name}_{tail}"

    @cached_property
    def symbol(self) -> str:
        """What its file, its C++ type and the log call it."""
        return f"{self.name}_{self.family.name}"

    @property
    def config(self) -> Config:
        tile = self.tile
        return {
            **_config("main", self.family, self.dtype, tile.pipeline, tile.bucket, self.general),
            **{name: f"Feature::{each.value}" for name, each in self.features.values.items()},
            "block_m": tile.block_m,
            "block_n": tile.block_n,
            "waves": tile.waves,
            "stages": tile.stages,
            "blocks_per_cu": tile.blocks_per_cu,
            "held": tile.held,
            "columns": tile.columns,
            "speed": tile.speed,
        }

    @property
    def launcher(self) -> str:
        """The function template that starts it."""
        return f"launch_backward_{self.tile.schedule}"

    @property
    def header(self) -> str:
        """The launcher's."""
        pipeline = "portable" if self.tile.pipeline == "v2" else self.tile.schedule
        return f"kiln/host/launch_backward_{pipeline}.hpp"

    def helper(self, kernel: str) -> Helper:
        """The specialised one of its bucket."""
        return Helper(kernel, self.family, self.dtype, self.tile.bucket)


def _tile_name(tile: Tile) -> str:
    qk, v = tile.bucket
    wave_tile = (64, tile.block_m, 16) if tile.pipeline == "v3" else tile.family.wave_tile
    return (
        f"b{tile.block_m}x{tile.block_n}x{qk}x{v}x{tile.columns}_r1x{tile.waves}x1_"
        f"w{'x'.join(map(str, wave_tile))}_o{tile.blocks_per_cu}s{tile.stages}h{tile.held}"
    )


def instances_of(tile: Tile, generic_masks: bool) -> Iterator[Instance]:
    """Every main kernel that a row of the table can give."""
    for dtype in tile.dtypes:
        for features in features_of(tile):
            yield Instance(tile, dtype, features, generic_masks=generic_masks)
        if tile.backs_general:
            yield Instance(tile, dtype, general=True, generic_masks=generic_masks)
