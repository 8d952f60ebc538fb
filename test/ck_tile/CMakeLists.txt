# The upstream-compatible surface: its headers, fmha_fwd(), and the example program.
kiln_add_gtest(test_ck_tile_fmha_fwd
  SOURCES layout_test.cpp refusals_test.cpp results_test.cpp stream_config_test.cpp text_test.cpp
  LIBRARIES kiln_test_support tile_fmha_fwd_instances)

kiln_add_gtest(test_ck_tile_example
  SOURCES example_parts_test.cpp example_test.cpp
  LIBRARIES kiln_example_fmha_fwd kiln_test_support)
add_dependencies(test_ck_tile_example tile_example_fmha_fwd)
