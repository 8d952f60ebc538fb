# shellcheck shell=bash
# What the other scripts share: finding out what is missing, and installing it. They source this
# file from the repository's root.

missing_packages=()

# So that ccache serves one build folder with what another compiled.
export CCACHE_BASEDIR=$PWD/build
# A script that fails takes its background work with it.
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "error: $*" >&2
  exit 1
}

# want PACKAGE COMMAND...: notes the Debian package as missing, unless the command succeeds.
want() {
  "${@:2}" >/dev/null 2>&1 || missing_packages+=("$1")
}

install_missing() {
  ((${#missing_packages[@]} > 0)) || return 0
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]:-env}" >/dev/null; then
    fail "install these packages (Debian's names), then run this again: ${missing_packages[*]}"
  fi
  say "Installing ${missing_packages[*]}"
  if ! "${as_root[@]}" apt-get update -qq ||
    ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "${missing_packages[@]}"; then
    fail "could not install: ${missing_packages[*]}"
  fi
  missing_packages=()
}

want_build_tools() {
  want g++ command -v g++
  want cmake command -v cmake
  want ninja-build command -v ninja
}

want_emulator() {
  want libboost-context-dev compgen -G '/usr/lib*/*/cmake/boost_context-*'
}

want_hip() {
  [[ ! -e ${ROCM_PATH:-/opt/rocm}/include/hip/hip_runtime_api.h ]] || return 0
  want clang-22 command -v clang++-22
  want lld-22 command -v ld.lld-22
  want llvm-22 command -v llvm-objdump-22
  want libamdhip64-dev test -e /usr/include/hip/hip_runtime_api.h
}

# Sets `python` to the interpreter that KILN_PYTHON names, which is left as it is, or else to that of
# build/venv. It can run the generator at once, and has the rest of script/requirements.txt after
# wait_for_python: a build has time to run while PyTorch is installed.
start_python() {
  installer=
  if [[ -n ${KILN_PYTHON:-} ]]; then
    python=$(command -v "$KILN_PYTHON") || fail "KILN_PYTHON: there is no $KILN_PYTHON"
    python=$(realpath --no-symlinks "$python")
    return
  fi
  python=$PWD/build/venv/bin/python
  cmp -s script/requirements.txt build/venv/requirements.txt && return
  want python3-venv python3 -c 'import ensurepip'
  install_missing
  say "Installing script/requirements.txt into build/venv"
  python3 -m venv build/venv
  local install=("$python" -m pip install --quiet --no-compile)
  "${install[@]}" --constraint script/requirements.txt jinja2
  "${install[@]}" --requirement script/requirements.txt &
  installer=$!
}

wait_for_python() {
  [[ -n $installer ]] || return 0
  wait "$installer" || fail "could not install script/requirements.txt"
  cp script/requirements.txt build/venv/
}
