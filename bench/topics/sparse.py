"""Sparse products and their conversion, beside MKL or cuSPARSE."""

import functools
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, Contender, cupy_contender, data_folder
from bench.table import Table
from bench.timing import Entry
from bench.topics import _sparse_peers as peers


def ours(bench: Bench, stored: Any, x: np.ndarray) -> Contender:
    y = tr.array.empty(stored.queue, stored.shape[0], x.dtype)
    product = functools.partial(stored.matvec, tr.array.to_device(stored.queue, x), y)
    return cupy_contender(product) if bench.is_cuda else Contender(product, stored.queue.finish)


def compare(bench: Bench, table: Table, name: str, matrix: Any) -> None:
    x = np.random.default_rng(2).random(matrix.shape[1]).astype(matrix.dtype)
    # On the default stream, ours is timed by the same device events as cuSPARSE.
    queue = (
        tr.CommandQueue.from_cuda_stream(0, bench.queue.context) if bench.is_cuda else bench.queue
    )
    stored = tr.sparse.Matrix(queue, matrix)
    contenders: dict[str, Entry] = {"treadle": lambda: ours(bench, stored, x)}
    if bench.is_cuda:
        contenders["csr 1"] = lambda: peers.cusparse_csr(matrix, x, 1)
        contenders["csr 2"] = lambda: peers.cusparse_csr(matrix, x, 2)
        contenders["sell"] = lambda: peers.cusparse_sell(matrix, x)
    else:
        contenders["mkl"] = lambda: peers.MklMatrix(matrix).contender(x)
    room = stored.nbytes / (matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes)
    note = f"{room:.2f} of CSR's bytes in {stored.format}"
    table.compare(name, contenders, expected=matrix @ x, note=note)


def time_conversion(bench: Bench, table: Table, name: str, matrix: Any) -> None:
    contenders = {
        "treadle": Contender(lambda: tr.sparse.Matrix(bench.queue, matrix)),
        "mkl": Contender(lambda: peers.MklMatrix(matrix)),
    }
    table.compare(name, contenders, expected=None)


def run(bench: Bench) -> None:
    import scipy.io

    from bench.topics._sparse_matrices import cases

    large = cases(2 if bench.is_cuda else 1)
    table = bench.table("Sparse products past the cache")
    for name in bench.select(large):
        compare(bench, table, name, large[name]())

    table = bench.table("Sparse products, small real matrices")
    folder = data_folder("matrices")
    for path in sorted(folder.glob("*.mtx")) if folder else []:
        if bench.wants(f"real-{path.stem}"):
            matrix = scipy.io.mmread(path).tocsr()
            matrix = matrix.astype(np.result_type(matrix.dtype, np.float64))
            compare(bench, table, f"real-{path.stem}", matrix)

    table = bench.table("Conversion, beside MKL's optimise step")
    for name in large if bench.device == "cpu" else []:
        if name.endswith("float64") and bench.wants(f"convert-{name}"):
            time_conversion(bench, table, f"convert-{name}", large[name]())
