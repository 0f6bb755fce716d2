"""Kernels, declarations and statements, under the module names that loopy gives them."""

from ._loopy_names import stand_in_for_package

__getattr__ = stand_in_for_package(__name__, "array", "creation", "data", "instruction", "tools")
