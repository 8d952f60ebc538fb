#!/usr/bin/env bash
# Builds one attention kernel for the GPU that is present, or else for the emulator, runs it, and
# checks its output. Arguments go to tile_example_fmha_fwd; KILN_TARGET picks the emulated chip.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source script/setup.sh

find_python_with_jinja() {
  for python in "${KILN_PYTHON:-python3}" /usr/bin/python3; do
    python=$("$python" -c 'import jinja2, sys; print(sys.executable)') && return
  done
}

want_build_tools
want python3-jinja2 find_python_with_jinja
install_missing
find_python_with_jinja 2>/dev/null || fail "python3 lacks Jinja2: pip install jinja2"

targets=$(cmake -P cmake/PrintDetectedTargets.cmake)
if [[ $targets == sm_* ]] && ! PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "${CUDACXX:-nvcc}" >/dev/null; then
  say "This machine has $targets but no nvcc, so the emulator stands in"
  targets=
fi
case $targets in
  "") backend=emu emulate=ON targets=${KILN_TARGET:-gfx942} && want_emulator ;;
  gfx*) backend=hip emulate=OFF && want_hip ;;
  *) backend=cuda emulate=OFF ;;
esac
install_missing

folder=build/demo-$backend
say "Building in $folder for $targets"
cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DPython3_EXECUTABLE="$python" \
  -DGPU_TARGETS="$targets" -DKILN_EMULATE=$emulate \
  -DFMHA_FWD_RECEIPT=lean -DFMHA_FWD_FILTER='fmha_fwd_d64_fp16_batch_*_mask_nlse_*'
cmake --build "$folder" --target tile_example_fmha_fwd

say "Causal attention with grouped heads, checked against float64"
"$folder/bin/tile_example_fmha_fwd" -prec=fp16 -b=2 -h=4 -h_k=2 -s=300 -d=64 -mask=2 \
  -init=nf -v=1 -kname=1 -warmup=1 -repeat=2 "$@"
