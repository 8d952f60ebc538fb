#!/usr/bin/env python3
"""Lists or writes the source files of Kiln's precompiled kernels. See docs/generator.md."""

import sys
from pathlib import Path

from codegen.cli import main

if __name__ == "__main__":
    sys.exit(main(default_output_dir=Path(__file__).resolve().parent / "build" / "generated"))
