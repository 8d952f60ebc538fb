# The library of one kiln_add_attention_variant() call, whose variables this folder sees.

get_target_property(built_in_folder tile_fmha_fwd_instances SOURCE_DIR)
get_directory_property(kiln_root DIRECTORY "${built_in_folder}" DEFINITION PROJECT_SOURCE_DIR)
foreach(variable IN ITEMS CMAKE_CUDA_COMPILER CMAKE_CUDA_ARCHITECTURES CMAKE_CXX_EXTENSIONS
                          CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CUDA_COMPILER_LAUNCHER)
  get_directory_property(${variable} DIRECTORY "${built_in_folder}" DEFINITION ${variable})
endforeach()
if(KILN_BACKEND STREQUAL "cuda")
  enable_language(CUDA)
endif()

string(MAKE_C_IDENTIFIER "${name}" identifier)
set(generate "${Python3_EXECUTABLE}" -B "${kiln_root}/generate.py")
kiln_pass(targets "${KILN_TARGETS}")
kiln_pass(variant "${identifier}")
kiln_pass(variant_type "${arg_TYPE}")
kiln_pass(variant_header "${arg_HEADER}")
kiln_pass(filter "${arg_FILTER}")
if(DEFINED arg_DATA_TYPES)
  kiln_pass(variant_dtypes "${arg_DATA_TYPES}")
endif()
if(DEFINED arg_HEAD_DIMS)
  kiln_pass(optdim "${arg_HEAD_DIMS}")
endif()

file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS "${kiln_root}/codegen/*.py"
                                                    "${kiln_root}/codegen/*.jinja")
kiln_add_instance_library(${name}
  COMMAND ${generate}
  DEPENDS "${kiln_root}/generate.py" ${generator_files} "${built_in_folder}/attention_forward.csv")

target_include_directories(${name} PUBLIC "${caller_source_dir}")
# The same settings as the built-in kernels, with no need to build those.
target_compile_definitions(${name}
  PUBLIC "$<TARGET_PROPERTY:tile_fmha_fwd_instances,COMPILE_DEFINITIONS>")
target_compile_options(${name} PRIVATE "$<TARGET_PROPERTY:tile_fmha_fwd_instances,COMPILE_OPTIONS>")
