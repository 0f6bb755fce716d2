"""Arrays on any device, spelled as in `pyopencl.array`, with NumPy's types and broadcasting."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from ._core import Array, elementwise, empty, empty_like, from_dlpack, to_device, zeros, zeros_like
from .diagnostic import error

__all__ = [
    "Array",
    "all",
    "any",
    "arange",
    "concatenate",
    "dot",
    "elementwise",
    "empty",
    "empty_like",
    "from_dlpack",
    "if_positive",
    "max",
    "maximum",
    "min",
    "minimum",
    "stack",
    "sum",
    "to_device",
    "transpose",
    "vdot",
    "zeros",
    "zeros_like",
]

sum = _core.array_sum
min = _core.array_min
max = _core.array_max
any = _core.array_any
all = _core.array_all
dot = _core.array_dot
vdot = _core.array_vdot
transpose = Array.transpose


def arange(queue: Any, *limits: Any, dtype: Any = None, allocator: Any = None) -> Array:
    """Evenly spaced numbers, from `stop`, `start, stop` or `start, stop, step`, and a type."""
    if limits and isinstance(limits[-1], type | np.dtype):
        dtype, limits = limits[-1], limits[:-1]
    if not 1 <= len(limits) <= 3 or limits[2:] == (0,):
        raise error("argument_value", "arange takes stop, or start, stop and a step other than 0")
    start, stop, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
    count = builtins.max(0, math.ceil((stop - start) / step))
    chosen = np.result_type(*limits) if dtype is None else dtype
    return _core.arange(queue, count, start, step, chosen)


def maximum(a: Any, b: Any, out: Array | None = None, queue: Any = None) -> Array:
    """The larger of each pair."""
    return elementwise("max(a, b)", a, b, out=out, queue=queue)


def minimum(a: Any, b: Any, out: Array | None = None, queue: Any = None) -> Array:
    """The smaller of each pair."""
    return elementwise("min(a, b)", a, b, out=out, queue=queue)


def if_positive(
    criterion: Any, then_: Any, else_: Any, out: Array | None = None, queue: Any = None
) -> Array:
    """`then_` where `criterion` is positive, and `else_` elsewhere."""
    return elementwise("b if a > 0 else c", criterion, then_, else_, out=out, queue=queue)


def concatenate(arrays: Sequence[Array], axis: int = 0, queue: Any = None) -> Array:
    """The arrays one after the other along an axis."""
    axis = range(arrays[0].ndim)[axis]
    if len({(a.shape[:axis], a.shape[axis + 1 :], a.ndim) for a in arrays}) != 1:
        raise error("argument_value", f"the arrays' shapes differ along more than axis {axis}")
    shape = list(arrays[0].shape)
    shape[axis] = builtins.sum(a.shape[axis] for a in arrays)
    result = empty(queue or arrays[0].queue, shape, np.result_type(*(a.dtype for a in arrays)))
    start = 0
    for part in arrays:
        result[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return result


def stack(arrays: Sequence[Array], axis: int = 0, queue: Any = None) -> Array:
    """The arrays side by side along a new axis."""
    axis = range(arrays[0].ndim + 1)[axis]
    return concatenate([a[(*[slice(None)] * axis, None)] for a in arrays], axis, queue)
