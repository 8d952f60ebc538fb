# lib/libkiln_bench.so: libkiln.so's own objects, and a way for Python to call fmha_fwd().
kiln_add_c_library(kiln_bench upstream.cpp)
