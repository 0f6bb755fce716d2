"""The targets, under the module names that loopy gives them."""

from ._loopy_names import stand_in_for_package

__getattr__ = stand_in_for_package(
    __name__, "c", "c.c_execution", "cuda", "execution", "ispc", "opencl", "pyopencl"
)
