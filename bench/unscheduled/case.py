"""One computation in the notation of each contender."""

import math
from typing import Any, ClassVar

import numpy as np

try:
    from numba import prange
except ImportError:
    prange = range

__all__ = ["Case", "Draw", "math", "prange"]

Sizes = tuple[int, ...]


class Draw:
    """Random arrays in [0, 1), of NumPy or CuPy."""

    def __init__(self, xp: Any = np) -> None:
        self.rng = xp.random.default_rng(0)

    def __call__(self, *shape: int, dtype: Any = np.float32) -> Any:
        return self.rng.random(shape, dtype)


class Case:
    """A subclass gives the kernel's text, whose result is `out`, and these static methods:

    inputs(draw, *sizes)      the arguments by name
    arrays(xp, **inputs)      the result with NumPy or CuPy
    torch(torch, **inputs)    the result with PyTorch
    loops(out, **inputs)      fills `out`, for Numba
    halide(hl, **inputs)      a Func of Buffers, whose axes are in the opposite order
    """

    domains: ClassVar[str | list[str]]
    body: ClassVar[str]
    temporaries: ClassVar[str] = ""
    """Arrays of the body that are no arguments."""
    small: ClassVar[Sizes]
    large: ClassVar[Sizes]
    gpu: ClassVar[Sizes]
    """What takes the place of `large` on a GPU."""
    streams: ClassVar[bool] = False
    """Whether, at the large sizes, its time is that of moving each array once."""
    tolerance: ClassVar[float | None] = None

    inputs: ClassVar[Any]
    arrays: ClassVar[Any]
    torch: ClassVar[Any]
    loops: ClassVar[Any]
    halide: ClassVar[Any] = None

    @classmethod
    def kernel(cls, lp: Any) -> Any:
        declared = [lp.TemporaryVariable(name, shape=lp.auto) for name in cls.temporaries.split()]
        return lp.make_kernel(cls.domains, cls.body, [*declared, ...], name=cls.__name__)
