# tile_fmha_fwd_instances, tile_fmha_bwd_instances and tile_flatmm_instances: the kernels, and the
# entry points that choose among them.

set(FMHA_FWD_ENABLE_APIS fwd CACHE STRING
    "A list of fwd, fwd_splitkv, fwd_appendkv and pagedkv_prefill, or all")
set(FMHA_FWD_FILTER "" CACHE STRING "The generator's --filter: a pattern for each API")
set(FMHA_FWD_RECEIPT 0 CACHE STRING "The generator's --receipt: a number, all, lean, test or sample")
set(FMHA_FWD_OPTDIM -1 CACHE STRING "The generator's --optdim: the head-size buckets, or -1 for all")
set(FMHA_BWD_FILTER "" CACHE STRING "The same for backward: main, or dot_do_o@convert_dq@main")
set(FMHA_BWD_RECEIPT "" CACHE STRING "The same for backward. Empty: forward's all, lean or test, else 0")
set(FMHA_BWD_OPTDIM -1 CACHE STRING "The same for backward")
set(FLATMM_FILTER "" CACHE STRING "The generator's --filter for GEMM")
set(FLATMM_RECEIPT "" CACHE STRING "The same for --receipt. Empty: forward's all, lean or test, else 0")
set(KILN_TRACE_FILE "" CACHE FILEPATH "The generator's --trace: a file that KILN_TRACE recorded")
option(KILN_GENERAL_INSTANCES "Put an instance that takes every call behind each bucket" ON)
option(FMHA_FWD_FAST_EXP2 "Let the softmax flush tiny probabilities to zero" ON)
option(CK_USE_OCP_FP8 "fp8 and bf8 mean the OCP formats, not FNUZ" OFF)
set(CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT 0 CACHE STRING
    "How bf16 outputs round: 0 or 3 to nearest even, 1 or 2 towards zero")
set(CK_TILE_FLOAT_TO_FP8_DEFAULT 0 CACHE STRING
    "How 8-bit outputs round: 0 to nearest even, 1 stochastically")

# The APIs to build, in the order that pairs them with the filter's patterns.
function(kiln_forward_apis out)
  set(known fwd fwd_splitkv fwd_appendkv pagedkv_prefill)
  string(REGEX MATCHALL "[^;, ]+" apis "${FMHA_FWD_ENABLE_APIS}")
  foreach(api IN LISTS apis)
    if(NOT api IN_LIST known AND NOT api STREQUAL "all")
      message(FATAL_ERROR "FMHA_FWD_ENABLE_APIS: unknown API '${api}'. The APIs are ${known}, "
                          "or all.")
    endif()
  endforeach()
  if(BUILD_TESTING OR "all" IN_LIST apis)
    set(apis ${known})
  elseif(NOT "fwd" IN_LIST apis)
    list(PREPEND apis fwd)
  endif()
  list(REMOVE_DUPLICATES apis)
  set(${out} "${apis}" PARENT_SCOPE)
endfunction()

function(kiln_receipt_or_default receipt out)
  if(receipt STREQUAL "" AND FMHA_FWD_RECEIPT MATCHES "^(all|lean|test)$")
    set(receipt "${FMHA_FWD_RECEIPT}")
  elseif(receipt STREQUAL "")
    set(receipt 0)
  endif()
  set(${out} "${receipt}" PARENT_SCOPE)
endfunction()

# Appends --flag=value to the generator's command. A CMake list becomes a comma list.
function(kiln_pass flag value)
  string(REPLACE ";" "," value "${value}")
  list(APPEND generate "--${flag}=${value}")
  set(generate "${generate}" PARENT_SCOPE)
endfunction()

if(NOT CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT MATCHES "^[0-3]$")
  message(FATAL_ERROR "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT is ${CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT}, "
                      "but must be 0, 1, 2 or 3.")
endif()
if(NOT CK_TILE_FLOAT_TO_FP8_DEFAULT MATCHES "^[01]$")
  message(FATAL_ERROR "CK_TILE_FLOAT_TO_FP8_DEFAULT is ${CK_TILE_FLOAT_TO_FP8_DEFAULT}, "
                      "but must be 0 or 1.")
endif()

kiln_forward_apis(apis)
set(filter "${FMHA_FWD_FILTER}")
if(BUILD_TESTING AND filter STREQUAL "" AND NOT FMHA_FWD_RECEIPT MATCHES "^(all|test)$")
  set(filter "*_nlogits*_nskip*,*@*_nlogits*_nbias*,*,*_nlogits*_nskip*_pagedkv")
endif()

file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/codegen/*.py"
                                                    "${PROJECT_SOURCE_DIR}/codegen/*.jinja")
list(APPEND generator_files "${PROJECT_SOURCE_DIR}/generate.py")
if(NOT KILN_TRACE_FILE STREQUAL "")
  cmake_path(ABSOLUTE_PATH KILN_TRACE_FILE BASE_DIRECTORY "${CMAKE_SOURCE_DIR}" NORMALIZE)
  list(APPEND generator_files "${KILN_TRACE_FILE}")
endif()

# `example` is the folder that holds Composable Kernel's headers for these APIs.
function(kiln_add_generated_library name example tables apis receipt optdim filter)
  set(generate "${Python3_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/generate.py")
  kiln_pass(targets "${KILN_TARGETS}")
  kiln_pass(api "${apis}")
  kiln_pass(receipt "${receipt}")
  kiln_pass(optdim "${optdim}")
  if(NOT KILN_GENERAL_INSTANCES)
    kiln_pass(general_instances off)
  endif()
  if(NOT KILN_TRACE_FILE STREQUAL "")
    kiln_pass(trace "${KILN_TRACE_FILE}")
  endif()
  set(unfiltered "${generate}")
  kiln_pass(filter "${filter}")
  list(TRANSFORM tables PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
  kiln_add_instance_library(${name}
    COMMAND ${generate}
    DEPENDS ${generator_files} ${tables})
  set_target_properties(${name} PROPERTIES KILN_GENERATE "${unfiltered}")

  target_include_directories(${name}
    PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/example/ck_tile/${example}>")
  # The libraries share inline functions that read these, so all must have the same values.
  target_compile_definitions(${name}
    PUBLIC $<$<BOOL:${CK_USE_OCP_FP8}>:CK_TILE_USE_OCP_FP8>
           CK_TILE_FMHA_FWD_FAST_EXP2=$<BOOL:${FMHA_FWD_FAST_EXP2}>
           CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=${CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT}
           CK_TILE_FLOAT_TO_FP8_DEFAULT=${CK_TILE_FLOAT_TO_FP8_DEFAULT})
endfunction()

function(kiln_add_attention_library name tables apis receipt optdim filter)
  kiln_add_generated_library(${name} 01_fmha "${tables}" "${apis}" "${receipt}" "${optdim}"
                             "${filter}")
  if(FMHA_FWD_FAST_EXP2 AND KILN_BACKEND STREQUAL "hip")
    target_compile_options(${name} PRIVATE -fgpu-flush-denormals-to-zero)
  endif()
endfunction()

kiln_add_attention_library(tile_fmha_fwd_instances "attention_forward.csv;attention_decode.csv"
                           "${apis}" "${FMHA_FWD_RECEIPT}" "${FMHA_FWD_OPTDIM}" "${filter}")
target_compile_definitions(tile_fmha_fwd_instances
  INTERFACE "CK_TILE_FMHA_FWD_SPLITKV_API=$<IN_LIST:fwd_splitkv,${apis}>"
            "CK_TILE_FMHA_FWD_APPENDKV_API=$<IN_LIST:fwd_appendkv,${apis}>"
            "CK_TILE_FMHA_FWD_PAGEDKV_API=$<IN_LIST:pagedkv_prefill,${apis}>")

kiln_receipt_or_default("${FMHA_BWD_RECEIPT}" receipt)
kiln_add_attention_library(tile_fmha_bwd_instances attention_backward.csv
                           bwd "${receipt}" "${FMHA_BWD_OPTDIM}" "${FMHA_BWD_FILTER}")

kiln_receipt_or_default("${FLATMM_RECEIPT}" receipt)
kiln_add_generated_library(tile_flatmm_instances 18_flatmm gemm.csv flatmm "${receipt}" -1
                           "${FLATMM_FILTER}")
