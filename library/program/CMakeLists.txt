# bin/kiln: describes the build, explains its choices, and checks its kernels (docs/program.md).

# The self-test runs the same harness as the tests. That needs no test framework.
add_subdirectory("${PROJECT_SOURCE_DIR}/test/support" "${PROJECT_BINARY_DIR}/test/support"
                 EXCLUDE_FROM_ALL)

add_executable(kiln_program EXCLUDE_FROM_ALL
  advice.cpp catalogue.cpp explain.cpp info.cpp main.cpp selftest.cpp trials.cpp)
target_link_libraries(kiln_program PRIVATE kiln_backward_support kiln_gemm_support
  tile_fmha_fwd_instances tile_fmha_bwd_instances tile_flatmm_instances)
kiln_compile_as_one(kiln_program)
# Its own code runs once, so optimising it only slows the build.
target_compile_options(kiln_program PRIVATE $<$<CONFIG:Release>:-Og>)

list(JOIN KILN_TARGETS " " target_list)
target_compile_definitions(kiln_program PRIVATE
  KILN_VERSION_TEXT="${PROJECT_VERSION}"
  KILN_TARGET_LIST="${target_list}"
  KILN_COMPILER_TEXT="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

# With an OUTPUT_NAME of kiln, Ninja could not tell it from the library's target.
add_custom_command(TARGET kiln_program POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E create_hardlink "$<TARGET_FILE:kiln_program>"
          "$<TARGET_FILE_DIR:kiln_program>/kiln"
  VERBATIM)
