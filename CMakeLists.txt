# Kiln. docs/building.md lists the options and the targets.
cmake_minimum_required(VERSION 3.25)

# The targets decide the back end, and the back end the compiler, which project() then fixes.
include(cmake/Targets.cmake)
if(SKBUILD)
  include(cmake/WheelTargets.cmake)
endif()
kiln_choose_targets()
if(KILN_BACKEND STREQUAL "hip")
  include(cmake/HipCompiler.cmake)
endif()

project(Kiln VERSION 0.1.0 DESCRIPTION "Precompiled GPU kernels for fused attention and GEMM"
        LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" OFF)
else() # Another project's tests must not change its kernels, nor Kiln turn those tests off.
  set(BUILD_TESTING OFF)
endif()
include(cmake/Settings.cmake)
include(cmake/Sanitizers.cmake)

add_library(kiln_headers INTERFACE)
target_include_directories(kiln_headers INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(kiln_headers INTERFACE cxx_std_20)

if(NOT KILN_TARGETS)
  message(WARNING "Kiln's instances are skipped: GPU_TARGETS (${GPU_TARGETS}) holds no supported "
                  "target. The supported ones are: ${KILN_SUPPORTED_TARGETS}")
  return()
endif()
message(STATUS "Kiln: ${KILN_BACKEND} back end for ${KILN_TARGETS}")

string(TOUPPER "KILN_BACKEND_${KILN_BACKEND}" backend_definition)
target_compile_definitions(kiln_headers INTERFACE ${backend_definition}=1)

# Each back end fills in kiln_runtime, and defines kiln_compile_for_device(target targets sources).
add_library(kiln_runtime INTERFACE)
target_link_libraries(kiln_runtime INTERFACE kiln_headers)
include(cmake/backend/${KILN_BACKEND}.cmake)
include(cmake/Instances.cmake)
include(cmake/Variants.cmake)
include(cmake/MxFlatmm.cmake)

add_subdirectory(instances)
add_subdirectory(library)
add_subdirectory(example EXCLUDE_FROM_ALL)
add_subdirectory(bench EXCLUDE_FROM_ALL)

# The names that find_package(Kiln) has too.
foreach(library IN ITEMS tile_fmha_fwd_instances tile_fmha_bwd_instances tile_flatmm_instances kiln)
  add_library(Kiln::${library} ALIAS ${library})
endforeach()
if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()

if(BUILD_TESTING)
  enable_language(C)
  enable_testing()
  add_subdirectory(test)
endif()
