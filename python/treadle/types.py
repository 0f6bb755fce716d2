"""Types of variables, under the module name that loopy gives them."""

from ._variables import NumpyType, to_loopy_type

LoopyType = NumpyType

__all__ = ["LoopyType", "NumpyType", "to_loopy_type"]
