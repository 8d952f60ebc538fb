# Flags, random values, timing and reports that do not depend on the operation.
add_library(kiln_example_harness STATIC EXCLUDE_FROM_ALL
  command_line.cpp report.cpp run_options.cpp values.cpp)
target_include_directories(kiln_example_harness PUBLIC ..)
target_link_libraries(kiln_example_harness PUBLIC kiln_reference)
kiln_compile_as_one(kiln_example_harness)
