# bin/kiln: describes the build, explains its choices, and checks its kernels (docs/program.md).

# All but main(), so that a wheel can put it in its libkiln.so and hold each kernel once.
add_library(kiln_commands OBJECT EXCLUDE_FROM_ALL
  advice.cpp catalogue.cpp explain.cpp format_trials.cpp info.cpp run.cpp selftest.cpp trials.cpp)
target_link_libraries(kiln_commands PRIVATE kiln_backward_support kiln_gemm_support)
kiln_compile_as_one(kiln_commands)
# Its own code runs once, so optimising it only slows the build.
target_compile_options(kiln_commands PRIVATE $<$<CONFIG:Release>:-Og>)

string(COMPARE NOTEQUAL "${KILN_TRACE_FILE}" "" is_traced)
set(compilers "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(KILN_BACKEND STREQUAL "cuda")
  string(APPEND compilers " and nvcc ${CMAKE_CUDA_COMPILER_VERSION}")
endif()
list(JOIN KILN_TARGETS " " target_list)
target_compile_definitions(kiln_commands PRIVATE
  KILN_VERSION_TEXT="${PROJECT_VERSION}"
  KILN_IS_TRACED=${is_traced}
  KILN_TARGET_LIST="${target_list}"
  KILN_COMPILER_TEXT="${compilers}")

add_executable(kiln_program EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(kiln_program PRIVATE kiln_commands
  tile_fmha_fwd_instances tile_fmha_bwd_instances tile_flatmm_instances)

# With an OUTPUT_NAME of kiln, Ninja could not tell it from the library's target.
add_custom_command(TARGET kiln_program POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E create_hardlink "$<TARGET_FILE:kiln_program>"
          "$<TARGET_FILE_DIR:kiln_program>/kiln"
  VERBATIM)
