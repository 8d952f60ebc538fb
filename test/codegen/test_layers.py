"""Includes point one way, as docs/architecture.md says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
INCLUDE = ROOT / "include"
# The public headers, directly under kiln/, stand below them all but may use numeric.
LAYERS = ("c", "numeric", "arch", "tile", "kernel", "host")


def height(header):
    first, *rest = Path(header).parts
    if first != "kiln":
        return len(LAYERS)
    return LAYERS.index(rest[0] if len(rest) > 1 else "numeric")


def test_no_header_includes_one_of_a_higher_layer():
    headers = [path.relative_to(INCLUDE) for path in (INCLUDE / "kiln").rglob("*.h*")]
    assert {height(header) for header in headers} == set(range(len(LAYERS)))
    upward = [
        f"{header} includes {other}"
        for header in headers
        for other in re.findall(r'#include "(.*?)"', (INCLUDE / header).read_text())
        if height(other) > height(header)
    ]
    assert upward == []


def test_the_library_includes_nothing_from_the_tests():
    sources = list((ROOT / "library").rglob("*.[ch]pp"))
    assert sources
    upward = [
        f"{source.relative_to(ROOT)} includes {other}"
        for source in sources
        for other in re.findall(r'#include "(.*?)"', source.read_text())
        if (ROOT / "test" / other).is_file()
    ]
    assert upward == []
