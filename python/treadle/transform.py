"""The transformations, under the module names that loopy gives them."""

from ._loopy_names import stand_in_for_package

_SUBMODULES = """
    add_barrier arithmetic batch buffer callable concatenate data fusion iname instruction padding
    parameter precompute privatize realize_reduction save subst
"""
__getattr__ = stand_in_for_package(__name__, *_SUBMODULES.split())
