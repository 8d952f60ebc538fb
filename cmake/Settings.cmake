# How Kiln's own folders are compiled. Nothing here reaches a project that adds Kiln.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD OFF) # Kiln chooses which files can be compiled as one.
set(CMAKE_CUDA_SEPARABLE_COMPILATION OFF) # The kernels are tuned and tested as whole programs.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # So bin/ and lib/ can be carried to another machine.

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")

# Masks need infinities, and conversions need their sums in order.
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
get_directory_property(inherited COMPILE_OPTIONS)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}} ${inherited}" MATCHES "-Ofast|-ffast-math|-ffinite")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math>")
endif()

find_program(KILN_CCACHE ccache DOC "The compiler cache; OFF for none")
foreach(language IN ITEMS C CXX CUDA)
  set(launcher CMAKE_${language}_COMPILER_LAUNCHER)
  if(KILN_CCACHE AND NOT DEFINED ${launcher} AND NOT DEFINED ENV{${launcher}})
    set(${launcher} "${KILN_CCACHE}")
  endif()
endforeach()

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# kiln_compile_as_one(<target>...)
#
# Parsing headers is most of what the compiler and clang-tidy do, so this makes each target one
# translation unit, in which names must not clash. A file with flags of its own stays apart.
function(kiln_compile_as_one)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()
