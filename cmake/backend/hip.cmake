# AMD GPUs: clang compiles the kernels, and the HIP runtime launches them.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "${KILN_TARGETS} needs clang as the C++ compiler, not ${CMAKE_CXX_COMPILER}. "
                      "Configure a new folder with -DCMAKE_CXX_COMPILER=clang++-22, or with "
                      "ROCm's clang++.")
endif()

if(KILN_ROCM_ROOT)
  set(hip_hints HINTS "${KILN_ROCM_ROOT}")
  set(hip_options "--rocm-path=${KILN_ROCM_ROOT}")
else()
  # Debian's device libraries predate gfx942, and its headers expect a macro that clang dropped.
  # That only sets warpSize, which no kernel reads, so it serves waves of 32 too.
  set(hip_hints "")
  set(hip_options -nogpulib --rocm-path=/usr -D__AMDGCN_WAVEFRONT_SIZE=64)
endif()

find_path(KILN_HIP_INCLUDE_DIR hip/hip_runtime_api.h ${hip_hints} PATH_SUFFIXES include)
find_library(KILN_HIP_LIBRARY amdhip64 ${hip_hints} PATH_SUFFIXES lib lib64)
if(NOT KILN_HIP_INCLUDE_DIR OR NOT KILN_HIP_LIBRARY)
  message(FATAL_ERROR "${KILN_TARGETS} needs the HIP runtime. Install ROCm, or on Debian: "
                      "apt-get install libamdhip64-dev")
endif()

# clang 22 blames the caller for what libstdc++ 12's stable_sort uses. And a library's host files get
# its options for the device too.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-deprecated-declarations;-Wno-unused-command-line-argument>")

# An installed package finds the runtime anew, on the machine that uses it.
target_include_directories(kiln_runtime SYSTEM
                           INTERFACE "$<BUILD_INTERFACE:${KILN_HIP_INCLUDE_DIR}>")
target_compile_definitions(kiln_runtime INTERFACE __HIP_PLATFORM_AMD__=1)
target_link_libraries(kiln_runtime INTERFACE "$<BUILD_INTERFACE:${KILN_HIP_LIBRARY}>"
                                             "$<INSTALL_INTERFACE:Kiln::hip_runtime>")
# Kernels take -O3 in every build type: assembly wants some operands in scalar registers, and only
# the optimiser can show that they are the same in all lanes.
# Pairing floats into vectors costs the kernels registers, and gains nothing beside the matrix unit.
set_property(GLOBAL PROPERTY KILN_HIP_OPTIONS -x hip -O3 -fno-slp-vectorize ${hip_options})

function(kiln_compile_for_device target gpu_targets sources)
  get_property(options GLOBAL PROPERTY KILN_HIP_OPTIONS)
  list(TRANSFORM gpu_targets PREPEND --offload-arch=)
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_OPTIONS ${options} ${gpu_targets})
endfunction()
