"""The package's own names, under a module name that loopy gives some of them."""

from ._loopy_names import stand_in_for_package

__getattr__ = stand_in_for_package(__name__)
