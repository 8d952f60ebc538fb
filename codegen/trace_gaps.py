"""Warns of a trace's calls that a run of the generator leaves without their kernels."""

from collections.abc import Collection, Iterator

from codegen.backward.instance import Instance as BackwardInstance
from codegen.candidates import AttentionIndex
from codegen.diagnostics import report
from codegen.families import Family
from codegen.forward.instance import Instance as ForwardInstance
from codegen.gemm.instance import Instance as GemmInstance
from codegen.gemm.selection import serves
from codegen.output import Blob
from codegen.trace import Call

# A run without a call's own API has nothing to say of it.
_OWN_API = {"attention": "fwd", "backward": "bwd", "gemm": "flatmm"}


def _further_apis(call: Call) -> Iterator[str]:
    """Those beside fwd that are made for such a call."""
    cached = "paged" in call.features or (call.name == "attention" and call.kv_dtype != call.dtype)
    if call.name == "append":
        yield "fwd_appendkv"
    if call.name == "merge" or cached or call.features & {"split", "latent"}:
        yield "fwd_splitkv"
    if cached:
        yield "pagedkv_prefill"


def _unserved(calls: list[Call], family: Family, blobs: list[Blob]) -> Iterator[Call]:
    suffix = f"_{family.name}.cpp"
    built = [blob.values.get("instance") for blob in blobs if blob.file_name.endswith(suffix)]
    forward = AttentionIndex(each for each in built if isinstance(each, ForwardInstance))
    backward = AttentionIndex(each for each in built if isinstance(each, BackwardInstance))
    products = [each for each in built if isinstance(each, GemmInstance)]
    for call in calls:
        if call.name == "gemm":
            is_served = any(serves(each, call) for each in products)
        else:
            is_served = any((forward if call.name == "attention" else backward).tightest(call))
        if not is_served:
            yield call


def warn_of_gaps(
    trace: Collection[Call], families: Collection[Family], apis: Collection[str], blobs: list[Blob]
) -> None:
    def warn(call: Call, text: str) -> None:
        report("warning", f"--trace: line {call.line}: {text}")

    for call in trace if "fwd" in apis else ():
        if missing := [api for api in _further_apis(call) if api not in apis]:
            warn(call, f"add {' and '.join(missing)} to the APIs, for this call's own kernels")
    calls = [call for call in trace if _OWN_API.get(call.name) in apis]
    for family in families:
        for call in _unserved(calls, family, blobs):
            warn(call, f"no instance of this build serves the call on {family.name}")
