"""Array arithmetic and reductions, and the host's time for small operations and launches."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, Contender, Missing, build_library
from bench.timing import Entry

SIZES = {"80Mi": 80 * 2**20, "odd": 12_345_679}
TINY = 64

GROUP = 256

ADD = """void add({0} float *c, {0} const float *a, {0} const float *b, int n) {{
  int i = {1};
  if (i < n) c[i] = a[i] + b[i];
}}"""
OPENCL_ADD = "kernel " + ADD.format("global", "get_global_id(0)")
CUDA_ADD = "__global__ " + ADD.format("", "blockIdx.x * blockDim.x + threadIdx.x")

# The least that a processor can do with memory that it reads, on every core.
READ = """
typedef unsigned words __attribute__((vector_size(64), aligned(4)));
unsigned read_all(const words *x, long n) {
  unsigned total = 0;
#pragma omp parallel for reduction(^ : total)
  for (long block = 0; block < n / 65536; ++block) {
    words seen = {0};
    for (long i = 4096 * block; i < 4096 * (block + 1); ++i) seen ^= x[i];
    for (int k = 0; k < 16; ++k) total ^= seen[k];
  }
  return total;
}
"""
CUDA_READ = """
extern "C" __global__ void read_all(const uint4 *x, long long n, unsigned *out) {
  unsigned seen = 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const long long i = (blockIdx.x * 4LL + k) * 256 + threadIdx.x;
    if (i < n / 4) seen ^= x[i].x ^ x[i].y ^ x[i].z ^ x[i].w;
  }
  if (seen == 0xffffffffu) *out = seen;
}
"""


class Library:
    """One library's arrays: how to make them, reduce them and wait for them."""

    def __init__(self, name: str, bench: Bench) -> None:
        self.finish: Callable[[], Any] | None = None
        self.place: Callable[[np.ndarray], Any] = np.copy
        self.functions: Any = np
        if name == "treadle":
            self.queue, self.functions = bench.queue, tr.array
        elif name == "pyopencl":
            import pyopencl.array
            import pyopencl.tools

            self.queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
            self.functions = pyopencl.array
        elif name == "cupy":
            import cupy

            self.functions, self.place, self.finish = (
                cupy,
                cupy.asarray,
                cupy.cuda.Device().synchronize,
            )
        elif name == "torch":
            import torch

            self.functions, self.finish = torch, torch.cuda.synchronize
            self.place = functools.partial(torch.as_tensor, device="cuda")
        if name in ("treadle", "pyopencl"):
            self.finish = self.queue.finish
            pool = None
            if name == "pyopencl":
                pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
            self.place = functools.partial(self.functions.to_device, self.queue, allocator=pool)

    def contender(self, job: str, *inputs: np.ndarray) -> Contender:
        function = {"add": operator.add, "scale": lambda x: 2 * x}.get(job)
        run = functools.partial(function or getattr(self.functions, job), *map(self.place, inputs))
        return Contender(run, self.finish)


def contenders(bench: Bench, peers: list[str], job: str, *inputs: np.ndarray) -> dict[str, Entry]:
    def make(name: str) -> Contender:
        return Library(name, bench).contender(job, *inputs)

    return {name: functools.partial(make, name) for name in ["treadle", *peers]}


def reader(bench: Bench, x: np.ndarray) -> Contender:

    if bench.is_cuda:
        kernel = tr.cuda.SourceModule(CUDA_READ, queue=bench.queue).get_function("read_all")
        arguments = (tr.cuda.to_gpu(x), np.int64(x.size), tr.cuda.zeros(1, np.uint32))
        run = functools.partial(kernel, *arguments, block=256, grid=-(-x.size // 4096))
        return Contender(run, bench.queue.finish)
    if bench.queue.device.is_gpu:
        raise Missing("there is no plain reader for this device")
    read_all = build_library(READ, ["-fopenmp"]).read_all
    copy = tr.array.to_device("cpu", x)
    return Contender(lambda: read_all(ctypes.c_void_p(copy.ptr), ctypes.c_long(x.size)))


def long_arrays(bench: Bench) -> None:
    peers = (
        ["cupy", "torch"] if bench.is_cuda else ["numpy" if bench.device == "cpu" else "pyopencl"]
    )
    table = bench.table("Long arrays of float32", unit="GB/s")
    for label, size in SIZES.items():
        if not bench.select(f"{job}_{label}" for job in ("add", "sum", "dot")):
            continue
        a, b = np.random.default_rng(0).random((2, size), np.float32)
        jobs = {
            "add": ((a, b), 3, lambda a, b: a + b),
            "sum": ((a,), 1, lambda a: a.sum()),
            "dot": ((a, b), 2, lambda a, b: (a * b).sum()),
        }
        for job, (inputs, arrays_moved, reference) in jobs.items():
            if bench.wants(f"{job}_{label}"):
                entries = contenders(bench, peers, job, *inputs)
                if job == "add" and "numpy" in entries:
                    in_place = functools.partial(np.add, a, b, out=np.empty_like(a))
                    entries["numpy out="] = Contender(in_place)
                times = bench.measure(entries, expected=reference(*inputs), tolerance=1e-2)
                work = arrays_moved * a.nbytes
                note = share_of_limit(bench, job, inputs, work, times["treadle"].seconds)
                table.add(f"{job}_{label}", times, work=work, note=note)


def share_of_limit(bench: Bench, job: str, inputs: Any, work: int, seconds: float | None) -> str:
    if job == "add":
        return f"{work / seconds / bench.copy_bandwidth:.0%} of copy bandwidth" if seconds else ""
    entry = functools.partial(reader, bench, np.concatenate(inputs))
    limit = bench.measure({"reader": entry}, expected=None)["reader"].seconds
    return f"{limit / seconds:.0%} of a plain read" if limit and seconds else ""


def launches(bench: Bench, a: np.ndarray, b: np.ndarray) -> dict[str, Entry]:
    def launch(name: str) -> Contender:
        library = Library(name, bench)
        c, *inputs = map(library.place, (a, a, b))
        count, groups = np.int32(a.size), -(-a.size // GROUP)
        if name == "cupy":
            kernel = library.functions.RawKernel(f'extern "C" {CUDA_ADD}', "add")
            run = functools.partial(kernel, (groups,), (GROUP,), (c, *inputs, count))
        elif bench.is_cuda:
            kernel = tr.cuda.SourceModule(CUDA_ADD, queue=bench.queue).get_function("add")
            run = functools.partial(kernel, c, *inputs, count, block=(GROUP,), grid=(groups,))
        else:
            program = __import__(name).Program(library.queue.context, OPENCL_ADD).build()
            buffers = [x.data for x in (c, *inputs)]
            run = functools.partial(
                program.add, library.queue, (groups * GROUP,), (GROUP,), *buffers, count
            )
        return Contender(run, library.finish, lambda: c)

    names = ["treadle", "cupy" if bench.is_cuda else "pyopencl"]
    return {name: functools.partial(launch, name) for name in names}


def small_arrays(bench: Bench) -> None:
    peers = ["cupy" if bench.is_cuda else "pyopencl"]
    table = bench.table(f"One call on {TINY} floats")
    a, b = np.random.default_rng(0).random((2, TINY), np.float32)
    jobs = {"add": ((a, b), a + b), "scale": ((a,), 2 * a), "sum": ((a,), a.sum())}
    for job, (inputs, expected) in jobs.items():
        if bench.wants(f"small_{job}"):
            table.compare(f"small_{job}", contenders(bench, peers, job, *inputs), expected=expected)
    if bench.wants("launch") and bench.queue.device.backend != "cpu":
        table.compare("launch", launches(bench, a, b), expected=a + b)


def transfer(bench: Bench, name: str, direction: str, x: np.ndarray) -> Contender:
    library = Library(name, bench)
    if direction == "upload":
        return Contender(functools.partial(library.place, x), library.finish)
    return Contender(x.copy if name == "numpy" else library.place(x).get)


def transfers(bench: Bench) -> None:
    table = bench.table("Between NumPy and the device", unit="GB/s")
    peer = "cupy" if bench.is_cuda else "pyopencl"
    x = np.random.default_rng(0).random(2**26, np.float32)

    for direction in bench.select(["upload", "download"]):
        entries = {
            name: functools.partial(transfer, bench, name, direction, x)
            for name in ("treadle", peer)
        }
        table.compare(direction, entries, expected=x, work=x.nbytes)


def run(bench: Bench) -> None:
    transfers(bench)
    long_arrays(bench)
    small_arrays(bench)
