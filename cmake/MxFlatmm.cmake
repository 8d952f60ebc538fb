# Composable Kernel's way to get MX kernels, from any folder of any project that has added Kiln.

# mx_flatmm_instance_generate(<variable>)
#
# Sets the variable to sources for add_executable() or add_library(): the objects of
# tile_mx_flatmm_instances, which is tile_flatmm_instances without the specialised kernels of other
# formats. Link that library for its headers and the runtime. A program takes only one of the two.
function(mx_flatmm_instance_generate variable)
  if(ARGN)
    message(FATAL_ERROR "mx_flatmm_instance_generate(${variable}): unknown arguments: ${ARGN}")
  endif()
  if(NOT TARGET tile_mx_flatmm_instances)
    get_property(KILN_TARGETS GLOBAL PROPERTY KILN_CHOSEN_KILN_TARGETS)
    get_property(KILN_BACKEND GLOBAL PROPERTY KILN_CHOSEN_KILN_BACKEND)
    add_subdirectory("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/mx_flatmm"
                     "${CMAKE_CURRENT_BINARY_DIR}/mx_flatmm" EXCLUDE_FROM_ALL)
  endif()
  set(${variable} "$<TARGET_OBJECTS:tile_mx_flatmm_instances>" PARENT_SCOPE)
endfunction()
