# Built without any of attention's kernels.

kiln_add_gtest(test_gemm_helpers
  SOURCES moe_dispatch_test.cpp pack_test.cpp quantize_test.cpp sort_test.cpp
  LIBRARIES kiln_gemm_support tile_flatmm_instances)
