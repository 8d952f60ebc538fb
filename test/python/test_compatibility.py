"""Code that was written for the stored interface still compiles, links and means the same.

Only add to that file. test/ck_tile pins Composable Kernel's structs, test_signatures.py the Python
API, test_weight_file.py a stored weight, and test/codegen/test_trace_file.py a stored trace.
"""

import ctypes
from pathlib import Path

import interface
import pytest

import kiln_kernels

LINES = (Path(__file__).with_name("data") / "interface.txt").read_text().splitlines()
STORED = {key: parts.split("; ") for key, parts in (line.split(": ", 1) for line in LINES)}
# These may grow at their ends. A C struct within another may not, as it would move what follows.
GROWING = ("c-arguments", "struct", "flag")
FIXED = ("c-struct", "c-function", "c-constant")


def stored(kind):
    found = {key: parts for key, parts in STORED.items() if key.split()[0] == kind}
    assert found
    return found


@pytest.mark.parametrize("kind", GROWING + FIXED)
def test_nothing_has_moved_changed_or_gone(kind):
    current, expected = interface.entries(), stored(kind)
    assert expected.keys() <= current.keys()
    ends = {key: len(parts) if kind in GROWING else None for key, parts in expected.items()}
    assert {key: current[key][:end] for key, end in ends.items()} == expected


def test_the_library_exports_every_stored_function():
    library = ctypes.CDLL(str(kiln_kernels.library_info().path))
    assert [key for key in stored("c-function") if not hasattr(library, key.split()[1])] == []
