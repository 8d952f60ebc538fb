# Built without any of attention's kernels.

kiln_add_gtest(test_gemm
  SOURCES
    dense_tiles_test.cpp experts_test.cpp fixtures.cpp groups_test.cpp harness_test.cpp
    instances_test.cpp limits_test.cpp mx_portable_test.cpp mx_products_test.cpp mx_scaled_test.cpp
    mx_specialized_test.cpp products_test.cpp reference_test.cpp selection_test.cpp
    slim_test.cpp specialized_plans_test.cpp validation_test.cpp
  LIBRARIES kiln_gemm_support tile_flatmm_instances)

kiln_add_gtest(test_gemm_helpers
  SOURCES
    moe_dispatch_test.cpp mx_format_test.cpp mx_pack_test.cpp pack_test.cpp quantize_test.cpp
    sort_test.cpp
  LIBRARIES kiln_gemm_support tile_flatmm_instances)
# It calls every family's device code from the host.
if(KILN_BACKEND STREQUAL "emulator")
  target_sources(test_gemm_helpers PRIVATE mx_decode_test.cpp)
endif()
