"""Narrows backward's kernels to those that a request asks for."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from codegen.backward.features import resolutions
from codegen.backward.instance import Helper, Instance, instances_of
from codegen.backward.receipts import RECEIPTS
from codegen.backward.tiles import Tile
from codegen.candidates import by_symbol, follow_trace, traced
from codegen.diagnostics import GeneratorError, report
from codegen.forward.features import OFF
from codegen.narrowing import check_unique, choose, with_head_dims
from codegen.request import Request


def select_instances(tiles: list[Tile], request: Request) -> list[Instance]:
    """The main kernels to build, in the order of their symbols. Only a trace can leave none."""
    tiles = with_head_dims([row for row in tiles if row.family in request.families], request, "bwd")
    instances = [each for tile in tiles for each in instances_of(tile, request.generic_masks)]
    check_unique(instances)

    receipt = RECEIPTS[request.receipt]
    covered = [
        each
        for each in instances
        if receipt.covers(each) and receipt.covers_features(each.features)
    ]
    if not covered:
        raise GeneratorError(
            f"--receipt {request.receipt} selects no instance of bwd in these buckets"
        )
    wanted = [instance for instance in covered if _passes_filter(instance, request)]
    chosen = choose(covered, wanted, receipt, request)
    _check_something_is_left(chosen, request, example=covered[0])
    return follow_trace("backward", instances, chosen, request)


def helpers_of(instances: list[Instance]) -> list[Helper]:
    """Those that the main kernels need, in the order of their symbols."""
    return by_symbol({helper for instance in instances for helper in _helpers_of(instance)})


def traced_helpers(tiles: list[Tile], request: Request) -> list[Helper]:
    """A call takes the best helper in the build, which may have come with another main kernel."""
    if not request.trace:
        return []
    own = [tile for tile in tiles if tile.family in request.families]
    every = [each for tile in own for each in instances_of(tile, request.generic_masks)]
    return traced("backward", helpers_of(every), request)


def _helpers_of(instance: Instance) -> Iterator[Helper]:
    yield Helper("extras", instance.family)
    yield Helper("sum_heads", instance.family)
    if instance.general:
        yield Helper("dot", instance.family, instance.dtype)
        return
    yield instance.helper("dot")
    if instance.features.deterministic is OFF or instance.tile.pipeline == "v3":
        yield instance.helper("convert")


def _patterns_of(request: Request) -> list[str]:
    """For the dot, convert and main kernels. A lone pattern is the main kernel's."""
    parts = request.pattern.split("@")
    parts = ["", "", *parts] if len(parts) == 1 else [*parts, ""][:3]
    return [part or "*" for part in parts]


def _passes_filter(instance: Instance, request: Request) -> bool:
    """An instance also answers to the names of those that it stands in for."""
    dot, convert, main = _patterns_of(request)
    aliases = resolutions(instance.features, partial=not instance.general)
    return any(
        any(fnmatchcase(name, main) for name in instance.names_with(each))
        and fnmatchcase(instance.helper("dot").name_with(each), dot)
        and fnmatchcase(instance.helper("convert").name_with(each), convert)
        for each in filter(RECEIPTS[request.receipt].covers_features, aliases)
    )


def _check_something_is_left(chosen: list[Instance], request: Request, example: Instance) -> None:
    asked = f"--filter '{request.pattern or '*'}' with --receipt {request.receipt}"
    if not chosen:
        helpers = (example.helper(each).name_with(example.features) for each in ("dot", "convert"))
        raise GeneratorError(
            f"{asked} matches no instance of bwd. Each pattern must match a whole name, as in "
            f"{'@'.join((*helpers, example.name))}"
        )
    for family in request.families:
        if all(instance.family != family for instance in chosen):
            report("warning", f"{asked} matches no instance of bwd for {family.name}")
