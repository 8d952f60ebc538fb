# The harness behind the GoogleTest cases and the sweep. Include it as "support/<file>.hpp".
add_library(kiln_test_support STATIC
  append_call.cpp attention_call.cpp attention_case.cpp attention_tensors.cpp guarded_buffer.cpp
  merge_call.cpp sequence_table.cpp switches.cpp targets.cpp tensor.cpp tensor_set.cpp values.cpp)
target_include_directories(kiln_test_support PUBLIC ..)
target_link_libraries(kiln_test_support PUBLIC kiln_reference tile_fmha_fwd_instances)
kiln_compile_as_one(kiln_test_support)

# Apart, so that a test of forward alone builds no backward kernel.
add_library(kiln_backward_support STATIC backward_call.cpp backward_case.cpp gradient_tensors.cpp)
target_link_libraries(kiln_backward_support PUBLIC kiln_test_support tile_fmha_bwd_instances)
kiln_compile_as_one(kiln_backward_support)
