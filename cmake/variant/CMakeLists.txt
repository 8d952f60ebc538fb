# The library of one kiln_add_attention_variant() call, whose variables this folder sees.

kiln_compile_like(tile_fmha_fwd_instances)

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

kiln_add_instance_library(${name}
  COMMAND ${generate}
  DEPENDS ${generator_files} "${built_in_folder}/attention_forward.csv")

target_include_directories(${name} PUBLIC "${caller_source_dir}")
# The same settings as the built-in kernels, with no need to build those.
target_compile_definitions(${name}
  PUBLIC "$<TARGET_PROPERTY:tile_fmha_fwd_instances,COMPILE_DEFINITIONS>")
target_compile_options(${name} PRIVATE "$<TARGET_PROPERTY:tile_fmha_fwd_instances,COMPILE_OPTIONS>")
