"""FLATMM: the instances of GEMM on packed weights."""
