#!/usr/bin/env bash
# Sets up, builds for the emulator, and runs every test. It needs no GPU.
# KILN_PYTHON names an interpreter to use in place of build/venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source script/setup.sh

want_build_tools
want_emulator
want_hip
want make command -v make
want ccache command -v ccache
want libgmock-dev test -e /usr/include/gmock/gmock.h
install_missing
set_up_python

say "Building"
cmake --preset emu -DPython3_EXECUTABLE="$python"
cmake --build --preset emu

say "C++ tests"
ctest --preset emu --parallel "$(nproc)"

say "Python tests"
KILN_LIBRARY=$PWD/build/emu/lib/libkiln.so PYTHONPATH=$PWD/python \
  "$python" -m pytest test/codegen test/build test/numeric test/python
