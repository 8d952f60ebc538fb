"""The `kiln` command of a pip install. The program itself is in the wheel's libkiln.so.

This is apart from kiln_kernels so that it starts without importing PyTorch.
"""

import ctypes
import importlib.metadata
import os
import signal
import sys


def main() -> int:
    """Runs the program on this process's arguments, and gives its exit code."""
    path = importlib.metadata.distribution("kiln-kernels").locate_file("kiln_kernels/libkiln.so")
    if os.environ.get("KILN_LIBRARY"):
        print(f"kiln: this runs {path}, not the library in KILN_LIBRARY", file=sys.stderr)
    try:
        run = ctypes.CDLL(str(path)).kiln_run_program
    except OSError as error:
        sys.exit(f"kiln: cannot load Kiln: {error}")

    # Python's own handling would put off Ctrl-C until the program returns, and hide a closed pipe.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    words = [os.fsencode(word) for word in sys.argv]
    return int(run(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))
