add_library(kiln_sweep_basics STATIC options.cpp report.cpp)
target_link_libraries(kiln_sweep_basics PUBLIC kiln_test_basics)

add_library(kiln_sweep_parts STATIC draw_attention.cpp draw_serving.cpp)
target_link_libraries(kiln_sweep_parts PUBLIC kiln_sweep_basics kiln_test_support)
kiln_compile_as_one(kiln_sweep_basics kiln_sweep_parts)

add_executable(kiln_sweep draw_backward.cpp main.cpp)
target_link_libraries(kiln_sweep PRIVATE kiln_sweep_parts kiln_backward_support)

add_executable(kiln_gemm_sweep draw_gemm.cpp draw_helpers.cpp gemm_main.cpp)
target_link_libraries(kiln_gemm_sweep PRIVATE kiln_sweep_basics kiln_gemm_support tile_flatmm_instances)
kiln_compile_as_one(kiln_sweep kiln_gemm_sweep)

kiln_add_gtest(test_sweep
  SOURCES draw_test.cpp options_test.cpp shrink_test.cpp sweep_test.cpp
  LIBRARIES kiln_sweep_parts)

if(KILN_BACKEND STREQUAL "emulator")
  # A seed each, so that the slices add up.
  set(seed 0)
  foreach(target IN LISTS KILN_TARGETS)
    math(EXPR seed "${seed} + 1")
    add_test(NAME Sweep.${target} COMMAND kiln_sweep --target=${target} --seed=${seed} --count=80)
    add_test(NAME GemmSweep.${target}
             COMMAND kiln_gemm_sweep --target=${target} --seed=${seed} --count=144)
  endforeach()
else()
  add_test(NAME Sweep.device COMMAND kiln_sweep --count=600)
  add_test(NAME GemmSweep.device COMMAND kiln_gemm_sweep --count=1600 --max-length=1500)
endif()
