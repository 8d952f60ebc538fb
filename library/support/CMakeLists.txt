# The harness behind `kiln selftest`, the sweep and the GoogleTest cases. It needs no test
# framework. Include it as "support/<file>.hpp".

# What needs no kernel.
add_library(kiln_test_basics STATIC
  attention_case.cpp guarded_buffer.cpp sequence_table.cpp targets.cpp tensor.cpp tensor_set.cpp
  values.cpp)
target_include_directories(kiln_test_basics PUBLIC ..)
target_link_libraries(kiln_test_basics PUBLIC kiln_reference)
list(JOIN KILN_TARGETS "," built_targets)
target_compile_definitions(kiln_test_basics PRIVATE KILN_BUILT_TARGETS="${built_targets}")
kiln_compile_as_one(kiln_test_basics)

add_library(kiln_test_support STATIC
  append_call.cpp attention_call.cpp attention_tensors.cpp merge_call.cpp switches.cpp)
target_link_libraries(kiln_test_support PUBLIC kiln_test_basics tile_fmha_fwd_instances)
kiln_compile_as_one(kiln_test_support)

# Apart, so that a test of forward alone builds no backward kernel.
add_library(kiln_backward_support STATIC backward_call.cpp backward_case.cpp gradient_tensors.cpp)
target_link_libraries(kiln_backward_support PUBLIC kiln_test_support tile_fmha_bwd_instances)
kiln_compile_as_one(kiln_backward_support)

add_library(kiln_gemm_support STATIC gemm_call.cpp gemm_case.cpp gemm_tensors.cpp)
target_link_libraries(kiln_gemm_support PUBLIC kiln_test_basics tile_flatmm_instances)
kiln_compile_as_one(kiln_gemm_support)
