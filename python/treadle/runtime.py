"""Devices, queues, buffers, images and hand-written programs, spelled as in PyOpenCL."""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any, Self

from . import _core
from .diagnostic import LoopyError, UnknownNameError

# The classes are lower case, and the numbers are OpenCL's, because PyOpenCL's are.


class mem_flags(enum.IntFlag):
    """What kernels may do with a buffer, and what is done with `hostbuf`."""

    READ_WRITE = 1
    WRITE_ONLY = 2
    READ_ONLY = 4
    USE_HOST_PTR = 8
    ALLOC_HOST_PTR = 16
    COPY_HOST_PTR = 32
    HOST_WRITE_ONLY = 128
    HOST_READ_ONLY = 256
    HOST_NO_ACCESS = 512


class device_type(enum.IntFlag):
    """Kinds of device."""

    DEFAULT = 1
    CPU = 2
    GPU = 4
    ACCELERATOR = 8
    ALL = 0xFFFFFFFF

    @classmethod
    def to_string(cls, value: int) -> str:
        """The name of a kind."""
        return str(cls(value).name)


class command_queue_properties(enum.IntFlag):
    """Options of a queue. Commands always run in order."""

    OUT_OF_ORDER_EXEC_MODE_ENABLE = 1
    PROFILING_ENABLE = 2


class command_execution_status(enum.IntEnum):
    """The states of an event. One that is not complete reads as running."""

    COMPLETE = 0
    RUNNING = 1
    SUBMITTED = 2
    QUEUED = 3


class mem_object_type(enum.IntEnum):
    """Kinds of memory."""

    BUFFER = 0x10F0
    IMAGE2D = 0x10F1
    IMAGE3D = 0x10F2


# Keys for `get_info`. The value of each is the name of the attribute.
device_info = enum.StrEnum(
    "device_info",
    "NAME VENDOR VERSION DRIVER_VERSION EXTENSIONS TYPE PLATFORM ADDRESS_BITS MAX_COMPUTE_UNITS "
    "MAX_CLOCK_FREQUENCY MAX_WORK_GROUP_SIZE MAX_WORK_ITEM_DIMENSIONS MAX_WORK_ITEM_SIZES "
    "GLOBAL_MEM_SIZE GLOBAL_MEM_CACHE_SIZE LOCAL_MEM_SIZE MAX_MEM_ALLOC_SIZE MEM_BASE_ADDR_ALIGN "
    "MAX_CONSTANT_BUFFER_SIZE IMAGE_SUPPORT IMAGE2D_MAX_WIDTH IMAGE2D_MAX_HEIGHT "
    "IMAGE3D_MAX_WIDTH IMAGE3D_MAX_HEIGHT IMAGE3D_MAX_DEPTH",
)
platform_info = enum.StrEnum("platform_info", "NAME VENDOR VERSION")
profiling_info = enum.StrEnum("profiling_info", "QUEUED SUBMIT START END")
kernel_work_group_info = enum.StrEnum(
    "kernel_work_group_info", "WORK_GROUP_SIZE LOCAL_MEM_SIZE PRIVATE_MEM_SIZE"
)

channel_order = enum.IntEnum(
    "channel_order", "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE", start=0x10B0
)
channel_type = enum.IntEnum(
    "channel_type",
    "SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555 "
    "UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16 "
    "UNSIGNED_INT32 HALF_FLOAT FLOAT",
    start=0x10D0,
)

create_image = _core.Image
enqueue_barrier = _core.enqueue_marker


@contextlib.contextmanager
def CacheMode(new_flag: bool) -> Iterator[None]:
    """Turns the disk cache on or off within a `with` block."""
    previous = _core.caching_enabled()
    _core.set_caching_enabled(new_flag)
    try:
        yield
    finally:
        _core.set_caching_enabled(previous)


class UnknownKernelError(LoopyError, AttributeError):
    """A kernel that a program lacks."""

    code = "unknown_name"


class Program:
    """Hand-written OpenCL C. Once it is built, each kernel is an attribute:

    ``program.name(queue, global_size, local_size, *arguments)``
    """

    def __init__(self, context: Any, source: str) -> None:
        self._program = _core.Program(context, source)
        self._fetched: list[str] = []

    def build(self, options: str | Sequence[str] | None = None, devices: Any = None) -> Self:
        """Compiles through the disk cache. A failure raises an error with the compiler's log."""
        self._program.build(options.split() if isinstance(options, str) else list(options or ()))
        while self._fetched:
            vars(self).pop(self._fetched.pop(), None)
        return self

    def __getattr__(self, name: str) -> _core.ProgramKernel:
        if name.startswith("__") or name in ("_program", "_fetched"):
            raise AttributeError(name)
        try:
            vars(self)[name] = self._program.kernel(name)
        except UnknownNameError as error:
            raise UnknownKernelError(str(error)) from None
        self._fetched.append(name)
        return vars(self)[name]

    def all_kernels(self) -> list[_core.ProgramKernel]:
        """Every kernel of the program."""
        return [self._program.kernel(name) for name in self.kernel_names.split(";") if name]

    @property
    def kernel_names(self) -> str:
        """The names of the kernels, with semicolons between them."""
        return self._program.kernel_names

    @property
    def build_log(self) -> str:
        """What the compiler printed; empty for a binary from the cache."""
        return self._program.log


def enqueue_nd_range_kernel(
    queue: Any,
    kernel: _core.ProgramKernel,
    global_work_size: Sequence[int],
    local_work_size: Sequence[int] | None,
    global_work_offset: Sequence[int] | None = None,
    wait_for: Any = None,
) -> Any:
    """Launches a kernel with the arguments from its `set_args`, and gives the event."""
    sizes = (global_work_size, local_work_size)
    arguments = kernel.args or ()
    return kernel(queue, *sizes, *arguments, global_offset=global_work_offset, wait_for=wait_for)
