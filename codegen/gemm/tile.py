"""A row of GEMM's tile table, whose header explains the fields."""

from dataclasses import dataclass

from codegen.families import Family
from codegen.forward.features import Feature
from codegen.gemm.operands import Operands


@dataclass(frozen=True)
class Tile:
    family: Family
    pipeline: str
    types: tuple[Operands, ...]
    block_scales: Feature
    routed: Feature
    gated: Feature
    block_m: int
    block_n: int
    block_k: int
    waves: int
    stages: int
    blocks_per_cu: int
    speed: int
    general: bool
    lean: bool
    tested: tuple[Operands, ...]
    tensor_copies: bool
    slim: bool

    @property
    def features(self) -> dict[str, Feature]:
        """By their names in kiln::GemmConfig, and in its order."""
        return {"block_scales": self.block_scales, "routed": self.routed, "gated": self.gated}

    @property
    def schedule(self) -> str:
        """As in launch_gemm_<schedule>()."""
        if self.pipeline == "v2":
            return "portable"
        if self.slim:
            return "slim"
        return "scaled" if self.family.name in ("gfx950", "gfx1250") else "specialized"
