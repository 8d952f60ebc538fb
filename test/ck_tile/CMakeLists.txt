# The upstream-compatible surface: its headers, its calls, and the example programs.
kiln_add_gtest(test_ck_tile_fmha_fwd
  SOURCES kvcache_test.cpp layout_test.cpp refusals_test.cpp results_test.cpp
          stream_config_test.cpp text_test.cpp
  LIBRARIES kiln_test_support tile_fmha_fwd_instances)

kiln_add_gtest(test_ck_tile_example
  SOURCES example_parts_test.cpp example_test.cpp
  LIBRARIES kiln_example_fmha_fwd kiln_test_support)
add_dependencies(test_ck_tile_example tile_example_fmha_fwd)

kiln_add_gtest(test_ck_tile_fmha_bwd
  SOURCES backward_example_test.cpp backward_test.cpp
  LIBRARIES kiln_backward_support)
add_dependencies(test_ck_tile_fmha_bwd tile_example_fmha_bwd)

# A seeded sample of upstream's smoke grids: on each emulated target, or on the GPU.
function(kiln_add_smoke_tests name direction emulated_sample device_sample)
  set(run "${Python3_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/script/smoke_test_${direction}.py"
          $<TARGET_FILE:tile_example_fmha_${direction}> --jobs=1)
  if(NOT KILN_BACKEND STREQUAL "emulator")
    add_test(NAME ${name} COMMAND ${run} --sample=${device_sample})
    return()
  endif()
  foreach(target IN LISTS KILN_TARGETS)
    add_test(NAME ${name}/${target} COMMAND ${run} --sample=${emulated_sample} --seed=${target})
    set_tests_properties(${name}/${target} PROPERTIES ENVIRONMENT KILN_TARGET=${target})
  endforeach()
endfunction()

kiln_add_smoke_tests(SmokeGrids fwd 2 8)
kiln_add_smoke_tests(BackwardSmokeGrids bwd 1 40)
