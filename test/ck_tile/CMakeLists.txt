# The upstream-compatible surface: its headers, its calls, and the example programs.
kiln_add_gtest(test_ck_tile_fmha_fwd
  SOURCES kvcache_test.cpp layout_test.cpp refusals_test.cpp results_test.cpp
          stream_config_test.cpp text_test.cpp
  LIBRARIES kiln_test_support tile_fmha_fwd_instances)

kiln_add_gtest(test_ck_tile_example
  SOURCES example_parts_test.cpp example_test.cpp fuzz_test.cpp
  LIBRARIES kiln_example_fmha_fwd kiln_test_support)
add_dependencies(test_ck_tile_example tile_example_fmha_fwd)

kiln_add_gtest(test_ck_tile_fmha_bwd
  SOURCES backward_example_test.cpp backward_test.cpp
  LIBRARIES kiln_backward_support)
add_dependencies(test_ck_tile_fmha_bwd tile_example_fmha_bwd)

kiln_add_gtest(test_ck_tile_flatmm
  SOURCES flatmm_example_test.cpp flatmm_layout_test.cpp flatmm_mx_test.cpp
          flatmm_refusals_test.cpp flatmm_results_test.cpp
  LIBRARIES kiln_example_flatmm kiln_test_basics)
add_dependencies(test_ck_tile_flatmm
  tile_example_flatmm_basic tile_example_grouped_flatmm tile_example_moe_flatmm
  tile_example_mx_flatmm tile_example_mixed_prec_flatmm tile_example_a16w4_moe_flatmm)

# A seeded sample of a smoke script's grids: on each emulated target, or on the GPU. Any further
# arguments go to the script on the emulator.
function(kiln_add_smoke_tests name script program emulated_sample device_sample)
  set(run "${Python3_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/script/smoke_test_${script}.py"
          $<TARGET_FILE_DIR:${program}> --jobs=1)
  if(NOT KILN_BACKEND STREQUAL "emulator")
    add_test(NAME ${name} COMMAND ${run} --sample=${device_sample})
    return()
  endif()
  foreach(target IN LISTS KILN_TARGETS)
    add_test(NAME ${name}/${target}
             COMMAND ${run} --sample=${emulated_sample} --seed=${target} ${ARGN})
    set_tests_properties(${name}/${target} PROPERTIES ENVIRONMENT KILN_TARGET=${target})
  endforeach()
endfunction()

kiln_add_smoke_tests(SmokeGrids fwd tile_example_fmha_fwd 2 8)
kiln_add_smoke_tests(BackwardSmokeGrids bwd tile_example_fmha_bwd 1 40)
# Upstream's own grid is too large for the emulator.
kiln_add_smoke_tests(FlatmmSmokeGrids flatmm tile_example_flatmm_basic 6 40
  --suite=basic --suite=masked --suite=contiguous --suite=list --suite=moe
  --suite=mx --suite=mixed --suite=a16w4)

# Upstream's MX script: on the GPU, or on the two emulated targets that upstream has it for.
set(mx_smoke "${PROJECT_SOURCE_DIR}/script/smoke_test_mx.sh" $<TARGET_FILE:tile_example_mx_flatmm>)
if(NOT KILN_BACKEND STREQUAL "emulator")
  add_test(NAME MxSmoke COMMAND ${mx_smoke} --logs=mx_smoke)
  return()
endif()
foreach(target IN ITEMS gfx950 gfx1250)
  if(target IN_LIST KILN_TARGETS)
    add_test(NAME MxSmoke/${target} COMMAND ${mx_smoke} --logs=mx_smoke/${target})
    # Each run must be on the scaled instructions, and on gfx1250 in the pipeline that it names.
    set(wrong_kernels "_v2_" "warp_tile=0 [^:]*_tdm_" "warp_tile=1 [^:]*s2_v3_[^:]*gfx1250")
    set_tests_properties(MxSmoke/${target} PROPERTIES
      ENVIRONMENT KILN_TARGET=${target} FAIL_REGULAR_EXPRESSION "${wrong_kernels}")
  endif()
endforeach()
