"""What a topic is given: the device, the options, and the means to measure and report."""

import ctypes
import fnmatch
import functools
import hashlib
import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench.table import Table
from bench.timing import (
    Contender,
    Effort,
    Entry,
    Measurement,
    Missing,
    check,
    default_tolerance,
    median_times,
)

__all__ = [
    "Bench",
    "Contender",
    "Missing",
    "aligned",
    "build_library",
    "cupy_contender",
    "data_folder",
    "kernel_contender",
    "remembered",
]


class Bench:
    def __init__(self, device: str, only: Sequence[str], *, quick: bool, check_only: bool) -> None:
        self.device = device
        self.queue = tr.CommandQueue(device)
        self.is_cuda = device.startswith("cuda")
        self.quick = quick
        """Fewer rounds. A topic may also take fewer or smaller cases."""
        self.check_only = check_only
        """Nothing is timed."""
        self.tables: list[Table] = []
        self._only = only
        self._effort = Effort(3, 0.002, 0.1) if quick else Effort()

    def wants(self, name: str) -> bool:
        """Whether `--only` admits a row."""
        return not self._only or any(fnmatch.fnmatchcase(name, glob) for glob in self._only)

    def select(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.wants(name)]

    def table(self, title: str, unit: str = "") -> Table:
        """A new table, of rates in a `unit` such as "GB/s" or "TFLOP/s", or else of times."""
        self.tables.append(Table(title, unit, self.measure))
        return self.tables[-1]

    def measure(
        self, contenders: Mapping[str, Entry], *, expected: Any, tolerance: float | None = None
    ) -> dict[str, Measurement]:
        """Checks each contender against `expected`, then times those that are right in turn.

        `expected` is an array, a dict of arrays, or None for a job without a result. The
        tolerance is relative to its largest entry, and by default follows from its type.
        """
        if tolerance is None:
            tolerance = 0.0 if expected is None else default_tolerance(expected)
        ready, measurements = {}, {}
        for name, entry in contenders.items():
            contender, measurements[name] = check(entry, expected, tolerance)
            if contender:
                ready[name] = contender
        if not self.check_only:
            for name, seconds in median_times(ready, self._effort).items():
                measurements[name].seconds = seconds
        return measurements

    @functools.cached_property
    def copy_bandwidth(self) -> float:
        """Bytes read and written a second by the fastest large copy at hand. NaN if untimed."""
        x = np.ones(2**27 if self.is_cuda else 2**25)
        knl = tr.make_kernel("{[i]: 0<=i<n}", "y[i] = x[i]", name="copy")

        def with_cupy() -> Contender:
            import cupy

            source, target = cupy.asarray(x), cupy.empty(x.shape)
            return cupy_contender(
                lambda: target.data.copy_from_device_async(source.data, source.nbytes)
            )

        def with_numpy() -> Contender:
            return Contender(functools.partial(np.copyto, np.empty_like(x), x))

        copies = {"treadle": lambda: kernel_contender(self.queue, knl, {"x": x})}
        if self.is_cuda or self.device == "cpu":
            copies["library"] = with_cupy if self.is_cuda else with_numpy
        times = [m.seconds for m in self.measure(copies, expected=None).values() if m.seconds]
        bandwidth = 2 * x.nbytes / min(times, default=np.nan)
        print(f"copy bandwidth: {bandwidth / 1e9:.4g} GB/s")
        return bandwidth


def kernel_contender(queue: Any, knl: Any, arguments: Mapping[str, Any]) -> Contender:
    """Calls a kernel on device copies of the NumPy arrays among `arguments`.

    Its result is a dict of the first call's outputs. Later calls write into the same arrays.
    """
    knl = tr.set_options(knl, return_dict=True)
    return executor_contender(knl, queue, arguments, tr.array.to_device)


def executor_contender(
    executor: Any, queue: Any, arguments: Mapping[str, Any], to_device: Callable[..., Any]
) -> Contender:
    """`kernel_contender` for anything called as loopy's kernels are, with `return_dict` set."""
    placed = {
        name: to_device(queue, value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    _, outputs = executor(queue, **placed)
    first = {name: output.get() for name, output in outputs.items()}
    run = functools.partial(executor, queue, **(placed | dict(outputs)))
    return Contender(run, queue.finish, lambda: first)


HOLD = r"""
extern "C" __global__ void hold(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


def cupy_contender(
    run: Callable[[], Any], result: Callable[[], Any] | None = None, queue: Any = None
) -> Contender:
    """Work on CUDA's default stream, as CuPy's and PyTorch's is, or on `queue`, timed by events.

    The device is held while the host queues the batch, so Python's time a launch is left out.
    """
    import cupy

    hold = cupy.RawKernel(HOLD, "hold")
    stream = cupy.cuda.ExternalStream(queue.int_ptr) if queue else cupy.cuda.Stream.null

    def clock(count: int) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        hold((1,), (1,), (np.int64(min(count, 200) * 30_000),), stream=stream)
        start.record(stream)
        for _ in range(count):
            run()
        end.record(stream)
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1e3

    return Contender(run, cupy.cuda.Device().synchronize, result, clock)


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy on a cache line, as Treadle's device arrays are."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def data_folder(name: str) -> Path | None:
    """A folder of third-party inputs under $TREADLE_DATA, or None if it is not there."""
    default = Path(__file__).absolute().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TREADLE_DATA", default), name)
    if not folder.is_dir():
        print(f"{folder} is missing; set TREADLE_DATA to the folder that holds '{name}'")
        return None
    return folder


def build_folder() -> Path:
    """Where peers' compiled code is kept between runs."""
    folder = Path(__file__).absolute().parents[1] / "build" / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remembered(key: str, compute: Callable[[], Any]) -> Any:
    """Keeps what a peer is slow to generate between runs."""
    file = build_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.pickle"
    if not file.exists():
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(compute()))
        partial.replace(file)
    return pickle.loads(file.read_bytes())


def build_library(source: str, flags: Sequence[str] = (), language: str = "c") -> ctypes.CDLL:
    """Compiles C or C++ source for this machine and loads it. Raises Missing if that fails."""
    library = build_folder() / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, "peer.so")
            command = ["cc" if language == "c" else "c++", "-O3", "-march=native", "-fPIC"]
            command += ["-shared", "-o", str(built), f"-x{language}", "-"]
            done = subprocess.run([*command, *flags], input=source, text=True, capture_output=True)
            if done.returncode:
                raise Missing(done.stderr.partition("\n")[0])
            built.replace(library)
    return ctypes.CDLL(str(library))
