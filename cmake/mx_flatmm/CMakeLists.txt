# The library behind mx_flatmm_instance_generate().

kiln_compile_like(tile_flatmm_instances)
get_target_property(generate tile_flatmm_instances KILN_GENERATE)
kiln_pass(filter "flatmm_*mxfp*")
kiln_add_instance_library(tile_mx_flatmm_instances
  COMMAND ${generate} DEPENDS ${generator_files} "${built_in_folder}/gemm.csv")

target_include_directories(tile_mx_flatmm_instances PUBLIC "${kiln_root}/example/ck_tile/18_flatmm")
target_compile_definitions(tile_mx_flatmm_instances
  PUBLIC "$<TARGET_PROPERTY:tile_flatmm_instances,COMPILE_DEFINITIONS>")
