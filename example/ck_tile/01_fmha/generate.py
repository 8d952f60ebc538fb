#!/usr/bin/env python3
"""Kiln's generator, at the path where Composable Kernel's clients look for it."""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path.insert(0, str(here.parents[2]))
    from codegen.cli import main

    sys.exit(main(default_output_dir=here))
