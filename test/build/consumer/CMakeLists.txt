# An application that adds Kiln as a subdirectory, and does nothing but link its instances.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

add_subdirectory(../../.. kiln)
if(TARGET tile_fmha_fwd_instances)
  add_executable(consumer EXCLUDE_FROM_ALL client.cpp)
  target_link_libraries(consumer PRIVATE tile_fmha_fwd_instances)
endif()

if(CONSUMER_MX)
  mx_flatmm_instance_generate(first_call)
  mx_flatmm_instance_generate(instances)
  add_executable(mx_consumer EXCLUDE_FROM_ALL mx_client.cpp ${instances})
  target_link_libraries(mx_consumer PRIVATE tile_mx_flatmm_instances)
endif()
