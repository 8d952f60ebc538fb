# As upstream, the examples are outside `all`: name one to build it.

# All of the programs but their main(), which the tests use too.
add_library(kiln_example_flatmm STATIC EXCLUDE_FROM_ALL
  programs/dense.cpp
  programs/flags.cpp
  programs/grouped.cpp
  programs/matrix.cpp
  programs/moe.cpp
  programs/mx_matrix.cpp
  programs/problem.cpp
  programs/routing.cpp
  programs/run.cpp)
target_link_libraries(kiln_example_flatmm PUBLIC kiln_example_harness tile_flatmm_instances)
kiln_compile_as_one(kiln_example_flatmm)

foreach(program IN ITEMS flatmm_basic grouped_flatmm moe_flatmm mx_flatmm mixed_prec_flatmm
                         a16w4_moe_flatmm)
  add_executable(tile_example_${program} EXCLUDE_FROM_ALL ${program}.cpp)
  target_link_libraries(tile_example_${program} PRIVATE kiln_example_flatmm)
endforeach()
