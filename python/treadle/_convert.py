"""The conversions that the compiled module leaves to NumPy and to Python's protocols."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._core import Expr
from .diagnostic import error


def scalar_dtype(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except TypeError:
        raise error("unsupported", f"NumPy has no type {name}") from None


def vector_dtype(element: np.dtype, lanes: int) -> np.dtype:
    """The record that PyOpenCL uses for a vector."""
    names = [f"s{lane}" for lane in range(lanes)] + ["padding0"] * (lanes == 3)
    titles = [*"xyzw"[:lanes], *[None] * len(names)][: len(names)]
    spec: Any = {"names": names, "formats": [element] * len(names), "titles": titles}
    return np.dtype(spec)


def record_dtype(fields: list[tuple[str, np.dtype, int]], itemsize: int) -> np.dtype:
    names, formats, offsets = zip(*fields, strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize})


def type_name(value: Any) -> str:
    """Treadle's name for what `numpy.dtype` takes; "auto" for none."""
    if value is None or getattr(value, "__name__", None) == "auto":
        return "auto"
    try:
        dtype = np.dtype(getattr(value, "numpy_dtype", value))
    except (TypeError, ValueError, SyntaxError):
        if isinstance(value, str):
            return value
        raise error("argument_type", f"expected a type such as float32, not {value!r}") from None
    if dtype.names is None or dtype.fields is None:
        return dtype.name
    lanes = len(dtype.names) - (dtype.names[-1:] == ("padding0",))
    if lanes > 1 and dtype.names[0] == "s0" and dtype == vector_dtype(dtype[0], lanes):
        return f"{dtype[0].name}x{lanes}"
    fields = (f"{name}:{type_name(dtype[name])}@{dtype.fields[name][1]}" for name in dtype.names)
    return f"{{{';'.join(fields)}}}{dtype.itemsize}"


def dense(value: Any) -> np.ndarray:
    """Row-major and in this machine's byte order."""
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise error("argument_type", f"expected an array of numbers, not of {array.dtype}")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def plain(value: Any) -> Any:
    """`value` as numbers, strings and lists, one level deep."""
    if isinstance(value, enum.Enum):
        return value._name_
    if isinstance(value, type | np.dtype) or hasattr(value, "numpy_dtype"):
        return type_name(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, complex | Expr):
        return str(Expr(complex(value)) if isinstance(value, complex) else value)
    if hasattr(value, "_plain"):
        return value._plain()
    if isinstance(value, str) or type(value).__module__.startswith(("pymbolic", "islpy")):
        return "".join(str(value))
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, Iterable):
        return list(value)
    if hasattr(value, "__index__"):
        return value.__index__()
    raise error("argument_type", f"Treadle cannot take {value!r} as an argument")
