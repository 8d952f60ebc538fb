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
start_python
wait_for_python

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

# What the build compiles, less the generated kernels. Most are a whole target in one file.
translation_units() {
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/emu/compile_commands.json | grep -v /batches/
}

# Kernels are templates, so clang-tidy sees them through blobs: for each family the first general
# forward one, and of each other kind of kernel the first in v2, in fp32 and in each family's v3.
# Of GEMM's products they are the first general one, and in each pipeline one of each A's width;
# in AMD's scaled one, one for each way to shared memory; in sm_90a's, one for each MX format.
sample_of() {
  awk -F / '/_(gfx|sm)[0-9]+\.cpp$/ {
    family = kind = $NF
    sub(/.*_/, "", family)
    sub(/_(d[0-9]|gfx|sm).*/, "", kind)
    if (/blockscale_.*_general_/) kind = "flatmm general"
    else if (/_v3_.*blockscale_.*_gfx/) kind = "flatmm scaled " ($NF ~ /_tdm_/)
    else if (/16xmxfp.*_v3_/) kind = "flatmm decoding " substr($NF, index($NF, "mxfp"), 5)
    else if (/blockscale_/) kind = "flatmm " ($NF ~ /_v3_/) ($NF ~ /^flatmm_(fp|bf)16/)
    else if (/_async_/) kind = kind " v3 " family
    else if (/_fp32_/) kind = kind " fp32"
    else if (/_general_/ && kind == "fmha_fwd" && !/\.variant\//) kind = family
    if (!seen[kind]++) print "#include \"" $0 "\""
  }' "$1"
}

# A sample lies beside the batches, whose flags clang-tidy then takes for it.
write_samples() {
  for folder in build/emu/instances/tile_* build/emu/test/variants/handmade.variant/handmade; do
    sample_of "$folder/blobs/blobs.txt" >"$folder/batches/sample.cpp"
    echo "$folder/batches/sample.cpp"
  done
}

say "ruff and clang-format"
"$python" -m ruff format --check .
"$python" -m ruff check .
sources '*.hpp' '*.cpp' '*.h' '*.c' | xargs -d '\n' clang-format-22 --dry-run --Werror

say "mypy and clang-tidy"
"$python" -m mypy &
mypy=$!
cmake --preset emu -DPython3_EXECUTABLE="$python" >/dev/null
cmake --build build/emu --target kiln_blobs >/dev/null
{ write_samples && translation_units; } |
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 -p build/emu --quiet
wait "$mypy"
