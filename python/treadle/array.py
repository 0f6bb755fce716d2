"""Arrays on any device, spelled as in `pyopencl.array`."""

from ._core import Array, empty, empty_like, from_dlpack, to_device, zeros, zeros_like

__all__ = ["Array", "empty", "empty_like", "from_dlpack", "to_device", "zeros", "zeros_like"]
