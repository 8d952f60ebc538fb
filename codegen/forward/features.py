"""The features that a name spells, and their combinations that a row of the tile table gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from itertools import product

from codegen.forward.tiles import Tile


class Feature(Enum):
    """Mirrors kiln::Feature."""

    OFF = "kOff"
    ON = "kOn"
    DYNAMIC = "kDynamic"

    def spelled(self, word: str) -> str:
        return {OFF: "n", ON: "", DYNAMIC: "any"}[self] + word


OFF, ON, DYNAMIC = Feature.OFF, Feature.ON, Feature.DYNAMIC

MODE_WORDS = {OFF: "batch", ON: "group", DYNAMIC: "anymode"}
# The elementwise bias and ALiBi share a part of the name.
BIAS_WORDS = {
    (OFF, OFF): "nbias",
    (ON, OFF): "bias",
    (OFF, ON): "alibi",
    (OFF, DYNAMIC): "anyalibi",
    (DYNAMIC, DYNAMIC): "anybias",
}
# The fields of Features that are fields of kiln::ForwardConfig, in the order of both.
FEATURE_NAMES = ("group_mode", "mask", "lse", "soft_cap", "bias", "alibi", "dropout", "skip")


@dataclass(frozen=True)
class Features:
    group_mode: Feature = OFF
    mask: Feature = OFF
    lse: Feature = OFF
    soft_cap: Feature = OFF
    bias: Feature = OFF
    alibi: Feature = OFF
    dropout: Feature = OFF
    skip: Feature = OFF
    mask_word: str = "mask"  # The kernel has one mask, which serves under each of its names.

    @property
    def values(self) -> tuple[Feature, ...]:
        return tuple(getattr(self, name) for name in FEATURE_NAMES)

    @property
    def is_plain(self) -> bool:
        """Whether it serves calls that have no more than a mode, a mask and LSE."""
        return ON not in (self.soft_cap, self.bias, self.alibi, self.dropout, self.skip)

    @cached_property
    def mode_name(self) -> str:
        return MODE_WORDS[self.group_mode]

    @cached_property
    def words(self) -> dict[str, str]:
        """The parts of a name, but for the mode, which comes earlier in it."""
        return {
            "soft_cap": self.soft_cap.spelled("logits"),
            "bias": BIAS_WORDS[self.bias, self.alibi],
            "mask": self.mask.spelled(self.mask_word),
            "lse": self.lse.spelled("lse"),
            "dropout": self.dropout.spelled("dropout"),
            "skip": self.skip.spelled("skip"),
        }

    @property
    def name(self) -> str:
        return "_".join(self.words.values())

    def serves(self, call: "Features") -> bool:
        return all(
            own in (wanted, DYNAMIC) for own, wanted in zip(self.values, call.values, strict=True)
        )


ALL_DYNAMIC = Features(*(DYNAMIC,) * 8)


@cache
def _combinations(
    choices: tuple[tuple[Feature, ...], ...], generic_masks: bool
) -> tuple[Features, ...]:
    """Those that have a name, from the values that each of FEATURE_NAMES may take."""
    words = ("mc", "mg") if generic_masks else ("mask",)
    return tuple(
        Features(group_mode, mask, lse, soft_cap, bias, alibi, dropout, skip, word)
        for group_mode, mask, lse, soft_cap, bias, alibi, dropout, skip in product(*choices)
        if (bias, alibi) in BIAS_WORDS
        for word in (words if mask is ON else ("mask",))
    )


def resolutions(features: Features, generic_masks: bool, *, partial: bool) -> tuple[Features, ...]:
    """Itself, and with its dynamic features made off or on: all, or if `partial`, any of them."""
    if DYNAMIC not in features.values:
        return (features,)
    resolved = (OFF, ON, DYNAMIC) if partial else (OFF, ON)
    choices = tuple(resolved if value is DYNAMIC else (value,) for value in features.values)
    return features, *_combinations(choices, generic_masks)


def _is_worth_a_kernel(features: Features) -> bool:
    """General instances serve the rest: a cap together with a bias, and skipping in batch mode."""
    if features.soft_cap is ON and ON in (features.bias, features.alibi):
        return False
    return not (features.skip is ON and features.group_mode is OFF)


def _spills(tile: Tile, features: Features) -> bool:
    """On gfx908, which shares gfx9's list. With fewer keys a step, its loads no longer overlap."""
    return (tile.family.name, tile.head_dim_qk, features.dropout) == ("gfx9", 256, ON)


def features_of(tile: Tile, generic_masks: bool) -> Iterator[Features]:
    """The features of a row's specialised instances."""
    if tile.features == "none":
        return iter(())
    either = (OFF, ON) if tile.family.crosses_features else (DYNAMIC,)
    mask = {"off": (OFF,), "on": (ON,), "any": either}[tile.mask]
    if tile.features in ("cap", "alibi"):
        cap, alibi = (ON, OFF) if tile.features == "cap" else (OFF, ON)
        only = (either, mask, either, (cap,), (OFF,), (alibi,), (OFF,), either)
        return filter(_is_worth_a_kernel, _combinations(only, generic_masks))
    lse = (OFF,) if tile.features == "bare" else either
    cheap = (OFF,) if tile.features in ("bare", "plain") else either
    costly = either if tile.features in ("all", "costly") else (OFF,)
    # Read at run time, skipping is one test for each tile. A batch with decoding in it needs that.
    skip = cheap if tile.family.crosses_features else either
    choices = (either, mask, lse, cheap, costly, cheap, costly, skip)
    worthwhile = (
        each
        for each in _combinations(choices, generic_masks)
        if _is_worth_a_kernel(each) and not _spills(tile, each)
    )
    if tile.features == "costly":
        return (each for each in worthwhile if (each.bias, each.dropout) != (OFF, OFF))
    return worthwhile
