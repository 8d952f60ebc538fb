"""A receipt: the subset of an API's instances that goes by a number or a name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Instance = TypeVar("Instance")
Features = TypeVar("Features")


@dataclass(frozen=True)
class Receipt(Generic[Instance, Features]):
    # The calls that the receipt is for. General instances serve those that it does not specialise.
    covers: Callable[[Instance], bool] = lambda _: True
    covers_features: Callable[[Features], bool] = lambda _: True
    specialises: Callable[[Instance], bool] = lambda _: True
    # General instances that are left out if a wider one takes their calls.
    spares: Callable[[Instance], bool] = lambda _: False
    # If not 0, it keeps only so many specialised instances of each family, and no general one.
    draws: int = 0


def without(**refused: object) -> Callable[[object], bool]:
    return lambda features: all(getattr(features, name) is not refused[name] for name in refused)
