# As upstream, the examples are outside `all`: name tile_example_fmha_fwd or _bwd to build one.

# All of the forward example but its main(), for the tests and the backward one. It needs no kernel.
add_library(kiln_example_fmha_fwd STATIC EXCLUDE_FROM_ALL
  common/attention_shape.cpp
  common/attention_tensor.cpp
  common/shape_summary.cpp
  forward/cache_call.cpp
  forward/cache_options.cpp
  forward/cache_tensors.cpp
  forward/call.cpp
  forward/check.cpp
  forward/options.cpp
  forward/summary.cpp
  forward/tensors.cpp)
target_include_directories(kiln_example_fmha_fwd PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_example_fmha_fwd PUBLIC kiln_example_harness)
kiln_compile_as_one(kiln_example_fmha_fwd)

add_executable(tile_example_fmha_fwd EXCLUDE_FROM_ALL example_fmha_fwd.cpp)
target_link_libraries(tile_example_fmha_fwd PRIVATE kiln_example_fmha_fwd tile_fmha_fwd_instances)

add_executable(tile_example_fmha_bwd EXCLUDE_FROM_ALL
  backward/call.cpp
  backward/check.cpp
  backward/options.cpp
  backward/summary.cpp
  backward/tensors.cpp
  example_fmha_bwd.cpp)
target_link_libraries(tile_example_fmha_bwd PRIVATE kiln_example_fmha_fwd tile_fmha_bwd_instances)
kiln_compile_as_one(tile_example_fmha_bwd)
