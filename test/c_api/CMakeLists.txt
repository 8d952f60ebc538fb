add_executable(kiln_c_api_test c_api_test.c)
set_target_properties(kiln_c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(kiln_c_api_test PRIVATE -pedantic)

# The program brings its own copy of the runtime for device memory, as any client would.
add_library(kiln_c_api_test_memory STATIC device_memory.cpp)
target_link_libraries(kiln_c_api_test_memory PRIVATE kiln_runtime)

target_link_libraries(kiln_c_api_test PRIVATE kiln kiln_c_api_test_memory m)
add_test(NAME CApi COMMAND kiln_c_api_test)
add_dependencies(kiln_tests kiln_c_api_test kiln_bench)
