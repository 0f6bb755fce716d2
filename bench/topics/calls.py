"""What a warm call from Python costs, beside loopy's executor, and sharing a short job."""

import ctypes
import functools
from typing import Any

import numpy as np
import treadle as tr

from bench import loopy_peer
from bench.harness import Bench, Contender, aligned, build_library, kernel_contender

OPENMP = """
void run(long n, const double* restrict x, double* restrict y) {
#pragma omp parallel for simd simdlen(8) if(parallel: THREADS)
  for (long i = 0; i < n; ++i) y[i] = 1/(1 + x[i]);
}
"""


def doubling(lp: Any) -> Any:
    knl = lp.make_kernel("{[i]: 0<=i<n}", "y[i] = 2*x[i]", name="twice", lang_version=(2018, 2))
    return lp.set_options(lp.add_dtypes(knl, {"x": np.float64}), return_dict=True)


def warm_calls(bench: Bench) -> None:
    table = bench.table("A warm call")
    x = np.random.default_rng(0).random(16)

    def on_numpy(knl: Any, queue: Any) -> Contender:
        y = np.empty_like(x)
        return Contender(functools.partial(knl, queue, x=x, y=y), queue.finish, lambda: y)

    def with_new_output(knl: Any, queue: Any) -> Contender:
        run = functools.partial(knl, queue, x=x)
        return Contender(run, queue.finish, lambda: run()[1])

    def loopy_on_numpy(call: Any) -> Contender:
        queue = loopy_peer.opencl_queue()
        return call(doubling(loopy_peer.import_loopy()).executor(queue.context), queue)

    rows = {
        "device_arrays": {
            "treadle": lambda: kernel_contender(bench.queue, doubling(tr), {"x": x}),
            "loopy": lambda: loopy_peer.on_opencl(doubling(loopy_peer.import_loopy()), {"x": x}),
        },
        "numpy_arrays": {
            "treadle": lambda: on_numpy(doubling(tr), bench.queue),
            "loopy": lambda: loopy_on_numpy(on_numpy),
        },
        "new_output": {
            "treadle": lambda: with_new_output(doubling(tr), bench.queue),
            "loopy": lambda: loopy_on_numpy(with_new_output),
        },
    }
    for name in bench.select(rows):
        table.compare(name, rows[name], expected=2 * x)


def with_openmp(x: np.ndarray, threads: bool) -> Contender:
    y = aligned(x)
    run = build_library(OPENMP, ["-fopenmp", f"-DTHREADS={int(threads)}"]).run
    addresses = (array.ctypes.data_as(ctypes.c_void_p) for array in (x, y))
    return Contender(functools.partial(run, ctypes.c_long(len(x)), *addresses), result=lambda: y)


def short_jobs(bench: Bench) -> None:
    table = bench.table("A short job, called again and again")
    knl = tr.make_kernel("{[i]: 0<=i<n}", "y[i] = 1/(1 + x[i])")
    knl = tr.split_iname(knl, "i", 1024, outer_tag="g.0", slabs=(0, 1))
    for name in bench.select(f"short_{count}" for count in (10_000, 20_000, 60_000, 200_000)):
        x = aligned(np.random.default_rng(0).random(int(name.removeprefix("short_"))))
        contenders = {
            "treadle": functools.partial(kernel_contender, bench.queue, knl, {"x": x}),
            "one thread": functools.partial(with_openmp, x, False),
            "openmp": functools.partial(with_openmp, x, True),
        }
        table.compare(name, contenders, expected=1 / (1 + x))


def run(bench: Bench) -> None:
    warm_calls(bench)
    if bench.device == "cpu":
        short_jobs(bench)
