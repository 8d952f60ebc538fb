add_subdirectory(ck_tile/harness)
add_subdirectory(ck_tile/01_fmha)
add_subdirectory(ck_tile/18_flatmm)
