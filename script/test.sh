#!/usr/bin/env bash
# Sets up, builds for the emulator, and runs every test. It needs no GPU.
# KILN_PYTHON names an interpreter to use in place of build/venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source script/setup.sh

want_build_tools
want_emulator
want_hip
want git command -v git
want make command -v make
want ccache command -v ccache
want libgmock-dev test -e /usr/include/gmock/gmock.h
install_missing
start_python

say "Building"
cmake --preset emu -DPython3_EXECUTABLE="$python"
cmake --build --preset emu

say "C++ tests"
ctest --preset emu --parallel "$(nproc)"

say "Python tests"
wait_for_python
# A file's tests share build folders, so they stay in one process.
KILN_LIBRARY=$PWD/build/emu/lib/libkiln.so PYTHONPATH=$PWD/python OMP_NUM_THREADS=1 \
  "$python" -m pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile --durations=10
