# NVIDIA GPUs: nvcc compiles the kernels. The runtime is linked statically and finds the driver
# itself, so a program starts on a machine that has neither.

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(nvcc nvcc HINTS "${CUDAToolkit_ROOT}" ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
               PATH_SUFFIXES bin NO_CACHE)
  if(NOT nvcc)
    message(FATAL_ERROR "${KILN_TARGETS} needs nvcc. Install the CUDA toolkit (12 or later), or "
                        "run on the CPU with KILN_EMULATE=ON.")
  endif()
  set(CMAKE_CUDA_COMPILER "${nvcc}")
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF) # Each source file names its own.
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
target_link_libraries(kiln_runtime INTERFACE CUDA::cudart_static)

function(kiln_compile_for_device target gpu_targets sources)
  # CMake 3.25.1 does not know that nvcc has C++20.
  set(options -std=c++20)
  if(sm_80 IN_LIST gpu_targets)
    # The PTX serves later cards.
    list(APPEND options -gencode=arch=compute_80,code=sm_80
                        -gencode=arch=compute_80,code=compute_80)
  endif()
  if(sm_90a IN_LIST gpu_targets)
    list(APPEND options -gencode=arch=compute_90a,code=sm_90a)
  endif()
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY LANGUAGE CUDA)
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_OPTIONS ${options})
endfunction()
