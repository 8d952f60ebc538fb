# The programs bring their own copy of the runtime for device memory, as any client would.
find_package(Threads REQUIRED)
add_library(kiln_c_api_test_support STATIC device_memory.cpp on_threads.cpp)
target_link_libraries(kiln_c_api_test_support PRIVATE kiln_runtime Threads::Threads)

function(kiln_add_c_test name program source)
  add_executable(${program} ${source})
  set_target_properties(${program} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${program} PRIVATE -pedantic)
  target_link_libraries(${program} PRIVATE kiln kiln_c_api_test_support m)
  add_test(NAME ${name} COMMAND ${program})
  add_test(NAME ${name}.EightThreads COMMAND ${program} --eight-threads)
  set_tests_properties(${name}.EightThreads PROPERTIES ENVIRONMENT KILN_TRACE=/dev/null)
  add_dependencies(kiln_tests ${program})
endfunction()

kiln_add_c_test(CApi kiln_c_api_test c_api_test.c)
kiln_add_c_test(CApi.Gemm kiln_c_api_gemm_test gemm_test.c)
add_dependencies(kiln_tests kiln_bench)
