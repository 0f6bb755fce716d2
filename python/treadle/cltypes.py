"""OpenCL's scalar and vector types, as NumPy types equal to those of `pyopencl.cltypes`.

For each vector type, such as `float4`, there are `make_float4(x, y, z, w)`, whose missing lanes
are zero, and `zeros_float4()`, `ones_float4()` and `filled_float4(value)`.
"""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from .diagnostic import error

char, uchar, short, ushort = np.int8, np.uint8, np.int16, np.uint16
int, uint, long, ulong = np.int32, np.uint32, np.int64, np.uint64
half, float, double = np.float16, np.float32, np.float64

#: The vector type for each pair of an element type and a count, and the reverse.
vec_types: dict[tuple[np.dtype, builtins.int], np.dtype] = {}
vec_type_to_scalar_and_count: dict[np.dtype, tuple[np.dtype, builtins.int]] = {}


def _functions(name: str, dtype: np.dtype, count: builtins.int) -> dict[str, Callable[..., Any]]:
    fields = len(dtype.names or ())

    def make(*lanes: Any, **named: Any) -> np.ndarray:
        if len(lanes) > fields:
            raise error("argument_value", f"{name} has {count} lanes, not {len(lanes)}")
        vector = np.array((*lanes, *[0] * (fields - len(lanes))), dtype)
        for lane, value in named.items():
            vector[lane] = value
        return vector

    return {
        f"make_{name}": make,
        f"filled_{name}": lambda value: make(*[value] * count),
        f"zeros_{name}": lambda: make(),
        f"ones_{name}": lambda: make(*[1] * count),
    }


def _define(element: str, count: builtins.int) -> None:
    name = f"{element}{count}"
    scalar = np.dtype(globals()[element])
    dtype = _core.numpy_dtype(f"{scalar.name}x{count}")
    vec_types[scalar, count] = dtype
    vec_type_to_scalar_and_count[dtype] = (scalar, count)
    globals().update({name: dtype, **_functions(name, dtype, count)})


for _element in (
    "char",
    "uchar",
    "short",
    "ushort",
    "int",
    "uint",
    "long",
    "ulong",
    "float",
    "double",
):
    for _count in (2, 3, 4, 8, 16):
        _define(_element, _count)


def __getattr__(name: str) -> Any:
    """Tells type checkers that the module has more names than they see."""
    raise AttributeError(f"module 'treadle.cltypes' has no attribute '{name}'")
