kiln_add_existing(ck_tile/01_fmha)
