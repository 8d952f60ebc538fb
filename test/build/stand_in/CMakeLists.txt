# Puts trivial blobs through kiln_add_instance_library(), so that thousands of them build quickly.
cmake_minimum_required(VERSION 3.25)
project(StandIn LANGUAGES CXX)

set(KILN_TARGETS gfx942 gfx950)
add_library(kiln_runtime INTERFACE)
add_library(kiln_emulator INTERFACE)
foreach(module IN ITEMS Targets backend/emulator Instances)
  include(../../../cmake/${module}.cmake)
endforeach()

kiln_add_instance_library(instances
  COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/write_blobs.py" "${VALUES}"
  DEPENDS "${VALUES}")
add_executable(sum)
target_link_libraries(sum PRIVATE instances)
