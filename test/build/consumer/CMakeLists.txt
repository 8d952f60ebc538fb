# An application that adds Kiln as a subdirectory, and does nothing but link its instances.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

add_subdirectory(../../.. kiln)
if(TARGET tile_fmha_fwd_instances)
  add_executable(consumer EXCLUDE_FROM_ALL client.cpp)
  target_link_libraries(consumer PRIVATE tile_fmha_fwd_instances)
endif()
