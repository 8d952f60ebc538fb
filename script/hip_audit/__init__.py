"""Reads AMD code objects, and judges the kernels in them."""
