#!/usr/bin/env bash
# Composable Kernel's smoke test of tile_example_mx_flatmm: five pairs of types, two warp tiles and
# two shapes. It writes a log for each run, and exits with the number of runs that failed.
set -uo pipefail

usage() {
  cat <<END
usage: smoke_test_mx.sh [--logs=FOLDER] [PROGRAM]
  PROGRAM   tile_example_mx_flatmm, or its folder; default: the one under the current folder
  --logs    where the logs go; default: mx_smoke_logs beside the program
END
}

# The code is above any number of failures.
refuse() {
  echo "smoke_test_mx.sh: $1" >&2
  exit 125
}

example=tile_example_mx_flatmm
program= logs=
for argument; do
  case $argument in
    -h | --help) usage && exit ;;
    --logs=?*) logs=${argument#*=} ;;
    -*) refuse "$argument: is not an option; see --help" ;;
    *) [[ -z $program ]] && program=$argument || refuse "$argument: name only one program" ;;
  esac
done

if [[ -z $program ]]; then
  mapfile -t found < <(find . -name $example -type f)
  ((${#found[@]} == 1)) || refuse "PROGRAM: name it, as ${#found[@]} $example lie under $PWD"
  program=${found[0]}
fi
[[ -d $program ]] && program=$program/$example
[[ -f $program && -x $program ]] ||
  refuse "PROGRAM: cannot run $program; build the CMake target $example"
program=$(realpath -- "$program")
logs=${logs:-${program%/*}/mx_smoke_logs}
mkdir -p -- "$logs" && [[ -w $logs ]] || refuse "--logs: cannot write to $logs"

runs=0 failures=0
for pair in fp4xfp4 fp8xfp8 fp6xfp6 fp8xfp4 fp4xfp8; do
  for warp_tile in 0 1; do
    case $pair/$warp_tile in
      fp6xfp6/1) continue ;;
      fp4xfp4/0) sizes=(128x512x256 512x1024x1024) ;;
      *) sizes=(128x256x256 512x768x1024) ;;
    esac
    for size in "${sizes[@]}"; do
      IFS=x read -r m n k <<<"$size"
      log=$logs/${pair}_warp_tile${warp_tile}_$size.log
      verdict=passed
      if ! "$program" -mx_prec=$pair -warp_tile=$warp_tile -m="$m" -n="$n" -k="$k" \
        -v=1 -init=0 -warmup=0 -repeat=1 -verbose=1 >"$log" 2>&1 || ! grep -q ':correct$' "$log"; then
        verdict="FAILED (see $log)"
        failures=$((failures + 1))
      fi
      runs=$((runs + 1))
      echo "$pair warp_tile=$warp_tile $size$(sed -n 's/^Launching kernel//p' "$log"): $verdict"
    done
  done
done
echo "$((runs - failures)) of $runs runs passed"
exit $failures
