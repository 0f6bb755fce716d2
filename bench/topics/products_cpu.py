"""The one-line matrix product on the CPU, beside OpenBLAS, MKL and libxsmm."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, Contender, Missing, build_library, kernel_contender

SHAPES = {
    **{f"square {n}": (n, n, n) for n in (64, 128, 256, 512, 1024, 2048)},
    **{f"odd {n}": (n, n + 2, n - 2) for n in (65, 101, 333, 777, 1501)},
    "skinny rows": (16, 2048, 2048),
    "skinny columns": (2048, 16, 2048),
    "skinny terms": (2048, 2048, 32),
    "skinny deep": (64, 64, 2048),
    "one row": (1, 2048, 2048),
    "one column": (2048, 1, 2048),
}
"""Rows, columns and terms."""
REAL_TYPES = {"f32": np.float32, "f64": np.float64}
BATCH_BYTES = 200e6

LIBXSMM = """
#include <libxsmm.h>
void run(long count, int n, const REAL* a, const REAL* b, REAL* c) {
  const REAL one = 1, zero = 0;
  const int flags = LIBXSMM_GEMM_FLAG_NONE, prefetch = LIBXSMM_PREFETCH_AUTO;
  const NAME(function) product = NAME(dispatch)(n, n, n, 0, 0, 0, &one, &zero, &flags, &prefetch);
  const long size = n * n;
#pragma omp parallel for
  for (long e = 0; e < count * size; e += size)
    product(b + e, a + e, c + e, b + e + size, a + e + size, c + e + size);
}
"""

PEAK = """
#include <time.h>
typedef double vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}
double run(long steps, double x) {
  double rate = 0;
#pragma omp parallel reduction(+: rate)
  {
    vector sums[12], step = x - (vector){};
    double operations = 0, start = seconds();
    for (int k = 0; k < 12; ++k) sums[k] = step * k;
    for (long s = 0; s < steps; ++s)
#pragma GCC unroll 12
      for (int k = 0; k < 12; ++k) sums[k] = sums[k] * step + step;
    for (int k = 0; k < 12; ++k) operations += 2 * steps * (sizeof step / 8) + (sums[k][0] < 0);
    const volatile double done = operations;
    rate += done / (seconds() - start);
  }
  return rate;
}
"""


def address(array: np.ndarray) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy on a cache line, as Treadle's device arrays are."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@functools.cache
def mkl() -> ctypes.CDLL:
    os.environ.setdefault("KMP_BLOCKTIME", "1")  # Its idle threads would slow the next contender.
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        return ctypes.CDLL(str(library))
    raise Missing("pip install mkl")


def with_mkl(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Contender:
    row_major, plain, transposed = 101, 111, 112
    letter = {"f": "s", "d": "d", "F": "c", "D": "z"}[c.dtype.char]
    scalars = np.array([1, 0], c.dtype)
    real = ctypes.c_float if letter == "s" else ctypes.c_double
    one, zero = (address(scalars[k:]) if letter in "cz" else real(scalars[k]) for k in (0, 1))
    orders = [plain if x.flags.c_contiguous else transposed for x in (a, b)]
    operands = [value for x in (a, b) for value in (address(x), max(x.strides) // x.itemsize)]
    arguments = [row_major, *orders, *c.shape, len(b), one, *operands, zero, address(c), c.shape[1]]
    run = functools.partial(getattr(mkl(), f"cblas_{letter}gemm"), *arguments)
    return Contender(run, result=lambda: c)


def with_libxsmm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Contender:
    real, letter = ("double", "d") if a.dtype == np.float64 else ("float", "s")
    flags = [f"-DREAL={real}", f"-DNAME(x)=libxsmm_{letter}mm##x", "-fopenmp"]
    library = build_library(LIBXSMM, [*flags, "-lxsmm", "-lxsmmnoblas", "-lm", "-ldl"])
    arguments = [ctypes.c_long(len(a)), a.shape[1], *map(address, (a, b, c))]
    return Contender(functools.partial(library.run, *arguments), result=lambda: c)


@contextlib.contextmanager
def threads_apart() -> Iterator[None]:
    """Keeps the libraries' threads off the caller's core, where Linux may leave them."""
    cores = os.sched_getaffinity(0)
    own = {min(cores)}
    others = {int(task) for task in os.listdir("/proc/self/task")} - {threading.get_native_id()}

    def confine(allowed: set[int]) -> None:
        for thread in others:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, allowed)

    confine(cores - own or cores)
    os.sched_setaffinity(0, own)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        confine(cores)


def peak_rate() -> float:
    """Operations on doubles in a second, from multiply-adds on registers.

    Each thread goes by its own clock, since Linux may leave two on one core.
    """
    library = build_library(PEAK, ["-fopenmp", "-ffp-contract=fast"])
    library.run.restype = ctypes.c_double
    rates = [library.run(ctypes.c_long(2_000_000), ctypes.c_double(0.5)) for _ in range(9)]
    return float(np.median(rates))


def random(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    parts = 2 if np.dtype(dtype).kind == "c" else 1
    values = np.random.default_rng(0).random(
        (*shape[:-1], parts * shape[-1]), np.finfo(dtype).dtype
    )
    return aligned((values - 0.5).view(dtype))


@threads_apart()
def measure_product(bench: Bench, shape: tuple[int, int, int], dtype: Any, form: str) -> Any:
    """`form` has a T for each operand that is stored transposed, and otherwise an N."""
    m, n, p = shape
    a = random((p, m) if form[0] == "T" else (m, p), dtype)
    b = random((n, p) if form[1] == "T" else (p, n), dtype)
    left, right = (x.T if letter == "T" else x for x, letter in zip((a, b), form, strict=True))
    text = f"a[{'k, i' if form[0] == 'T' else 'i, k'}]*b[{'j, k' if form[1] == 'T' else 'k, j'}]"
    knl = tr.make_kernel("{[i,j,k]: 0<=i<m and 0<=j<n and 0<=k<p}", f"c[i, j] = sum(k, {text})")
    expected = left @ right
    c = aligned(expected)
    openblas = Contender(functools.partial(np.matmul, left, right, out=c))
    row = bench.measure({"openblas": openblas}, expected=expected)
    if not bench.check_only:
        time.sleep(0.11)  # OpenBLAS's threads spin for this long, so it cannot take turns.
    others = {
        "treadle": lambda: kernel_contender(bench.queue, knl, {"a": a, "b": b}),
        "mkl": lambda: with_mkl(left, right, c),
    }
    return bench.measure(others, expected=expected) | row


def run_batches(bench: Bench) -> None:
    table = bench.table("Streamed batches", "GFLOP/s")
    for label, dtype in REAL_TYPES.items():
        for n in (8, 12, 16, 24, 32):
            if not bench.wants(name := f"{label} batch {n}"):
                continue
            count = int(BATCH_BYTES / (3 * n * n * np.dtype(dtype).itemsize))
            a = random((count, n, n), dtype)
            b = aligned(a[::-1])
            domain = f"{{[e,i,j,k]: 0<=e<count and 0<=i,j,k<{n}}}"
            knl = tr.make_kernel(domain, "c[e, i, j] = sum(k, a[e, i, k]*b[e, k, j])")
            contenders = {
                "treadle": functools.partial(kernel_contender, bench.queue, knl, {"a": a, "b": b}),
                "libxsmm": functools.partial(with_libxsmm, a, b, aligned(a)),
            }
            with threads_apart():
                table.compare(name, contenders, expected=a @ b, work=2 * count * n**3)


def run(bench: Bench) -> None:
    if bench.device != "cpu":
        return
    peak = peak_rate()
    print(f"peak: {peak / 1e9:.4g} GFLOP/s in float64")
    cases: list[tuple[str, str, tuple[int, int, int], Any, str]] = [
        ("Products", f"{label} {name}", shape, dtype, "NN")
        for label, dtype in REAL_TYPES.items()
        for name, shape in SHAPES.items()
    ]
    for n in (200, 1000):
        cases += [
            ("Other products", f"{label} {form} {n}", (n, n, n), dtype, form)
            for label, dtype in REAL_TYPES.items()
            for form in ("TN", "NT")
        ]
        cases += [
            ("Other products", f"{label} square {n}", (n, n, n), dtype, "NN")
            for label, dtype in {"c64": np.complex64, "c128": np.complex128}.items()
        ]
    tables = {title: bench.table(title, "GFLOP/s") for title in ("Products", "Other products")}
    for title, name, shape, dtype, form in cases:
        if bench.wants(name):
            row = measure_product(bench, shape, dtype, form)
            work = (8 if np.dtype(dtype).kind == "c" else 2) * float(np.prod(shape))
            seconds, limit = row["treadle"].seconds, peak * 64 / np.finfo(dtype).bits
            note = f"{work / seconds / limit:.0%} of peak" if seconds else ""
            tables[title].add(name, row, work=work, note=note)
    run_batches(bench)
