"""Receipts: the subsets of backward's main kernels that go by a number or a name."""

from codegen.backward.features import Features
from codegen.backward.instance import Instance
from codegen.data_types import HALF
from codegen.forward.features import OFF, ON
from codegen.receipt import Receipt, without

_Receipt = Receipt[Instance, Features]


def _is_half(instance: Instance) -> bool:
    return instance.dtype in HALF


def _is_fp32(instance: Instance) -> bool:
    return instance.dtype == "fp32"


def _has_equal_heads(instance: Instance) -> bool:
    return _is_half(instance) and instance.tile.head_dim_qk == instance.tile.head_dim_v


def _is_lean(instance: Instance) -> bool:
    return instance.tile.lean and instance.features.is_plain


# What is compiled in for the tests, by family and head size. Each way to dQ meets each layout of
# lanes, and AMD's compile-time features are each on somewhere.
_TESTED = {
    ("gfx9", 32): ("fp16", Features(mask=ON, alibi=ON, deterministic=ON)),
    ("gfx9", 64): ("fp16", Features(mask=ON)),
    ("gfx9", 128): ("bf16", Features()),
    ("gfx950", 64): ("fp16", Features(group_mode=ON, mask=ON, bias=ON, dbias=ON, dropout=ON)),
    ("gfx950", 128): ("bf16", Features(mask=ON)),
    ("gfx12", 128): ("bf16", Features(group_mode=ON, mask=ON)),
    ("gfx1250", 128): ("bf16", Features(mask=ON)),
    ("sm80", 64): ("fp16", Features()),
    ("sm80", 128): ("bf16", Features()),
    ("sm90", 128): ("bf16", Features()),
}
# Each way to share the keys among the groups, with and without the features.
_TESTED_V3 = {
    (64, 64, "fp16", "plain"),
    (128, 128, "bf16", "all"),
    (192, 128, "fp16", "plain"),
    (256, 256, "bf16", "plain"),
}


def _is_tested(instance: Instance) -> bool:
    tile = instance.tile
    if tile.pipeline == "v3":
        return (*tile.bucket, instance.dtype, tile.features) in _TESTED_V3
    dtype, call = _TESTED.get((tile.family.name, tile.head_dim_qk), ("", Features()))
    return instance.dtype == dtype and instance.features.serves(call)


def _is_spared_by_tests(general: Instance) -> bool:
    """Whole heads are tested in one bucket and type. The chunked kernel takes the rest."""
    return (general.tile.bucket, general.dtype) != ((128, 128), "bf16")


RECEIPTS: dict[str, _Receipt] = {
    **dict.fromkeys(("0", "1", "100", "200", "600", "888"), _Receipt(_is_half)),
    "2": _Receipt(_has_equal_heads, without(bias=ON)),
    "3": _Receipt(_has_equal_heads, without(bias=ON, deterministic=ON)),
    "4": _Receipt(_has_equal_heads, without(alibi=ON, deterministic=ON)),
    "300": _Receipt(_is_half, without(group_mode=ON)),
    "400": _Receipt(_is_half, without(group_mode=OFF)),
    "800": _Receipt(_is_fp32),
    "801": _Receipt(_is_fp32, lambda features: features.serves(Features())),
    "all": _Receipt(),
    "lean": _Receipt(specialises=_is_lean, spares=lambda general: not general.tile.lean),
    "test": _Receipt(specialises=_is_tested, spares=_is_spared_by_tests),
    "sample": _Receipt(draws=1),
}
