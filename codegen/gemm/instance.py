"""A GEMM kernel: its record, its names, and its kiln::GemmConfig."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from codegen.families import Family
from codegen.forward.features import DYNAMIC, OFF, ON, Feature
from codegen.gemm.operands import Operands, as_cpp
from codegen.gemm.tile import Tile

_FEATURE_WORDS = ("blockscale", "routed", "gated")


@dataclass(frozen=True)
class Instance:
    tile: Tile
    operands: Operands

    @property
    def family(self) -> Family:
        return self.tile.family

    @property
    def general(self) -> bool:
        return self.tile.general

    @property
    def name(self) -> str:
        return self._name_with(self.operands, self.tile.features.values())

    @property
    def names(self) -> Iterator[str]:
        """What a filter sees: its name, and those of the instances that it stands in for."""
        choices = (
            (each, OFF, ON) if each is DYNAMIC else (each,) for each in self.tile.features.values()
        )
        for features, operands in product(product(*choices), (self.operands, *self.operands.calls)):
            yield self._name_with(operands, features)

    @property
    def symbol(self) -> str:
        """What its file, its C++ type and the log call it."""
        return f"{self.name}_{self.family.name}"

    @property
    def config(self) -> dict[str, str | int]:
        """In the order of the struct, and as C++."""
        tile = self.tile
        return {
            "family": f"Family::k{self.family.type_name}",
            "a_dtype": as_cpp(self.operands.a),
            "w_dtype": as_cpp(self.operands.w),
            "pipeline": f"Pipeline::k{tile.pipeline.upper()}",
            "general": str(tile.general).lower(),
            **{name: f"Feature::{each.value}" for name, each in tile.features.items()},
            "block_m": tile.block_m,
            "block_n": tile.block_n,
            "block_k": tile.block_k,
            "waves": tile.waves,
            "stages": tile.stages,
            "blocks_per_cu": tile.blocks_per_cu,
            "speed": tile.speed,
            "mx": str(self.operands.is_mx).lower(),
            "tensor_copies": str(tile.tensor_copies).lower(),
            "slim": str(tile.slim).lower(),
        }

    @property
    def launcher(self) -> str:
        """The function template that starts it."""
        return f"launch_gemm_{self.tile.schedule}"

    @property
    def header(self) -> str:
        """The launcher's."""
        return f"kiln/host/{self.launcher}.hpp"

    def _name_with(self, operands: Operands, features: Iterable[Feature]) -> str:
        tile = self.tile
        kind = "tdm_" if tile.tensor_copies else "slim_" if tile.slim else ""
        parts = [
            f"flatmm_{operands.name}_b{tile.block_m}x{tile.block_n}x{tile.block_k}",
            f"r{tile.waves}_o{tile.blocks_per_cu}s{tile.stages}",
            kind + tile.pipeline,
            *(each.spelled(word) for each, word in zip(features, _FEATURE_WORDS, strict=True)),
        ]
        return "_".join([*parts, "general"] if tile.general else parts)
