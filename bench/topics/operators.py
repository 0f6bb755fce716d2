"""Constant operators and chains of them, beside GiMMiK, libxsmm, OpenBLAS and cuBLAS.

Rows are named KIND/OPERATOR. The kinds are f64 and f32 (row-major, past the caches), cache (blocks
of 48 columns, on one thread), chain (gradient, flux and divergence) and cold (the time to the
first result).
"""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import treadle as tr

from bench import operator_peers as peers
from bench.harness import (
    Bench,
    Contender,
    Missing,
    aligned,
    build_folder,
    build_library,
    cupy_contender,
    data_folder,
)
from bench.table import is_ours
from bench.timing import Measurement, to_host

CACHED_BYTES = 768 << 10
CHECKED_COLUMNS = 48


def lagrange_derivative(points: int) -> np.ndarray:
    nodes = np.polynomial.legendre.leggauss(points)[0]
    powers = np.vander(nodes, increasing=True)
    slopes = np.c_[np.zeros(points), powers[:, :-1] * np.arange(1, points)]
    return slopes @ np.linalg.inv(powers)


def own_operators() -> dict[str, np.ndarray]:
    """Shapes unlike the flow solver's."""
    rng = np.random.default_rng(0)
    derivative, identity = lagrange_derivative(9), np.eye(9)
    cosines = np.cos(np.pi / 32 * np.outer(np.arange(32), np.arange(32) + 0.5))
    return {
        "own-quad-gradient": np.r_[np.kron(identity, derivative), np.kron(derivative, identity)],
        "own-cosine": cosines,
        "own-band": np.triu(np.tril(rng.normal(size=(101, 101)), 3), -3),
        "own-scattered": rng.normal(size=(150, 97)) * (rng.random((150, 97)) < 0.07),
        "own-wide": rng.normal(size=(7, 211)),
        "own-dense": rng.normal(size=(53, 47)),
    }


class Operators(Mapping[str, np.ndarray]):
    def __init__(self) -> None:
        folder = data_folder("operators")
        self.files = {file.stem: file for file in sorted(folder.glob("*.mtx"))} if folder else {}
        self.own = own_operators()

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.own:
            return self.own[name]
        rows, columns, values = np.loadtxt(self.files[name], comments="%", unpack=True)
        matrix = np.zeros((int(rows[0]), int(columns[0])))
        matrix[rows[1:].astype(int) - 1, columns[1:].astype(int) - 1] = values[1:]
        return matrix

    def __iter__(self) -> Any:
        return iter([*self.files, *self.own])

    def __len__(self) -> int:
        return len(self.files) + len(self.own)


class Memory:
    """Arrays on the device, cut from two pools so that rows do not pay for making them."""

    def __init__(self, bench: Bench, dtype: type) -> None:
        self.dtype = np.dtype(dtype)
        self.size = ((512 if bench.is_cuda else 256) << 20) // self.dtype.itemsize
        self.step = 96 if bench.is_cuda else 48
        if bench.is_cuda:
            import cupy

            self.pool = tr.array.empty(bench.queue, 9 * self.size // 4, dtype)
            self.random, self.spare = cupy.split(cupy.from_dlpack(self.pool), [self.size])
            for part in cupy.split(self.random, 8):
                part[:] = cupy.random.random(part.size, dtype)
        else:
            self.random, self.spare = (
                aligned(np.zeros(size, dtype)) for size in (self.size, 5 * self.size // 4)
            )
            draws = np.random.default_rng(0).random(1_000_003, dtype)
            self.random[:] = np.resize(draws, self.size)

    def for_treadle(self, array: Any) -> Any:
        """The same elements. CuPy's own array would tie each call to CuPy's stream."""
        if isinstance(array, np.ndarray):
            return array
        first = (array.data.ptr - self.random.data.ptr) // array.itemsize
        return self.pool[first : first + array.size].reshape(array.shape)

    def width(self, rows: int) -> int:
        """So many rows of this width fill a pool. It is an odd multiple of the peers' chunks."""
        return (self.size // rows // self.step - 1 | 1) * self.step

    def cut(self, first: tuple[int, ...], *others: tuple[int, ...]) -> list[Any]:
        """A random array, and others to write to."""
        ends = np.cumsum([0, *map(np.prod, others)]).tolist()
        spare = [self.spare[ends[k] : ends[k + 1]].reshape(shape) for k, shape in enumerate(others)]
        return [self.random[: np.prod(first)].reshape(first), *spare]


def checked_columns(array: Any) -> np.ndarray:
    return np.linspace(0, array.shape[-1] - 1, CHECKED_COLUMNS).astype(int)


def sample(array: Any) -> np.ndarray:
    return to_host(array[..., checked_columns(array)])


def contenders_on(
    bench: Bench, output: Any, calls: Mapping[str, Callable[[], peers.Call]]
) -> dict[str, Callable[[], Contender]]:
    """Each writes `output`, which is spoilt before its first run."""

    def make(name: str) -> Contender:
        call = calls[name]()
        # libxsmm leaves the rows of an operator that are all zero unwritten.
        output[..., checked_columns(output)] = np.nan if is_ours(name) else 0
        result = functools.partial(sample, output)
        if not bench.is_cuda:
            return Contender(call, bench.queue.finish, result)
        contender = cupy_contender(call, result, bench.queue if is_ours(name) else None)
        assert contender.finish
        contender.finish()
        return contender

    return {name: functools.partial(make, name) for name in calls}


def our_calls(
    bench: Bench,
    kernel: Callable[[], Any],
    schedule: Callable[[Any], Any] = lambda knl: knl,
    **arrays: Any,
) -> dict[str, Any]:
    def call(knl: Any) -> peers.Call:
        return functools.partial(schedule(knl), bench.queue, **arrays)

    return {
        "treadle": lambda: call(kernel()),
        "treadle sym": lambda: call(tr.factor_symmetries(kernel())),
    }


def precise(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.longdouble) @ b.astype(np.longdouble)


def tolerance_of(dtype: np.dtype) -> float:
    return 1e-11 if dtype == np.float64 else 2e-5


def streamed(bench: Bench, memory: Memory, a: np.ndarray) -> tuple[dict[str, Measurement], int]:
    a = a.astype(memory.dtype)
    rows, terms = a.shape
    width = memory.width(rows + terms)
    b, c = memory.cut((terms, width), (rows, width))
    calls = our_calls(
        bench, lambda: tr.make_constant_matmul(a), b=memory.for_treadle(b), c=memory.for_treadle(c)
    )
    calls |= {
        name: functools.partial(peer, a, b, c)
        for name, peer in peers.products_on(bench.queue.device.backend).items()
    }
    expected = precise(a, sample(b))
    row = bench.measure(
        contenders_on(bench, c, calls), expected=expected, tolerance=tolerance_of(a.dtype)
    )
    return row, b.nbytes + c.nbytes


def cached(bench: Bench, memory: Memory, a: np.ndarray) -> tuple[dict[str, Measurement], int]:
    rows, terms = a.shape
    blocks = max(CACHED_BYTES // ((rows + terms) * peers.CHUNK * 8) // 2 * 2, 2)
    b, c = memory.cut((blocks, terms, peers.CHUNK), (blocks, rows, peers.CHUNK))

    def kernel() -> Any:
        knl = tr.make_kernel(
            f"{{[p,e,i,j]: 0<=p<blocks and 0<=e<{peers.CHUNK} and 0<=i<m and 0<=j<k}}",
            "c[p, i, e] = sum(j, A[i, j]*b[p, j, e])",
        )
        return tr.add_dtypes(tr.fix_arrays(knl, A=a), {"b": a.dtype})

    def on_one_thread(knl: Any) -> Any:
        return tr.untag_inames(tr.auto_schedule(knl, bench.queue, blocks=blocks), "p, e_tile")

    calls = our_calls(bench, kernel, on_one_thread, b=b, c=c)
    calls["libxsmm"] = lambda: peers.libxsmm(a, b, c, threads=False)
    row = bench.measure(contenders_on(bench, c, calls), expected=precise(a, sample(b)))
    return row, 2 * int(np.count_nonzero(a)) * blocks * peers.CHUNK


FLUX = """
void flux(long count, double* g) {
#pragma omp parallel for simd
  for (long k = 0; k < count; ++k) g[k] = g[k] * (1 + 0.5 * g[k]);
}
"""


def separate_flux(bench: Bench, g: Any) -> peers.Call:
    if bench.is_cuda:
        import cupy

        return functools.partial(cupy.ElementwiseKernel("T g", "T f", "f = g*(1 + 0.5*g)"), g, g)
    count = ctypes.c_long(g.size)
    return functools.partial(build_library(FLUX, ["-fopenmp"]).flux, count, peers.address(g))


def fastest_product(bench: Bench, a: np.ndarray, b: Any, c: Any) -> peers.Call:
    timed = []
    for peer in peers.products_on(bench.queue.device.backend).values():
        try:
            call = peer(a, b, c)
        except (ImportError, Missing):
            continue
        call()
        timed.append(
            ((cupy_contender(call) if bench.is_cuda else Contender(call)).seconds(2), call)
        )
    return min(timed, key=lambda entry: entry[0])[1]


def chained(
    bench: Bench, memory: Memory, gradient: np.ndarray, divergence: np.ndarray
) -> dict[str, Measurement]:
    points = gradient.shape[1]
    width = memory.width(len(gradient) + points)
    u, g, y = memory.cut((points, width), (len(gradient), width), (points, width))

    def kernel() -> Any:
        knl = tr.make_kernel(
            "{[e,r,j,i,s]: 0<=e<n and 0<=r,s<slopes and 0<=i,j<points}",
            """
            f(x) := x*(1 + 0.5*x)
            for e
                <> g[r] = sum(j, G[r, j]*u[j, e])
                y[i, e] = sum(s, D[i, s]*f(g[s]))
            end
            """,
        )
        return tr.fix_arrays(knl, G=gradient, D=divergence)

    def separate() -> peers.Call:
        steps = [
            fastest_product(bench, gradient, u, g),
            separate_flux(bench, g),
            fastest_product(bench, divergence, g, y),
        ]
        return lambda: [step() for step in steps]

    slopes = precise(gradient, sample(u))
    calls = our_calls(bench, kernel, u=memory.for_treadle(u), y=memory.for_treadle(y)) | {
        "best peers": separate
    }
    return bench.measure(
        contenders_on(bench, y, calls), expected=precise(divergence, slopes * (1 + slopes / 2))
    )


COLD = """
import sys, time
import numpy as np
import treadle as tr
a, queue = np.load(sys.argv[1]), tr.CommandQueue(sys.argv[2])
b = np.ones((a.shape[1], 100_000))
start = time.perf_counter()
tr.make_constant_matmul(a)(queue, b=b)
print(time.perf_counter() - start)
"""


def cold(bench: Bench, a: np.ndarray) -> dict[str, Measurement]:
    np.save(file := build_folder() / "operator.npy", a)
    command = [sys.executable, "-c", COLD, str(file), bench.device]
    seconds = subprocess.check_output(command, env=os.environ | {"TREADLE_NO_CACHE": "1"})
    return {"treadle": Measurement(float(seconds))}


def run(bench: Bench) -> None:
    if bench.device.startswith("opencl"):
        print("operators: the peers run on cpu and cuda only")
        return
    operators = Operators()
    memories = functools.cache(functools.partial(Memory, bench))

    def rows_of(kind: str, names: Any = operators) -> list[tuple[str, str]]:
        return [(f"{kind}/{name}", name) for name in names if bench.wants(f"{kind}/{name}")]

    for kind, dtype in [("f64", np.float64), ("f32", np.float32)]:
        table = bench.table(f"Streamed operators in {np.dtype(dtype)}", "GB/s")
        for row, name in rows_of(kind):
            results, moved = streamed(bench, memories(dtype), operators[name])
            seconds = results["treadle"].seconds
            note = f"{moved / seconds / bench.copy_bandwidth:.0%} of a copy" if seconds else ""
            table.add(row, results, work=moved, note=note)
        table.summarize("hex", lambda row: "-hex-" in row)
        table.summarize("the solver's", lambda row: "/own-" not in row)

    table = bench.table("Operators in cache", "GFLOP/s")
    for row, name in [] if bench.is_cuda else rows_of("cache"):
        results, operations = cached(bench, memories(np.float64), operators[name])
        table.add(row, results, work=operations)
    table.summarize("the solver's", lambda row: "/own-" not in row)

    table = bench.table("Gradient, flux and divergence")
    elements = [f"p{order}-{shape}" for order in (2, 3, 4) for shape in ("hex", "pri", "tet")]
    for row, name in rows_of("chain", elements if operators.files else []):
        pair = operators[f"{name}-m460"], operators[f"{name}-m132"]
        table.add(row, chained(bench, memories(np.float64), *pair))

    table = bench.table("From a matrix to the first result, with no cache")
    for row, name in [] if bench.check_only else rows_of("cold"):
        table.add(row, cold(bench, operators[name]))
