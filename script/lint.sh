#!/usr/bin/env bash
# Checks the format of all C++ and Python, and runs clang-tidy, ruff and mypy.
# KILN_PYTHON names an interpreter to use in place of build/venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source script/setup.sh

want_build_tools
want_emulator
want git command -v git
want libgmock-dev test -e /usr/include/gmock/gmock.h
want clang-format-22 command -v clang-format-22
want clang-tidy-22 command -v clang-tidy-22
install_missing
set_up_python

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

# What the build compiles, less the generated kernels. Most are a whole target in one file.
translation_units() {
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/emu/compile_commands.json | grep -v /batches/
}

# Kernels are templates, so clang-tidy sees them through blobs: one of each family and pipeline.
sample_blobs() {
  local names=build/emu/instances/tile_fmha_fwd_instances/blobs/blobs.txt
  grep -m1 '_qr_async_' $names
  grep -m1 '_fp32_' $names
  for family in gfx9 gfx950 gfx12 gfx1250 sm80; do grep -m1 "_general_$family\.cpp$" $names; done
  grep -m1 '_qr_async_' build/emu/test/variants/handmade.variant/handmade/blobs/blobs.txt
}

say "ruff and mypy"
"$python" -m ruff format --check .
"$python" -m ruff check .
"$python" -m mypy

say "clang-format"
sources '*.hpp' '*.cpp' '*.h' '*.c' | xargs -d '\n' clang-format-22 --dry-run --Werror

say "clang-tidy"
cmake --preset emu -DPython3_EXECUTABLE="$python" >/dev/null
cmake --build build/emu --target tile_fmha_fwd_instances_blobs test_variants_blobs >/dev/null
{ translation_units && sample_blobs; } |
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 -p build/emu --quiet
