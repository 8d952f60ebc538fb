"""The instances among which the dispatcher could choose for a trace's calls.

Nothing here ranks them: lengths, alignment and the chip do that at run time. Of the dispatcher it
assumes only that a kernel loses to one of its own kind with a tighter bucket, if that serves the
call's features too. test/python/test_trace_choices.py holds the real selectors to that.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from codegen.data_types import DATA_TYPES
from codegen.request import Request
from codegen.trace import Call

Config = Mapping[str, str | int]  # What the dispatcher knows of an instance, as C++.
Bucket = tuple[int, int]


class _Kernel(Protocol):
    @property
    def symbol(self) -> str: ...
    @property
    def general(self) -> bool: ...
    @property
    def config(self) -> Config: ...
    @property
    def launcher(self) -> str: ...


Kernel = TypeVar("Kernel", bound=_Kernel)

_WIDEST = (512, 512)  # Its general instances walk along the head, and so take a latent one too.


class CompiledIn(NamedTuple):
    """The features that an instance does not leave to the call. A trace has the config's names."""

    on: set[str]
    off: set[str]

    @classmethod
    def of(cls, config: Config) -> "CompiledIn":
        on = {name for name, value in config.items() if value == "Feature::kOn"}
        off = {name for name, value in config.items() if value == "Feature::kOff"}
        return cls(on | {"latent"} if config.get("latent") == "true" else on, off)

    def serves(self, call: Call) -> bool:
        return self.on <= call.features and self.off.isdisjoint(call.features)


def _types_of(config: Config) -> tuple[object, object]:
    return config["dtype"], config.get("kv_dtype", config["dtype"])


def _bucket_of(config: Config) -> Bucket:
    return int(config["head_dim_qk"]), int(config["head_dim_v"])


def _holds(wide: Bucket, narrow: Bucket) -> bool:
    return wide[0] >= narrow[0] and wide[1] >= narrow[1]


class AttentionIndex(Generic[Kernel]):
    """Forward's or backward's instances, by their types and then by their kind."""

    def __init__(self, instances: Iterable[Kernel]) -> None:
        self._kinds: dict[object, dict[object, list[tuple[Kernel, Bucket, CompiledIn]]]] = {}
        for instance in instances:
            config = instance.config
            kind = config["family"], instance.launcher, instance.general, config.get("latent")
            entry = instance, _bucket_of(config), CompiledIn.of(config)
            self._kinds.setdefault(_types_of(config), {}).setdefault(kind, []).append(entry)

    def candidates(self, call: Call) -> Iterator[Kernel]:
        yield from self.tightest(call)
        if call.name == "attention":  # It may leave its short sequences to the decode kernel.
            yield from self.tightest(replace(call, features=call.features | {"skip"}))

    def tightest(self, call: Call) -> Iterator[Kernel]:
        """Of each kind, those that serve the call in the least room."""
        dtypes = call.dtype, call.kv_dtype or call.dtype
        types = tuple(f"DataType::{DATA_TYPES[each].enumerator}" for each in dtypes)
        heads = call.head_dim_qk, call.head_dim_v
        for kind in self._kinds.get(types, {}).values():
            serving = [
                (instance, bucket)
                for instance, bucket, features in kind
                if features.serves(call)
                and (_holds(bucket, heads) or (bucket == _WIDEST and instance.general))
            ]
            buckets = {bucket for _, bucket in serving}
            for instance, own in serving:
                if not any(_holds(own, other) for other in buckets - {own}):
                    yield instance


def _last_resorts(instances: list[Kernel]) -> list[Kernel]:
    """The fewest that leave no call without a kernel. For an 8-bit cache they are decode's."""

    def takes_every_call(config: Config) -> bool:
        dtype, kv_dtype = _types_of(config)
        decodes = config.get("decode") == "true" and config["latent"] == "false"
        return config["general"] == "true" or (decodes and kv_dtype != dtype)

    groups = defaultdict(list)
    for instance in instances:
        if takes_every_call(config := instance.config):
            groups[config["family"], _types_of(config)].append((instance, _bucket_of(config)))
    return [
        instance
        for group in groups.values()
        for instance, own in group
        if not any(other != own and _holds(other, own) for _, other in group)
    ]


def traced(name: str, instances: list[Kernel], request: Request) -> list[Kernel]:
    """The candidates of the trace's calls of that name."""
    calls = [call for call in request.trace if call.name == name]
    if not calls:
        return []
    allowed = (each for each in instances if request.general_instances or not each.general)
    index = AttentionIndex(allowed)
    return [instance for call in calls for instance in index.candidates(call)]


def follow_trace(
    name: str, instances: list[Kernel], chosen: list[Kernel], request: Request
) -> list[Kernel]:
    """With a trace, its candidates and the last resorts among the chosen; else all the chosen."""
    if request.trace:
        last_resorts = _last_resorts(chosen) if request.general_instances else []
        chosen = traced(name, instances, request) + last_resorts
    return by_symbol(chosen)


def by_symbol(instances: Iterable[Kernel]) -> list[Kernel]:
    """Each once, and in order."""
    found = {instance.symbol: instance for instance in instances}
    return [found[symbol] for symbol in sorted(found)]
