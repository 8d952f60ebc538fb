"""The command line, which takes the flags of Composable Kernel's generate.py."""

import argparse
import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from codegen.append import append_blobs
from codegen.backward.blobs import backward_blobs
from codegen.diagnostics import GeneratorError, report
from codegen.families import family_of
from codegen.forward.blobs import forward_blobs, paged_blobs, split_blobs
from codegen.forward.variants import parse_variant, variant_blobs
from codegen.gemm.blobs import gemm_blobs
from codegen.output import Blob, write_blob_list, write_blobs
from codegen.request import NAMED_RECEIPTS, NUMBERED_RECEIPTS, Request
from codegen.trace import read_trace
from codegen.trace_gaps import warn_of_gaps

# Each API, and how many kernels its filter can name apart with '@'.
_FILTER_PARTS = {
    "fwd": 1,
    "fwd_splitkv": 2,
    "fwd_appendkv": 1,
    "pagedkv_prefill": 1,
    "bwd": 3,
    "flatmm": 1,
}
_BLOBS: dict[str, Callable[[Request], list[Blob]]] = {
    "fwd": forward_blobs,
    "fwd_splitkv": split_blobs,
    "fwd_appendkv": append_blobs,
    "pagedkv_prefill": paged_blobs,
    "bwd": backward_blobs,
    "flatmm": gemm_blobs,
}


def _make_parser(default_output_dir: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="generate.py",
        description="Lists or writes the source files of Kiln's precompiled kernels.",
        epilog="docs/generator.md explains the names, filters and receipts.",
    )
    parser.add_argument(
        "--targets",
        default="gfx9,gfx950",
        help="comma list of chips or families: gfx9, gfx950, gfx12, gfx1250, sm_80, sm_90a "
        "(default: %(default)s)",
    )
    parser.add_argument(
        *("-d", "--direction", "-a", "--api"),
        dest="api",
        default="fwd",
        help=f"comma list of {', '.join(_FILTER_PARTS)} (default: %(default)s)",
    )
    parser.add_argument(
        *("-o", "--output_dir"),
        type=Path,
        default=default_output_dir,
        help="the folder for the blobs (default: %(default)s)",
    )
    parser.add_argument(
        *("-l", "--list_blobs"),
        type=Path,
        metavar="FILE",
        help="write no blobs; overwrite FILE with the paths that they would have in its folder",
    )
    parser.add_argument(
        *("-f", "--filter"),
        default="",
        help="comma list of wildcard patterns for whole names, one for each API",
    )
    parser.add_argument(
        *("-m", "--mask"),
        choices=("simplified", "generic"),
        default="simplified",
        help="list masked instances as 'mask', or as both 'mc' and 'mg' (default: %(default)s)",
    )
    parser.add_argument(
        *("-r", "--receipt"),
        default="0",
        help=f"one of {', '.join(NUMBERED_RECEIPTS + NAMED_RECEIPTS)} (default: %(default)s)",
    )
    parser.add_argument(
        "--optdim", default="-1", help="comma list of the head-size buckets to keep; -1 keeps all"
    )
    parser.add_argument(
        "--general_instances",
        choices=("on", "off"),
        default="on",
        help="put an instance that takes every call behind each bucket (default: %(default)s)",
    )
    parser.add_argument(
        "--trace",
        type=Path,
        metavar="FILE",
        help="keep the instances for the calls that KILN_TRACE=FILE recorded, and last resorts",
    )
    variant = parser.add_argument_group(
        "variants", "With these, the blobs are those of one attention variant (docs/variants.md)."
    )
    variant.add_argument("--variant", metavar="NAME", help="what its instances' names end in")
    variant.add_argument("--variant_type", metavar="TYPE", help="its C++ type")
    variant.add_argument("--variant_header", metavar="FILE", help="the header that defines it")
    variant.add_argument(
        "--variant_dtypes", metavar="LIST", help="of fp16 and bf16 (default: both)"
    )
    return parser


def _split(comma_list: str) -> list[str]:
    return [item.strip() for item in comma_list.split(",")]


def _parse_apis(api_list: str, filter_list: str) -> dict[str, str]:
    """Each API with its filter."""
    apis, filters = _split(api_list), _split(filter_list.rstrip(","))
    for api in apis:
        if api not in _FILTER_PARTS:
            raise GeneratorError(
                f"--api: unknown API '{api}'; the APIs are {', '.join(_FILTER_PARTS)}"
            )
        if apis.count(api) > 1:
            raise GeneratorError(f"--api: '{api}' is given twice")
    if len(filters) > len(apis):
        raise GeneratorError(
            f"--filter has {len(filters)} patterns for the APIs {api_list}; each API takes one"
        )
    paired = dict(zip_longest(apis, filters, fillvalue=""))
    for api, pattern in paired.items():
        if stray := re.search(r"[^\w*?\[\]!@-]", pattern):
            raise GeneratorError(f"--filter '{pattern}': no name holds '{stray.group()}'")
        if pattern.count("@") >= _FILTER_PARTS[api]:
            raise GeneratorError(
                f"--filter '{pattern}' has too many '@': {api} takes {_FILTER_PARTS[api] - 1}"
            )
    return paired


def _parse_receipt(text: str) -> str:
    if text in NAMED_RECEIPTS:
        return text
    known = f"the receipts are {', '.join(NUMBERED_RECEIPTS + NAMED_RECEIPTS)}"
    try:
        number = str(int(text))
    except ValueError:
        raise GeneratorError(f"--receipt: unknown receipt '{text}'; {known}") from None
    if number in NUMBERED_RECEIPTS:
        return number
    report("warning", f"--receipt: unknown receipt {number} acts as 0; {known}")
    return "0"


def _parse_head_dims(text: str) -> tuple[int, ...] | None:
    try:
        sizes = tuple(int(item) for item in _split(text))
    except ValueError:
        raise GeneratorError(f"--optdim: '{text}' is not a comma list of numbers") from None
    return None if sizes == (-1,) else sizes


def _collect_blobs(options: argparse.Namespace) -> list[Blob]:
    families = tuple(dict.fromkeys(map(family_of, _split(options.targets))))
    receipt = _parse_receipt(options.receipt)
    head_dims = _parse_head_dims(options.optdim)
    apis = _parse_apis(options.api, options.filter)
    variant = parse_variant(
        options.variant, options.variant_type, options.variant_header, options.variant_dtypes
    )
    if variant and (list(apis) != ["fwd"] or receipt != "0" or options.mask != "simplified"):
        raise GeneratorError("--variant takes no --receipt, no --mask, and no --api but fwd")
    if list(apis) == ["flatmm"] and (head_dims is not None or options.mask != "simplified"):
        raise GeneratorError("--api flatmm takes no --optdim and no --mask")
    if variant and options.trace:
        raise GeneratorError("--variant takes no --trace")
    trace = read_trace(options.trace) if options.trace else ()
    blobs = []
    for api, make_blobs in _BLOBS.items():
        if api in apis:
            request = Request(
                families,
                apis[api],
                receipt,
                head_dims,
                generic_masks=options.mask == "generic",
                general_instances=options.general_instances == "on",
                apis=tuple(apis),
                trace=trace,
            )
            blobs += variant_blobs(variant, request) if variant else make_blobs(request)
    if trace:
        warn_of_gaps(trace, families, apis, blobs)
    return blobs


def main(default_output_dir: Path, arguments: Sequence[str] | None = None) -> int:
    options = _make_parser(default_output_dir).parse_args(arguments)
    try:
        blobs = _collect_blobs(options)
        if options.list_blobs:
            write_blob_list(blobs, options.list_blobs)
        else:
            write_blobs(blobs, options.output_dir)
    except (GeneratorError, OSError) as error:
        report("error", str(error))
        return 1
    return 0
