# A project of its own, as yours would be. docs/variants.md walks through it.
cmake_minimum_required(VERSION 3.25)
project(DocumentMask LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(FMHA_FWD_RECEIPT lean CACHE STRING "Kiln's own instances are listed, but not built")
set(KILN_SOURCE_DIR "${PROJECT_SOURCE_DIR}/../.." CACHE PATH "Kiln's folder")
add_subdirectory("${KILN_SOURCE_DIR}" kiln EXCLUDE_FROM_ALL)

kiln_add_attention_variant(documents TYPE DocumentMask HEADER document_mask.hpp
                           DATA_TYPES bf16 HEAD_DIMS 128)

add_executable(document_mask main.cpp)
target_link_libraries(document_mask PRIVATE documents kiln_reference)
