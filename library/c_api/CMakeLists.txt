# lib/libkiln.so: the C ABI of include/kiln/kiln.h, with the kernels inside.

add_library(kiln_c_api OBJECT EXCLUDE_FROM_ALL
  attention.cpp attention_backward.cpp gemm.cpp library.cpp moe.cpp serving.cpp)
set_target_properties(kiln_c_api PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(kiln_c_api PRIVATE kiln_runtime)
list(JOIN KILN_TARGETS "," target_list)
target_compile_definitions(kiln_c_api PRIVATE KILN_TARGET_LIST="${target_list}")

# A shared library of the C ABI and the further sources given. It exports only kiln_*.
function(kiln_add_c_library name)
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map")
  add_library(${name} SHARED EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PRIVATE
    kiln_c_api tile_fmha_fwd_instances tile_fmha_bwd_instances tile_flatmm_instances)
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}" "LINKER:--no-undefined")
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib"
    INSTALL_RPATH_USE_LINK_PATH ON
    LINK_DEPENDS "${exports}")
endfunction()

kiln_add_c_library(kiln)
