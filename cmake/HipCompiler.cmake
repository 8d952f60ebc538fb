# Picks the compiler of a HIP build, before project(): ROCm's if it is installed, else Debian's.
#
# HIP is compiled as C++ with -x hip, because CMake 3.25 cannot enable its HIP language on Debian.

find_path(KILN_ROCM_ROOT include/hip/hip_runtime_api.h
          PATHS "${ROCM_PATH}" ENV ROCM_PATH /opt/rocm NO_DEFAULT_PATH
          DOC "An installed ROCm")

# Python's build tools set CXX to the compiler that built Python, so only a clang there counts.
if(NOT CMAKE_CXX_COMPILER AND NOT "$ENV{CXX}" MATCHES "clang|hipcc")
  set(rocm_folders "")
  if(KILN_ROCM_ROOT)
    set(rocm_folders "${KILN_ROCM_ROOT}/llvm/bin" "${KILN_ROCM_ROOT}/lib/llvm/bin")
  endif()
  find_program(hip_compiler clang++ PATHS ${rocm_folders} NO_DEFAULT_PATH NO_CACHE)
  find_program(hip_compiler clang++-22 NO_CACHE)
  if(NOT hip_compiler)
    message(FATAL_ERROR "${KILN_TARGETS} needs a HIP compiler. Install ROCm, or on Debian: "
                        "apt-get install clang-22 lld-22 llvm-22 libamdhip64-dev")
  endif()
  set(CMAKE_CXX_COMPILER "${hip_compiler}")
endif()
