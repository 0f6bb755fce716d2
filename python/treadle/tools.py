"""Allocators, spelled as in `pyopencl.tools`. Arrays come from a pool without them."""

from typing import Any

from ._core import Buffer, MemoryPool

__all__ = ["DeferredAllocator", "ImmediateAllocator", "MemoryPool"]


class ImmediateAllocator:
    """Gives buffers straight from the driver of a queue or a context."""

    def __init__(self, queue: Any, mem_flags: int = 1) -> None:
        self.context = getattr(queue, "context", queue)
        self.flags = mem_flags

    def __call__(self, size: int) -> Buffer:
        return Buffer(self.context, self.flags, size)


DeferredAllocator = ImmediateAllocator
