# The C++ tests. script/test.sh also runs the Python ones, in codegen/, build/ and python/.

find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(kiln_tests ALL)

# kiln_add_gtest(<name> SOURCES <file>... [LIBRARIES <target>...])
#
# Makes bin/<name>. CTest lists its cases when it starts, so a build never runs the program.
function(kiln_add_gtest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} kiln_headers GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  add_dependencies(kiln_tests ${name})
endfunction()

kiln_add_existing(support)
kiln_add_existing(numeric)
if(KILN_BACKEND STREQUAL "emulator")
  kiln_add_existing(emulator)
endif()
kiln_add_existing(attention)
kiln_add_existing(sweep)
kiln_add_existing(ck_tile)
kiln_add_existing(c_api)

add_dependencies(kiln_tests kiln kiln_sweep tile_example_fmha_fwd)
