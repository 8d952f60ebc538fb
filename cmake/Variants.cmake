# Compiles a user's attention variant, from any folder of any project that has added Kiln.

foreach(variable IN ITEMS KILN_TARGETS KILN_BACKEND Python3_EXECUTABLE)
  set_property(GLOBAL PROPERTY KILN_CHOSEN_${variable} "${${variable}}")
endforeach()

# kiln_add_attention_variant(<name> TYPE <type> HEADER <file>
#                            [DATA_TYPES <type>...] [HEAD_DIMS <bucket>...]
#                            [GPU_TARGETS <target>...] [FILTER <pattern>])
#
# Makes the OBJECT library <name>. docs/variants.md explains the arguments.
function(kiln_add_attention_variant name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TYPE;HEADER;FILTER" "DATA_TYPES;HEAD_DIMS;GPU_TARGETS")
  set(call "kiln_add_attention_variant(${name})")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${call}: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif(DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "${call}: no value for ${arg_KEYWORDS_MISSING_VALUES}")
  elseif(NOT DEFINED arg_TYPE OR NOT DEFINED arg_HEADER)
    message(FATAL_ERROR "${call} needs TYPE and HEADER")
  endif()

  foreach(variable IN ITEMS KILN_TARGETS KILN_BACKEND Python3_EXECUTABLE)
    get_property(${variable} GLOBAL PROPERTY KILN_CHOSEN_${variable})
  endforeach()
  foreach(gpu_target IN LISTS arg_GPU_TARGETS)
    if(NOT gpu_target IN_LIST KILN_TARGETS)
      message(FATAL_ERROR "${call}: GPU_TARGETS has ${gpu_target}, but Kiln is built for "
                          "${KILN_TARGETS}")
    endif()
  endforeach()
  if(DEFINED arg_GPU_TARGETS)
    set(KILN_TARGETS "${arg_GPU_TARGETS}")
  endif()

  # In a folder of its own, the library can use CUDA though the caller's project does not.
  set(caller_source_dir "${CMAKE_CURRENT_SOURCE_DIR}")
  add_subdirectory("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/variant"
                   "${CMAKE_CURRENT_BINARY_DIR}/${name}.variant" EXCLUDE_FROM_ALL)
endfunction()
