"""The features that a name spells, and their combinations that a row of the tile table gives."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from itertools import product

from codegen.backward.tiles import Tile
from codegen.forward.features import BIAS_WORDS, DYNAMIC, MODE_WORDS, OFF, ON, Feature


@dataclass(frozen=True)
class Features:
    """The fields of kiln::BackwardConfig that are features, in its order."""

    group_mode: Feature = OFF
    mask: Feature = OFF
    soft_cap: Feature = OFF  # Upstream has none, and no name says it. It goes with a dynamic ALiBi.
    bias: Feature = OFF
    dbias: Feature = OFF
    alibi: Feature = OFF
    dropout: Feature = OFF
    deterministic: Feature = OFF

    @property
    def values(self) -> dict[str, Feature]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def is_plain(self) -> bool:
        return ON not in (self.bias, self.alibi, self.dropout)

    @property
    def mode_name(self) -> str:
        return MODE_WORDS[self.group_mode]

    def names(self, generic_masks: bool) -> Iterator[str]:
        """All but the mode, in each spelling. The kernels have one mask and one dropout."""
        is_generic = generic_masks and self.mask is ON
        masks = ("mc", "mg") if is_generic else (self.mask.spelled("mask"),)
        dropouts = ("dropout_wg16", "dropout_wg16_storerandval")
        bias = f"{BIAS_WORDS[self.bias, self.alibi]}_{self.dbias.spelled('dbias')}"
        for mask, dropout in product(
            masks, dropouts if self.dropout is ON else (self.dropout.spelled("dropout"),)
        ):
            yield f"{bias}_{mask}_{dropout}_{self.deterministic.spelled('deterministic')}"

    def serves(self, call: "Features") -> bool:
        return all(own in (call.values[name], DYNAMIC) for name, own in self.values.items())


ALL_DYNAMIC = Features(*(DYNAMIC,) * 8)


@cache
def _combinations(*choices: tuple[Feature, ...]) -> tuple[Features, ...]:
    """Those that have a name, from the values that each field may take."""
    return tuple(
        each
        for each in (Features(*values) for values in product(*choices))
        if (each.bias, each.alibi) in BIAS_WORDS and (each.dbias is OFF or each.bias is each.dbias)
    )


def resolutions(features: Features, *, partial: bool) -> tuple[Features, ...]:
    """Itself, and with its dynamic features made off or on: all, or if `partial`, any of them."""
    resolved = (OFF, ON, DYNAMIC) if partial else (OFF, ON)
    return features, *_combinations(
        *(
            resolved if value is DYNAMIC and name != "soft_cap" else (value,)
            for name, value in features.values.items()
        )
    )


def features_of(tile: Tile) -> tuple[Features, ...]:
    """The features of a row's specialised instances."""
    if tile.features == "none":
        return ()
    crosses = tile.family.crosses_features
    either = (OFF, ON) if crosses else (DYNAMIC,)
    cheap = (OFF,) if tile.features == "plain" else either
    costly = either if tile.features in ("all", "costly") else (OFF,)
    bias = costly if tile.pipeline == "v2" else (OFF,)
    cap = (OFF,) if crosses else cheap
    # v2's deterministic kernels are other kernels.
    deterministic = (OFF, ON) if tile.pipeline == "v2" else either
    found = _combinations(either, either, cap, bias, bias, cheap, costly, deterministic)
    if tile.features == "costly":
        found = tuple(each for each in found if (each.bias, each.dropout) != (OFF, OFF))
    return tuple(each for each in found if crosses or each.dbias is each.bias)
