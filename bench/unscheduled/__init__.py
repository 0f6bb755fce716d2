"""Kernels with no schedule, each also written for the array libraries, Numba and Halide."""
