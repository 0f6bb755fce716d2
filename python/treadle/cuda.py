"""Hand-written CUDA, spelled as in PyCUDA. Work goes to one queue on the 'cuda' device."""

import re
from collections.abc import Sequence
from typing import Any

from . import _core
from ._core import Array, Buffer, CommandQueue, has_cuda_compiler
from .diagnostic import error

__all__ = [
    "SourceModule",
    "Stream",
    "compile",
    "default_queue",
    "empty",
    "empty_like",
    "has_cuda_compiler",
    "mem_alloc",
    "memcpy_dtoh",
    "memcpy_htod",
    "synchronize",
    "to_gpu",
    "zeros",
    "zeros_like",
]

empty_like = _core.empty_like
zeros_like = _core.zeros_like


def default_queue() -> CommandQueue:
    """The queue that this module's functions use."""
    return _core.default_queue("cuda")


def Stream() -> CommandQueue:
    """Another queue, for a launch's `stream`."""
    return CommandQueue("cuda")


def synchronize() -> None:
    """Waits for the default queue."""
    default_queue().finish()


class SourceModule:
    """CUDA source, compiled by NVRTC through the disk cache.

    The source is wrapped in ``extern "C"`` unless `no_extern_c` is set. Functions are launched
    on `queue`, or on the default queue.
    """

    def __init__(
        self,
        source: str,
        options: Sequence[str] | None = None,
        *,
        no_extern_c: bool = False,
        include_dirs: Sequence[str] = (),
        arch: str | None = None,
        queue: Any = "cuda",
    ) -> None:
        flags = [*(options or ()), *(f"-I{folder}" for folder in include_dirs)]
        if arch is not None:
            flags.append(f"-arch={arch}")
        self._queue = queue
        self._module = _core.SourceModule(queue, source, flags, no_extern_c)

    def get_function(self, name: str) -> _core.CudaFunction:
        """A kernel, which is called as ``f(*args, block=(256, 1, 1), grid=(n, 1), shared=0)``."""
        return self._module.get_function(name, self._queue)


def compile(source: str, options: Sequence[str] = (), *, arch: str = "sm_90") -> bytes:
    """The cubin for CUDA source as it is written. Needs NVRTC, but no GPU."""
    match = re.fullmatch(r"sm_(\d{2,3})(a?)", arch)
    if match is None:
        raise error("argument_value", f"the architecture must be like 'sm_90a', not '{arch}'")
    return _core.compile_cuda(source, int(match[1]), bool(match[2]), list(options))


def to_gpu(ary: Any) -> Array:
    """A copy of an array on the GPU."""
    return _core.to_device("cuda", ary)


def empty(shape: Any, dtype: Any, order: str = "C") -> Array:
    """An uninitialised array on the GPU."""
    return _core.empty("cuda", shape, dtype, order)


def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    """Zeros on the GPU."""
    return _core.zeros("cuda", shape, dtype, order)


def mem_alloc(nbytes: int) -> Buffer:
    """Uninitialised bytes on the GPU."""
    return Buffer("cuda", size=nbytes)


def memcpy_htod(dest: Buffer, src: Any) -> None:
    """Copies host memory to the GPU."""
    _core.enqueue_copy("cuda", dest, src)


def memcpy_dtoh(dest: Any, src: Buffer) -> None:
    """Waits, and copies from the GPU to host memory."""
    _core.enqueue_copy("cuda", dest, src)
