"""Treadle: loop kernels, scheduled, checked and run on CPUs, OpenCL and CUDA."""
