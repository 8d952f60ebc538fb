# Plain float64 answers for the examples and tests. It shares no code with the kernels.
find_package(Threads REQUIRED)

add_library(kiln_reference STATIC EXCLUDE_FROM_ALL
  attention.cpp compare.cpp compare_gradients.cpp format.cpp gemm.cpp gradients.cpp moe.cpp
  mx.cpp products.cpp serving.cpp)
kiln_device_sources(kiln_reference evaluate.cpp)
if(KILN_BACKEND STREQUAL "emulator") # Unlike an emulated kernel, it does its own arithmetic.
  get_target_property(sources kiln_reference SOURCES)
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS)
endif()
set_target_properties(kiln_reference PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(kiln_reference PUBLIC include)
target_link_libraries(kiln_reference PUBLIC kiln_runtime PRIVATE Threads::Threads)
kiln_compile_as_one(kiln_reference)
