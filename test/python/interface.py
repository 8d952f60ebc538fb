"""What users' code relies on, as lines of text. Run it to print those of this checkout."""

import re
from collections.abc import Iterator
from pathlib import Path

from codegen.cli import _make_parser

Entry = tuple[str, list[str]]  # A kind and a name, and its parts in their order.

INCLUDE = Path(__file__).parents[2] / "include/kiln"
NATIVE_HEADERS = (
    *("attention", "attention_backward", "kv_cache", "merge"),
    *("gemm", "moe", "packed_weight", "types"),
)


def _code_of(header: str) -> str:
    """On one line, without comments."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", " ", (INCLUDE / header).read_text(), flags=re.DOTALL)
    return " ".join(text.split())


def _parts(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def _c_abi() -> Iterator[Entry]:
    parts = re.findall(r'#include "kiln/(.*?)"', _code_of("kiln.h"))
    code = " ".join(map(_code_of, parts))
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code):
        fields = _parts(body, ";")
        yield f"{'c-arguments' if fields[0] == 'size_t struct_size' else 'c-struct'} {name}", fields
    for result, name, parameters in re.findall(r"(kiln_status|const char\*) (\w+)\((.*?)\);", code):
        yield f"c-function {name}", [result, *_parts(parameters, ",")]
    for name, value in re.findall(r"(KILN_\w+) = ([^,}]+)", code):
        yield f"c-constant {name}", [value.strip()]


def _native_structs() -> Iterator[Entry]:
    for header in NATIVE_HEADERS:
        for name, body in re.findall(
            r"struct (\w+) \{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\};", _code_of(f"{header}.hpp")
        ):
            # Every field has an initialiser, and methods come last.
            fields = re.sub(r"enum class .*?\};|(static )?constexpr .*", "", body)
            yield f"struct {name}", re.findall(r"(\w+)(?:\{[^;]*\}| = [^;]+);", fields)


def _generator_flags() -> Iterator[Entry]:
    for action in _make_parser(Path("OUT"))._actions:
        for flag in action.option_strings:
            yield f"flag {flag}", [action.dest, repr(str(action.default)), *(action.choices or ())]


def entries() -> dict[str, list[str]]:
    return dict([*_c_abi(), *_native_structs(), *_generator_flags()])


if __name__ == "__main__":
    for key, parts in entries().items():
        print(f"{key}: {'; '.join(parts)}")
