"""Loading the library, and what it exports."""

import os
import subprocess
import sys

import pytest

import kiln_kernels
from kiln_kernels import _library


def test_import_loads_nothing(root):
    program = (
        "import kiln_kernels, sys, torch;"
        "assert not torch.cuda.is_initialized() and 'torch._dynamo' not in sys.modules"
    )
    environment = os.environ | {"KILN_LIBRARY": "missing.so", "PYTHONPATH": str(root / "python")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.parametrize("content", [None, b"not a library"])
def test_bad_library_is_named(monkeypatch, tmp_path, content):
    path = tmp_path / "libkiln.so"
    if content:
        path.write_bytes(content)
    monkeypatch.setenv("KILN_LIBRARY", str(path))
    with pytest.raises(RuntimeError, match=f"^KILN_LIBRARY: .*{path}"):
        _library.load.__wrapped__()


def test_only_the_c_abi_is_exported():
    command = ["nm", "--dynamic", "--defined-only", kiln_kernels.library_info().path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[-1] for line in listing.splitlines()]
    assert "kiln_attention_forward" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("kiln_")] == []
