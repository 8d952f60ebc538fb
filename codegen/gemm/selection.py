"""Narrows GEMM's kernels to those that a request asks for."""

from dataclasses import replace

from codegen.candidates import CompiledIn, by_symbol
from codegen.diagnostics import GeneratorError, report
from codegen.gemm.instance import Instance
from codegen.gemm.operands import ALL_CALLS, MX_CALLS
from codegen.gemm.tile import Tile
from codegen.narrowing import check_unique, draw
from codegen.request import Request
from codegen.trace import Call


def _is_in_receipt(instance: Instance, receipt: str) -> bool:
    """The numbered receipts are subsets of attention, and keep all of GEMM."""
    if receipt == "test":
        return instance.operands in instance.tile.tested
    return instance.tile.lean or receipt != "lean"


def serves(instance: Instance, call: Call) -> bool:
    """GEMM has no buckets, so each instance that does is one of the call's candidates."""
    return call.operands in instance.operands.calls and CompiledIn.of(instance.config).serves(call)


def _check_every_call_is_served(generals: list[Instance], request: Request) -> None:
    for family in request.families:
        served = {
            pair for each in generals if each.family == family for pair in each.operands.calls
        }
        if missing := [pair.name for pair in ALL_CALLS + MX_CALLS if pair not in served]:
            raise GeneratorError(
                f"the tile table has no general row of {family.name} for {', '.join(missing)}"
            )


def select_instances(tiles: list[Tile], request: Request) -> list[Instance]:
    """The kernels to build, in the order of their symbols. Only a trace can leave none."""
    instances = [
        Instance(tile, operands)
        for tile in tiles
        if tile.family in request.families
        for operands in tile.types
    ]
    check_unique(instances)
    generals = [each for each in instances if each.general]
    _check_every_call_is_served(generals, request)

    wanted = [each for each in instances if request.matches_any(each.names)]
    chosen = [each for each in wanted if not each.general and _is_in_receipt(each, request.receipt)]
    if request.receipt == "sample":
        chosen = draw(chosen, 1, request)
    elif request.general_instances and wanted:
        chosen += generals

    asked = f"--filter '{request.pattern or '*'}' with --receipt {request.receipt}"
    if not chosen:
        raise GeneratorError(
            f"{asked} matches no instance of flatmm. A pattern must match a whole name, such as "
            f"{instances[-1].name}"
        )
    for family in request.families:
        if all(instance.family != family for instance in chosen):
            report("warning", f"{asked} matches no instance of flatmm for {family.name}")
    if request.trace:
        calls = [call for call in request.trace if call.name == "gemm"]
        # A weight is packed in its device's own kind of FP8, and the trace may be another chip's.
        calls += [replace(call, **call.operands.other_kind._asdict()) for call in calls]
        chosen = [each for each in chosen if each.general] + [
            each for each in instances if not each.general and any(serves(each, c) for c in calls)
        ]
    return by_symbol(chosen)
