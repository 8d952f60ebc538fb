# Compiles kernels: written ones with kiln_device_sources(), generated ones with
# kiln_add_instance_library().

include("${CMAKE_CURRENT_LIST_DIR}/Estimate.cmake")

add_custom_target(kiln_blobs) # Every generated file, for tools that read sources.

# kiln_device_sources(<target> <file>...)
#
# Adds sources that hold kernels, compiled for all of KILN_TARGETS.
function(kiln_device_sources target)
  set(sources "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    list(APPEND sources "${source}")
  endforeach()
  target_sources(${target} PRIVATE ${sources})
  kiln_compile_for_device(${target} "${KILN_TARGETS}" "${sources}")
endfunction()

# Prepares a folder of another project to generate and compile kernels, as Kiln's library does.
# Sets built_in_folder to that library's, kiln_root, and generator_files.
macro(kiln_compile_like library)
  get_target_property(built_in_folder ${library} SOURCE_DIR)
  get_directory_property(kiln_root DIRECTORY "${built_in_folder}" DEFINITION PROJECT_SOURCE_DIR)
  foreach(setting IN ITEMS CMAKE_CUDA_COMPILER CMAKE_CUDA_ARCHITECTURES CMAKE_CXX_EXTENSIONS
                           CMAKE_CUDA_SEPARABLE_COMPILATION CMAKE_UNITY_BUILD
                           CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CUDA_COMPILER_LAUNCHER generator_files)
    get_directory_property(${setting} DIRECTORY "${built_in_folder}" DEFINITION ${setting})
  endforeach()
  if(KILN_BACKEND STREQUAL "cuda")
    enable_language(CUDA)
  endif()
endmacro()

# Asks the generator which files it would write into the folder.
function(kiln_list_blobs folder command out)
  execute_process(COMMAND ${command} "--list_blobs=${folder}/blobs.txt"
                  RESULT_VARIABLE failed ERROR_VARIABLE remarks ERROR_STRIP_TRAILING_WHITESPACE)
  # An indented message is printed as it is.
  string(REPLACE "\n" "\n " indented " ${remarks}")
  if(failed)
    message(FATAL_ERROR "${indented}")
  elseif(remarks MATCHES "warning:")
    message(WARNING "${indented}")
  elseif(remarks)
    message(STATUS "${remarks}")
  endif()
  file(STRINGS "${folder}/blobs.txt" paths ENCODING UTF-8)
  list(TRANSFORM paths REPLACE ".*/" "")
  set(${out} "${paths}" PARENT_SCOPE)
endfunction()

# Each batch parses the headers anew, which costs as much as three kernels. So their number is the
# least power of two at which they average 16 blobs or fewer, and give half the cores, up to 8, one.
function(kiln_count_batches blobs out)
  list(LENGTH blobs blob_count)
  kiln_count_cores(cores)
  math(EXPR for_blobs "(${blob_count} + 15) / 16")
  math(EXPR for_cores "${cores} / 2")
  set(count 1)
  while(count LESS for_blobs OR (count LESS for_cores AND count LESS 8))
    math(EXPR count "${count} * 2")
  endwhile()
  set(${out} ${count} PARENT_SCOPE)
endfunction()

# Writes the translation units that include one family's blobs, and returns their paths.
#
# A blob's name alone decides its batch, so adding or dropping one recompiles one batch.
function(kiln_write_batches folder family blobs out)
  kiln_count_batches("${blobs}" batch_count)
  foreach(blob IN LISTS blobs)
    string(MD5 hash "${blob}")
    string(SUBSTRING "${hash}" 0 6 hash)
    math(EXPR batch "1 + 0x${hash} % ${batch_count}")
    string(APPEND includes_${batch} "#include \"../blobs/${blob}\"\n")
  endforeach()

  set(sources "")
  foreach(batch RANGE 1 ${batch_count})
    if(DEFINED includes_${batch})
      set(source "${folder}/batches/${family}_${batch}.cpp")
      file(CONFIGURE OUTPUT "${source}" CONTENT "${includes_${batch}}" @ONLY)
      list(APPEND sources "${source}")
    endif()
  endforeach()
  set(${out} "${sources}" PARENT_SCOPE)
endfunction()

# kiln_add_instance_library(<name> COMMAND <generator> <argument>... DEPENDS <file>...)
#
# Makes an OBJECT library, outside `all`, of what the generator writes. A file that is named
# *_<family>.cpp holds a kernel of that family; any other is host code.
function(kiln_add_instance_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;DEPENDS")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arg_DEPENDS})
  kiln_list_blobs("${folder}/blobs" "${arg_COMMAND}" blobs)

  # The blobs are by-products: those that did not change keep their times, and no command line
  # grows with their number.
  list(TRANSFORM blobs PREPEND "${folder}/blobs/" OUTPUT_VARIABLE blob_paths)
  add_custom_command(OUTPUT "${folder}/generated.stamp" BYPRODUCTS ${blob_paths}
                     COMMAND ${arg_COMMAND} "--output_dir=${folder}/blobs"
                     COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/generated.stamp"
                     DEPENDS ${arg_DEPENDS} COMMENT "Generating the blobs of ${name}" VERBATIM)
  add_custom_target(${name}_blobs DEPENDS "${folder}/generated.stamp")
  add_dependencies(kiln_blobs ${name}_blobs)

  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  add_dependencies(${name} ${name}_blobs)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${name} PUBLIC kiln_runtime)

  foreach(gpu_target IN LISTS KILN_TARGETS)
    kiln_family_of(${gpu_target} family)
    list(APPEND families ${family})
    list(APPEND targets_of_${family} ${gpu_target})
  endforeach()
  list(REMOVE_DUPLICATES families)
  set(instances 0)
  set(compilations 0)
  foreach(family IN LISTS families)
    set(kernels ${blobs})
    list(FILTER kernels INCLUDE REGEX "_${family}\\.cpp$")
    list(FILTER blob_paths EXCLUDE REGEX "_${family}\\.cpp$")
    kiln_write_batches("${folder}" ${family} "${kernels}" batches)
    if(batches)
      target_sources(${name} PRIVATE ${batches})
      kiln_compile_for_device(${name} "${targets_of_${family}}" "${batches}")
    endif()

    list(LENGTH kernels count)
    set(chips 1)
    if(KILN_BACKEND STREQUAL "hip")
      list(LENGTH targets_of_${family} chips)
    endif()
    math(EXPR instances "${instances} + ${count}")
    math(EXPR compilations "${compilations} + ${count} * ${chips}")
  endforeach()
  target_sources(${name} PRIVATE ${blob_paths})
  if(KILN_BACKEND STREQUAL "emulator") # Beside an emulated launch, the dispatcher takes no time.
    kiln_compile_for_device(${name} "" "${blob_paths}")
  endif()

  get_target_property(files ${name} SOURCES)
  list(LENGTH files file_count)
  kiln_report_cost(${name} ${instances} ${compilations} ${file_count})
endfunction()
