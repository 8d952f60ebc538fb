"""Receipts: the subsets of the forward instances that go by a number or a name."""

from dataclasses import replace

from codegen.data_types import FP8, HALF
from codegen.forward.features import DYNAMIC, OFF, ON, Feature, Features
from codegen.forward.instance import Instance
from codegen.receipt import Receipt, without

ForwardReceipt = Receipt[Instance, Features]


def _is_half(instance: Instance) -> bool:
    return instance.dtype in HALF


def _is_fp32(instance: Instance) -> bool:
    return instance.dtype == "fp32"


def _is_usual_fp8(instance: Instance) -> bool:
    """Upstream's FP8 receipts have head sizes 128 and 192, which these buckets hold."""
    return instance.dtype in FP8 and instance.tile.head_dim_qk in (128, 192, 256)


def _is_half_or_usual_fp8(instance: Instance) -> bool:
    return _is_half(instance) or _is_usual_fp8(instance)


def _is_lean(instance: Instance) -> bool:
    features = instance.features
    is_common = features.is_plain or instance.tile.features in ("cap", "alibi")
    return instance.tile.lean and is_common and (features.group_mode, features.lse) != (ON, ON)


# The data types and features that each bucket's rows are tested with. Together they hold every
# value of the mode, the mask and LSE; the two head sizes that models use most get both types.
_TESTED = {
    (32, 32): (("fp16",), Features(group_mode=ON, mask=ON, lse=ON)),
    (64, 64): (HALF, Features(mask=ON)),
    (96, 128): (("bf16",), Features(group_mode=ON, lse=ON)),
    (128, 128): (HALF, Features()),
    (192, 128): (("bf16",), Features(mask=ON, lse=ON)),
    (192, 192): (("fp16",), Features(group_mode=ON, mask=ON)),
    (256, 256): (("bf16",), Features(lse=ON)),
}
# The other features are compiled in for a few families, pipelines, buckets and data types.
_ALSO_TESTED = {
    ("gfx9", "v2", (64, 64), "fp16"): (
        Features(group_mode=ON, mask=ON, soft_cap=ON, skip=ON),
        Features(mask=ON, lse=ON, alibi=ON),
    ),
    ("gfx9", "v2", (64, 64), "bf16"): (Features(lse=ON, bias=ON, dropout=ON),),
    # No bucket of this pipeline is otherwise tested in group mode.
    ("gfx950", "v3", (64, 64), "fp16"): (
        Features(group_mode=ON, lse=ON),
        Features(group_mode=ON, mask=ON, lse=ON),
    ),
    ("gfx950", "v3", (64, 64), "bf16"): (Features(group_mode=ON, mask=ON, alibi=ON, skip=ON),),
}


def _is_tested(instance: Instance) -> bool:
    tile = instance.tile
    dtypes, usual = _TESTED.get(tile.bucket, _TESTED[32, 32])
    if tile.dtypes != HALF:
        dtypes = tile.dtypes
    if tile.mask != "any":
        usual = replace(usual, mask=instance.features.mask)
    if tile.features in ("cap", "alibi"):
        usual = replace(usual, soft_cap=instance.features.soft_cap, alibi=instance.features.alibi)
        dtypes = dtypes[-1:]
    if tile.features == "costly":
        usual = replace(usual, bias=ON, dropout=ON)
        dtypes = dtypes[:1]
    calls = _ALSO_TESTED.get((tile.family.name, tile.pipeline, tile.bucket, instance.dtype), ())
    return any(
        map(instance.features.serves, (usual, *calls) if instance.dtype in dtypes else calls)
    )


def _is_spared_by_lean(general: Instance) -> bool:
    return general.tile.features == "none" and not general.tile.lean


def _is_spared_by_tests(general: Instance) -> bool:
    """Keeping one bucket of these shortens the build. On gfx12 specialised ones test the rest."""
    tile = general.tile
    keeps_one = tile.features == "none" or tile.family.name in ("gfx12", "gfx1250")
    return _is_spared_by_lean(general) or (keeps_one and tile.bucket != (128, 128))


_FORWARD = {
    **dict.fromkeys(
        ("0", "1", "300", "400"), ForwardReceipt(lambda instance: not _is_fp32(instance))
    ),
    "2": ForwardReceipt(_is_half, without(bias=ON, skip=ON, soft_cap=ON, lse=OFF)),
    "3": ForwardReceipt(_is_half, without(bias=ON, skip=ON)),
    "4": ForwardReceipt(_is_half, without(alibi=ON, skip=ON, soft_cap=ON)),
    "100": ForwardReceipt(_is_half_or_usual_fp8, without(group_mode=ON)),
    "200": ForwardReceipt(_is_half_or_usual_fp8, without(group_mode=OFF)),
    "600": ForwardReceipt(_is_half_or_usual_fp8),
    "800": ForwardReceipt(_is_fp32, without(soft_cap=ON, skip=ON)),
    "801": ForwardReceipt(
        lambda instance: _is_fp32(instance) and instance.tile.head_dim_qk <= 128,
        lambda features: features.serves(Features()),
    ),
    "888": ForwardReceipt(_is_usual_fp8),
    "all": ForwardReceipt(),
    "lean": ForwardReceipt(specialises=_is_lean, spares=_is_spared_by_lean),
    "test": ForwardReceipt(specialises=_is_tested, spares=_is_spared_by_tests),
    "sample": ForwardReceipt(draws=3),
}


def _is_lean_for_pages(instance: Instance) -> bool:
    """Prefill from a cache is causal, and skips the sequences that the decode kernel takes."""
    whole = replace(instance, features=replace(instance.features, skip=OFF))
    return instance.general or (_is_lean(whole) and instance.features.mask is not OFF)


def _is_lean_for_splits(instance: Instance) -> bool:
    """Few calls that are split on request have queries enough for these kernels."""
    return instance.tile.schedule == "specialized" and instance.tile.bucket == (128, 128)


def _tested(*kernels: tuple[str, str, int, int, Feature]) -> ForwardReceipt:
    """By family, pipeline, head size, block_m and paging. General instances test the rest."""

    def covers(instance: Instance) -> bool:
        tile = instance.tile
        kernel = tile.family.name, tile.pipeline, tile.head_dim_qk, tile.block_m, instance.paged
        serves = instance.features.serves(Features(group_mode=ON, mask=ON, lse=ON))
        return kernel in kernels and instance.dtype == "bf16" and serves

    return ForwardReceipt(covers)


_PAGED = {
    **{name: _FORWARD[name] for name in ("0", "2", "3", "4", "100", "200", "600", "800", "801")},
    "all": ForwardReceipt(),
    "lean": ForwardReceipt(_is_lean_for_pages),
    "sample": ForwardReceipt(draws=1),
    "test": _tested(
        ("gfx9", "v2", 64, 128, ON),
        ("gfx9", "v2", 128, 128, DYNAMIC),
        ("gfx950", "v3", 64, 256, ON),
        ("gfx950", "v3", 128, 256, ON),
        ("sm80", "v2", 64, 128, ON),
    ),
}
_SPLIT = {
    **{name: _FORWARD[name] for name in ("0", "2", "4", "200", "600", "800", "801")},
    "all": ForwardReceipt(),
    "lean": ForwardReceipt(_is_lean_for_splits),
    "sample": ForwardReceipt(draws=1),
    "test": _tested(
        ("gfx12", "v2", 64, 128, ON),
        ("gfx950", "v3", 64, 256, OFF),
        ("sm90", "v3", 64, 128, DYNAMIC),
        ("sm90", "v3", 256, 128, DYNAMIC),
    ),
}


# By family, the queries' type, the cache's type and the head size.
_TESTED_DECODE = {
    ("gfx9", "fp16", "fp16", 128),
    ("gfx9", "bf16", "e4m3fnuz", 128),
    ("gfx9", "bf16", "bf16", 576),
    ("gfx950", "bf16", "bf16", 128),
    ("gfx950", "fp16", "e5m2", 576),
    ("gfx12", "bf16", "bf16", 128),
    ("gfx12", "bf16", "e4m3", 128),
    ("gfx1250", "fp16", "fp16", 64),
    ("gfx1250", "bf16", "e4m3", 128),
    ("sm80", "fp16", "fp16", 64),
    ("sm90", "fp16", "fp16", 64),
    ("sm90", "fp16", "e4m3", 64),
    ("sm90", "bf16", "bf16", 128),
    ("sm90", "bf16", "e4m3", 128),
    ("sm90", "bf16", "bf16", 576),
}
# Upstream's calls have no 8-bit cache under 16-bit queries, and no latent head.
_DECODE: dict[str, ForwardReceipt] = {
    "0": Receipt(),
    "sample": Receipt(draws=1),
    **dict.fromkeys(
        ("2", "4", "200", "600"),
        Receipt(lambda each: each.kv_dtype == each.dtype and each.tile.head_dim_qk <= 256),
    ),
    **dict.fromkeys(("800", "801"), Receipt(_is_fp32)),
    "test": Receipt(
        lambda each: (
            (each.tile.family.name, each.dtype, each.kv_dtype, each.tile.head_dim_qk)
            in _TESTED_DECODE
        )
    ),
}


def receipt_for(api: str, name: str) -> ForwardReceipt:
    """One that the API does not heed acts as 0."""
    receipts = {
        "fwd": _FORWARD,
        "pagedkv_prefill": _PAGED,
        "fwd_splitkv": _SPLIT,
        "decode": _DECODE,
    }[api]
    return receipts.get(name, receipts["0"])
