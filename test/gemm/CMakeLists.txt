# Built without any of attention's kernels.
