# The C++ tests. script/test.sh also runs the Python ones, which pyproject.toml lists.

find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(kiln_tests ALL)

# Tests include one another's headers by folder. support/ adds to the harness in library/support.
include_directories(.)

# kiln_add_gtest(<name> SOURCES <file>... [LIBRARIES <target>...])
#
# Makes bin/<name>. CTest lists its cases when it starts, so a build never runs the program.
function(kiln_add_gtest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} kiln_headers GTest::gmock_main)
  kiln_compile_as_one(${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  add_dependencies(kiln_tests ${name})
endfunction()

# The cases' own code runs once, so optimising it only slows the build.
add_compile_options($<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-Og>)
add_subdirectory(numeric)
if(KILN_BACKEND STREQUAL "emulator")
  add_subdirectory(emulator)
endif()
add_subdirectory(attention)
add_subdirectory(decode)
add_subdirectory(variants)
add_subdirectory(gemm)
add_subdirectory(sweep)
add_subdirectory(ck_tile)
add_subdirectory(c_api)

add_dependencies(kiln_tests kiln kiln_program kiln_sweep kiln_gemm_sweep tile_example_fmha_fwd)
