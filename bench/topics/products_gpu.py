"""The one-line matrix product on a CUDA device, beside cuBLAS."""

import functools
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, Contender, cupy_contender

SHAPES = {
    **{f"square {n}": (n, n, n) for n in (64, 256, 512, 1024, 2048, 4096, 8192)},
    **{f"odd {n}": (n, n + 2, n - 2) for n in (777, 2049, 3001)},
    **{f"square {n}": (n, n, n) for n in (3000, 5000)},
    "uneven 3000": (3000, 5000, 2504),
    "skinny rows": (64, 8192, 8192),
    "skinny columns": (8192, 64, 8192),
    "skinny terms": (8192, 8192, 64),
    "skinny deep": (64, 64, 8192),
}
"""Rows, columns and terms."""
TYPES = {"f16": "float16", "f32": "float32", "f64": "float64"}
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5}
BOX = "{[i,j,k]: 0<=i<m and 0<=j<n and 0<=k<p}"
BATCH_BYTES = 400e6


def random(shape: tuple[int, ...], dtype: str) -> Any:
    import cupy

    values = cupy.random.standard_normal(shape, np.float32).astype(dtype)
    return values + 1j * values[::-1] if values.dtype.kind == "c" else values


def compare(bench: Bench, knl: Any, peer: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """`peer` takes CuPy arrays, of any precision, and gives the product `c`."""
    import cupy

    def sample(c: Any) -> np.ndarray:
        """About a million results from all over, which is quicker to fetch than all."""
        return cupy.asnumpy(c.ravel()[:: c.size // 2**20 | 1])

    def with_treadle() -> Contender:
        arrays = {name: tr.from_dlpack(x.copy(), bench.queue) for name, x in inputs.items()}
        _, (arrays["c"],) = knl(bench.queue, **arrays)
        first = sample(cupy.from_dlpack(arrays["c"]))
        run = functools.partial(knl, bench.queue, **arrays)
        return cupy_contender(run, lambda: first, bench.queue)

    run_peer = functools.partial(peer, **inputs)
    contenders = {
        "treadle": with_treadle,
        "cublas": lambda: cupy_contender(run_peer, lambda: sample(run_peer())),
    }
    wide = {name: x.astype(np.result_type(x.dtype, float)) for name, x in inputs.items()}
    tolerance = TOLERANCES.get(inputs["a"].dtype.name, 1e-12)
    return bench.measure(contenders, expected=sample(peer(**wide)), tolerance=tolerance)


def measure_product(bench: Bench, shape: tuple[int, int, int], dtype: str, form: str) -> Any:
    """`form` has a T for each operand that is stored transposed, and ends in "split" or not."""
    m, n, p = shape
    a_is_transposed, b_is_transposed = (letter == "T" for letter in form[:2])
    text = f"a[{'k, i' if a_is_transposed else 'i, k'}]*b[{'j, k' if b_is_transposed else 'k, j'}]"
    knl = tr.make_kernel(BOX, f"c[i, j] = sum(k, {text})")
    knl = tr.set_options(knl, matmul_precision="split" if form.endswith("split") else "plain")
    inputs = {
        "a": random((p, m) if a_is_transposed else (m, p), dtype),
        "b": random((n, p) if b_is_transposed else (p, n), dtype),
    }

    def peer(a: Any, b: Any) -> Any:
        return (a.T if a_is_transposed else a).dot(b.T if b_is_transposed else b)

    return compare(bench, knl, peer, inputs)


def run_products(bench: Bench) -> None:
    tables: dict[str, list[tuple[str, tuple[int, int, int], str, str]]] = {
        "Products": [
            (f"{label} {name}", shape, dtype, "NN")
            for label, dtype in TYPES.items()
            for name, shape in SHAPES.items()
        ],
        "Other layouts and types": [
            *(
                (f"{k} {form} 2560", (2560,) * 3, TYPES[k], form)
                for k in TYPES
                for form in ("TN", "NT")
            ),
            ("c64 square 2048", (2048,) * 3, "complex64", "NN"),
            ("c128 square 2048", (2048,) * 3, "complex128", "NN"),
        ],
        "Split precision": [
            (f"split {name}", SHAPES[name], "float32", "NN split")
            for name in ("square 1024", "square 2048", "square 4096", "square 8192", "odd 3001")
        ],
    }
    for title, cases in tables.items():
        table = bench.table(title, "TFLOP/s")
        for name, shape, dtype, form in cases:
            if bench.wants(name):
                work = (8 if "complex" in dtype else 2) * float(np.prod(shape))
                table.add(name, measure_product(bench, shape, dtype, form), work=work)


def run_drawn_shapes(bench: Bench) -> None:
    """Sides from 200 to 2,500, where whole waves of tiles and the cost of a launch matter most."""
    sides = np.geomspace(200, 2500, 1000).astype(int)
    shapes = np.random.default_rng(2027).choice(sides, (24, 3))
    shapes[::2] &= -16
    for label, dtype in TYPES.items():
        table = bench.table(f"Drawn shapes, {dtype}", "TFLOP/s")
        for m, n, p in shapes.tolist():
            if bench.wants(name := f"{label} drawn {m}x{n}x{p}"):
                table.add(name, measure_product(bench, (m, n, p), dtype, "NN"), work=2 * m * n * p)


def run_batches(bench: Bench) -> None:
    table = bench.table("Batches", "GB/s")
    for label in ("f32", "f64"):
        for n in (4, 8, 11, 16, 24, 27, 32, 48, 64):
            if bench.wants(name := f"{label} batch {n}"):
                count = int(BATCH_BYTES / (3 * n * n * np.dtype(TYPES[label]).itemsize))
                domain = "{[e,i,j,k]: 0<=e<count and 0<=i,j,k<n}"
                knl = tr.make_kernel(domain, "c[e, i, j] = sum(k, a[e, i, k]*b[e, k, j])")
                inputs = {v: random((count, n, n), TYPES[label]) for v in "ab"}
                table.add(name, compare(bench, knl, lambda a, b: a @ b, inputs), work=BATCH_BYTES)


def run_fused(bench: Bench) -> None:
    import cupy

    def peer(a: Any, b: Any, bias: Any) -> Any:
        return cupy.maximum(a.dot(b) + bias, 0)

    knl = tr.make_kernel(BOX, "c[i, j] = max(sum(k, a[i, k]*b[k, j]) + bias[j], 0)")
    table = bench.table("With a bias and a rectifier", "TFLOP/s")
    for label, dtype in TYPES.items():
        for terms in (64, 256, 1024):
            if bench.wants(name := f"{label} fused {terms}"):
                shapes = {"a": (8192, terms), "b": (terms, 2048), "bias": (2048,)}
                inputs = {v: random(shape, dtype) for v, shape in shapes.items()}
                table.add(name, compare(bench, knl, peer, inputs), work=2 * 8192 * 2048 * terms)


def run_forms(bench: Bench) -> None:
    """Other ways to write products, each with its operands, their number, and cuBLAS's calls."""
    import cupy

    n = 3072
    forms: dict[str, tuple[str, str, int, Any]] = {
        "update": ("c[i, j] + a[i, k]*b[k, j]", "abc", 1, lambda a, b, c: c + a.dot(b)),
        "scaled operand": ("sum(k, 2*a[i, k]*b[k, j])", "ab", 1, lambda a, b: (2 * a).dot(b)),
        "two sums": (
            "sum(k, a[i, k]*b[k, j]) + sum(k, b[i, k]*a[k, j])",
            "ab",
            2,
            lambda a, b: a.dot(b) + b.dot(a),
        ),
        "chain": (
            "sum(l, sum(k, a[i, k]*b[k, l])*a[l, j])",
            "ab",
            2,
            lambda a, b: a.dot(b).dot(a),
        ),
    }
    table = bench.table("Other forms", "TFLOP/s")
    for label in ("f32", "f64"):
        for form, (value, names, count, peer) in forms.items():
            if bench.wants(name := f"{label} {form}"):
                loops = "i,j,k,l" if form == "chain" else "i,j,k"
                knl = tr.make_kernel(f"{{[{loops}]: 0<={loops}<n}}", f"c[i, j] = {value}")
                inputs = {v: random((n, n), TYPES[label]) for v in names}
                table.add(name, compare(bench, knl, peer, inputs), work=2 * count * n**3)
        if bench.wants(name := f"{label} einsum"):
            knl = tr.make_kernel(
                "{[p,q,i,j,k,l]: 0<=p,q,i,j,k,l<n}",
                "c[p, q, i, j] = sum((k, l), a[p, k, i, l]*b[l, q, k, j])",
            )
            inputs = {v: random((48,) * 4, TYPES[label]) for v in "ab"}
            row = compare(bench, knl, lambda a, b: cupy.einsum("pkil,lqkj->pqij", a, b), inputs)
            table.add(name, row, work=2 * 48**6)


def run(bench: Bench) -> None:
    if bench.is_cuda:
        run_products(bench)
        run_drawn_shapes(bench)
        run_batches(bench)
        run_fused(bench)
        run_forms(bench)
