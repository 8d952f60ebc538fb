add_subdirectory(ck_tile/01_fmha)
