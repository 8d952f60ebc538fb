"""Reads the instances that a workload needed, as kiln/host/trace.hpp writes them."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from codegen.diagnostics import GeneratorError, report
from codegen.families import FAMILIES, Family

VERSION = 1

# How each API's names start. The first match wins. None marks the kernels that need no tracing:
# a variant's have a library of their own, and the rest are built whatever the trace says.
_STARTS = (
    (r"fmha_fwd_d\d+_\w+_psskddv_nqscale_", None),
    (r"fmha_fwd_(splitkv_combine|appendkv)_|flatmm_helper_", None),
    (r"fmha_fwd_splitkv_", "fwd_splitkv"),
    (r"fmha_fwd_pagedkv_", "pagedkv_prefill"),
    (r"fmha_fwd_", "fwd"),
    (r"fmha_bwd_", "bwd"),
    (r"flatmm_", "flatmm"),
)
_SYMBOL = re.compile(rf"(fmha_fwd|fmha_bwd|flatmm)_\w+_({'|'.join(FAMILIES)})", re.ASCII)
# Joining files leaves their byte-order marks inside, and may leave two records on a line.
_PADDING = " \t\r\ufeff"


def _records(line: str) -> Iterator[object]:
    while line := line.lstrip(_PADDING):
        try:
            record, end = json.JSONDecoder().raw_decode(line)
        except (ValueError, RecursionError):
            raise GeneratorError(f"{line[:40]!r} is not JSON") from None
        yield record
        line = line[end:]


def _symbol_of(record: object) -> str:
    if not isinstance(record, dict) or not {"version", "instance"} <= record.keys():
        raise GeneratorError('a record must be an object with "version" and "instance"')
    version, symbol = record["version"], record["instance"]
    if type(version) is not int or version != VERSION:
        raise GeneratorError(f"its version is {json.dumps(version)}, and this Kiln reads {VERSION}")
    if not isinstance(symbol, str) or not _SYMBOL.fullmatch(symbol):
        raise GeneratorError(f"{json.dumps(symbol)} is not an instance's name with its family")
    return symbol


def read_trace(path: Path) -> dict[str, int]:
    """Each instance's symbol, with the number of the first line that names it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise GeneratorError(f"--trace: cannot read {path}: {error.strerror}") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            for record in _records(line):
                lines.setdefault(_symbol_of(record), number)
        except GeneratorError as error:
            raise GeneratorError(f"--trace: {path}, line {number}: {error}") from None
    if not lines:
        raise GeneratorError(f"--trace: {path} has no records; run a workload with KILN_TRACE set")
    return lines


def warn_of_gaps(
    trace: Mapping[str, int],
    families: Collection[Family],
    apis: Collection[str],
    file_names: Collection[str],
) -> None:
    """Of families that the trace lacks, and of its instances that this run should have given."""
    for family in families:
        own = [symbol for symbol in trace if symbol.endswith(f"_{family.name}")]
        if not own:
            report("warning", f"--trace: nothing was recorded on {family.name}")
        for symbol in own:
            api = next(api for start, api in _STARTS if re.match(start, symbol))
            if f"{symbol}.cpp" in file_names:
                continue
            start = f"--trace: line {trace[symbol]}: {symbol} is not built"
            if api in apis:
                report("warning", f"{start}: --optdim, --mask or the tile table leaves it out")
            elif api in ("fwd_splitkv", "pagedkv_prefill") and "fwd" in apis:
                report("warning", f"{start}: it needs the API {api}")
