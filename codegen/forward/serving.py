"""The instances of pagedkv_prefill and fwd_splitkv: forward's kernels, with pages or splits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codegen.data_types import FP8, HALF
from codegen.forward.features import ALL_DYNAMIC, DYNAMIC, OFF, ON, Feature, Features, features_of
from codegen.forward.instance import Instance
from codegen.forward.tiles import Tile


def _without_dropout(tile: Tile, generic_masks: bool) -> Iterator[Features]:
    for features in features_of(tile, generic_masks):
        if features.dropout is not ON:
            yield replace(features, dropout=OFF)


@dataclass(frozen=True)
class _ServingInstance(Instance):
    paging: Feature = field(kw_only=True)

    @property
    def paged(self) -> Feature:
        return self.paging

    def _tails(self) -> Iterator[str]:
        scaled = "nsquant" if self.kv_dtype == self.dtype else "squant"
        for paged in (DYNAMIC, ON, OFF) if self.paged is DYNAMIC else (self.paged,):
            yield f"{scaled}_{paged.spelled('pagedkv')}"


@dataclass(frozen=True)
class PagedInstance(_ServingInstance):
    """A general one reads the family's own E4M3 under bf16 queries."""

    API = "pagedkv_prefill"
    STEM = "fmha_fwd_pagedkv"
    WORDS = ("soft_cap", "bias", "mask", "lse", "skip")
    V2_WORD = "qr_pagedkv"

    @classmethod
    def of(cls, tile: Tile, generic_masks: bool) -> Iterator[Instance]:
        # Hopper's v3 reads pages in fwd's own instances.
        if tile.dtypes == HALF and tile.schedule != "specialized":
            for features in _without_dropout(tile, generic_masks):
                yield from (cls(tile, dtype, features, paging=ON) for dtype in HALF)
        if tile.backs_general and tile.dtypes[0] in FP8:
            features = replace(ALL_DYNAMIC, dropout=OFF)
            yield cls(tile, "bf16", features, general=True, paging=DYNAMIC)

    @property
    def kv_dtype(self) -> str:
        return self.tile.dtypes[0] if self.general else self.dtype


@dataclass(frozen=True)
class SplitInstance(_ServingInstance):
    API = "fwd_splitkv"
    STEM = "fmha_fwd_splitkv"
    WORDS = ("soft_cap", "bias", "mask", "lse")

    @classmethod
    def of(cls, tile: Tile, generic_masks: bool) -> Iterator[Instance]:
        if tile.dtypes != HALF or (tile.schedule == "specialized" and tile.features != "scores"):
            return
        pagings = (OFF, ON) if tile.family.crosses_features else (DYNAMIC,)
        for features in _without_dropout(tile, generic_masks):
            if features.skip is not ON and features.lse is not OFF:
                own = replace(features, lse=ON, skip=OFF)
                yield from (
                    cls(tile, dtype, own, paging=each) for dtype in HALF for each in pagings
                )

    @property
    def split(self) -> Feature:
        """flash-attention sends unsplit paged calls here too, and builds no pagedkv_prefill."""
        return DYNAMIC if self.paged is ON else ON

    @property
    def config(self) -> dict[str, str | int]:
        """The name's LSE is that of the parts. The call's own is optional."""
        return super().config | {"lse": f"Feature::{DYNAMIC.value}"}
