"""Receipts: the subsets of the forward instances that go by a number or a name."""

from collections.abc import Callable
from dataclasses import dataclass

from codegen.forward.instance import DATA_TYPES, Feature, Instance

OFF, ON, DYNAMIC = Feature.OFF, Feature.ON, Feature.DYNAMIC


@dataclass(frozen=True)
class Receipt:
    # The calls that the receipt is for. General instances serve those that it does not specialise.
    covers: Callable[[Instance], bool] = lambda _: True
    specialises: Callable[[Instance], bool] = lambda _: True


def _is_lean(instance: Instance) -> bool:
    return instance.tile.lean and (instance.group_mode, instance.lse) != (ON, ON)


# The data types, group mode, mask and LSE that each bucket's rows are tested with. Together they
# hold every value of each; the two head sizes that models use most get both types.
_TESTED = {
    (32, 32): (("fp16",), ON, ON, ON),
    (64, 64): (DATA_TYPES, OFF, ON, OFF),
    (96, 128): (("bf16",), ON, OFF, ON),
    (128, 128): (DATA_TYPES, OFF, OFF, OFF),
    (192, 128): (("bf16",), OFF, ON, ON),
    (192, 192): (("fp16",), ON, ON, OFF),
    (256, 256): (("bf16",), OFF, OFF, ON),
}


def _is_tested(instance: Instance) -> bool:
    dtypes, group_mode, mask, lse = _TESTED.get(instance.tile.bucket, _TESTED[32, 32])
    return (
        instance.dtype in dtypes
        and instance.group_mode in (group_mode, DYNAMIC)
        and (instance.mask in (mask, DYNAMIC) or instance.tile.mask != "any")
        and instance.lse in (lse, DYNAMIC)
    )


# Several numbers differ only in features and data types that have no instances yet.
RECEIPTS = {
    **dict.fromkeys(("0", "1", "3", "4", "300", "400", "600"), Receipt()),
    "2": Receipt(covers=lambda instance: instance.lse is not OFF),
    "100": Receipt(covers=lambda instance: instance.group_mode is not ON),
    "200": Receipt(covers=lambda instance: instance.group_mode is not OFF),
    **dict.fromkeys(("800", "801"), Receipt(covers=lambda instance: instance.dtype == "fp32")),
    "888": Receipt(covers=lambda instance: instance.dtype.startswith("fp8")),
    "lean": Receipt(specialises=_is_lean),
    "test": Receipt(specialises=_is_tested),
}
