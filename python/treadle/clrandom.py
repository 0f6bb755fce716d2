"""Random numbers, spelled as in `pyopencl.clrandom`. A seed gives one stream on every device."""

import os
from typing import Any

from . import _core
from ._core import Array


class PhiloxGenerator:
    """A counter-based generator. With no seed, it takes one from the operating system."""

    def __init__(self, context: Any = None, *, seed: int | None = None) -> None:
        self.context = context
        self._generator = _core.PhiloxGenerator(
            int.from_bytes(os.urandom(8)) if seed is None else int(seed) % 2**64
        )

    def fill_uniform(self, ary: Array, a: float = 0, b: float = 1, queue: Any = None) -> Any:
        """Fills an array with numbers from `a` up to, but not including, `b`. Gives an event."""
        self._generator.fill_uniform(ary, a, b, queue)
        return _core.enqueue_marker(queue or ary.queue)

    def fill_normal(self, ary: Array, mu: float = 0, sigma: float = 1, queue: Any = None) -> Any:
        """Fills an array with normally distributed numbers. Gives an event."""
        self._generator.fill_normal(ary, mu, sigma, queue)
        return _core.enqueue_marker(queue or ary.queue)

    def uniform(
        self, cq: Any, shape: Any, dtype: Any, order: str = "C", *, a: float = 0, b: float = 1
    ) -> Array:
        """A new array, filled as by `fill_uniform`."""
        result = _core.empty(cq, shape, dtype, order)
        self._generator.fill_uniform(result, a, b, None)
        return result

    def normal(
        self, cq: Any, shape: Any, dtype: Any, order: str = "C", *, mu: float = 0, sigma: float = 1
    ) -> Array:
        """A new array, filled as by `fill_normal`."""
        result = _core.empty(cq, shape, dtype, order)
        self._generator.fill_normal(result, mu, sigma, None)
        return result


def rand(
    queue: Any, shape: Any, dtype: Any, luxury: Any = None, a: float = 0, b: float = 1
) -> Array:
    """A new array of uniform numbers from a fresh seed."""
    return PhiloxGenerator().uniform(queue, shape, dtype, a=a, b=b)


def fill_rand(result: Array, queue: Any = None, a: float = 0, b: float = 1) -> None:
    """Fills an array with uniform numbers from a fresh seed."""
    PhiloxGenerator().fill_uniform(result, a, b, queue)
