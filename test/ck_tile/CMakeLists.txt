# The upstream-compatible surface: its headers, fmha_fwd(), and the example program.
kiln_add_gtest(test_ck_tile_fmha_fwd
  SOURCES kvcache_test.cpp layout_test.cpp refusals_test.cpp results_test.cpp
          stream_config_test.cpp text_test.cpp
  LIBRARIES kiln_test_support tile_fmha_fwd_instances)

kiln_add_gtest(test_ck_tile_example
  SOURCES example_parts_test.cpp example_test.cpp
  LIBRARIES kiln_example_fmha_fwd kiln_test_support)
add_dependencies(test_ck_tile_example tile_example_fmha_fwd)

# A seeded sample of upstream's smoke grids: on each emulated target, or on the GPU.
set(smoke_test "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/script/smoke_test_fwd.py"
               $<TARGET_FILE:tile_example_fmha_fwd> --jobs=1)
if(KILN_BACKEND STREQUAL "emulator")
  foreach(target IN LISTS KILN_TARGETS)
    add_test(NAME SmokeGrids/${target} COMMAND ${smoke_test} --sample=2 --seed=${target})
    set_tests_properties(SmokeGrids/${target} PROPERTIES ENVIRONMENT KILN_TARGET=${target})
  endforeach()
else()
  add_test(NAME SmokeGrids COMMAND ${smoke_test} --sample=8)
endif()
