# Attention variants, built as a user builds them. To keep the emulator's build short, most get
# only the general instances and one v3 tile, on few targets.

# Further arguments are buckets beyond 64.
function(kiln_test_variant program name type emulated_targets filter)
  set(targets "")
  foreach(gpu_target IN LISTS KILN_TARGETS)
    if(gpu_target IN_LIST emulated_targets)
      list(APPEND targets ${gpu_target})
    endif()
  endforeach()
  if(NOT targets OR NOT KILN_BACKEND STREQUAL "emulator")
    set(targets ${KILN_TARGETS})
  endif()
  kiln_add_attention_variant(${name} TYPE "${type}" HEADER variants.hpp DATA_TYPES bf16
                             HEAD_DIMS 64 ${ARGN} GPU_TARGETS ${targets} FILTER "${filter}")
  target_link_libraries(${program} PRIVATE ${name})
endfunction()

kiln_add_gtest(test_variants
  SOURCES hooks_test.cpp settings_test.cpp shipped_test.cpp skipping_test.cpp traits_test.cpp
  LIBRARIES kiln_test_support)

list(GET KILN_TARGETS 0 first) # The emulator plays it unless told otherwise.
set(one_v3 "*_b256x*_qr_async_*")
kiln_test_variant(test_variants standard ck_tile::StandardAttention gfx942 "${one_v3}")
kiln_test_variant(test_variants capped "ck_tile::LogitsSoftCap<>" "${first};sm_90a" "${one_v3}")
kiln_test_variant(test_variants composed kiln::test::Composed "gfx942;sm_90a" "${one_v3}")
kiln_test_variant(test_variants documents DocumentMask "gfx950;sm_90a" "*")
kiln_test_variant(test_variants handmade kiln::test::Handmade "gfx950;gfx1201;sm_90a" "${one_v3}"
                  512)

# A program in which each of these macros has its other value.
kiln_add_gtest(test_other_settings SOURCES settings_test.cpp LIBRARIES kiln_reference)
kiln_test_variant(test_other_settings recapped "ck_tile::LogitsSoftCap<>" ${first} "*_general_*")
set(other_settings
    CK_TILE_FMHA_FWD_FAST_EXP2=$<NOT:$<BOOL:${FMHA_FWD_FAST_EXP2}>>
    CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT=CK_TILE_ATTENTION_LOGITS_SOFT_CAP_SOFTSIGN
    CK_TILE_TIME_KERNEL=0
    CK_TILE_DEBUG_LOG=1)
set_target_properties(recapped PROPERTIES COMPILE_DEFINITIONS "${other_settings}"
                      INTERFACE_COMPILE_DEFINITIONS "${other_settings}" COMPILE_OPTIONS "")
