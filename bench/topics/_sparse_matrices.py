"""Large sparse matrices of the kinds that the benchmark times."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

from bench.harness import build_folder

Csr = Any


def kept(make: Callable[..., Csr]) -> Callable[..., Csr]:
    """Keeps a pattern on disk, since making it takes longer than all the timings."""

    @functools.wraps(make)
    def load(*sizes: int) -> Csr:
        path = build_folder() / f"{make.__name__}-{'-'.join(map(str, sizes))}.npz"
        if not path.exists():
            draft = path.with_suffix(f".{os.getpid()}.npz")
            sp.save_npz(draft, make(*sizes).astype(bool), compressed=False)
            draft.replace(path)
        return sp.load_npz(path)

    return load


@kept
def stencil(side: int, points: int) -> Csr:
    """The pattern of a 7-point or a 27-point stencil on a cube."""
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=3)), np.int32)
    moves = moves if points == 27 else moves[abs(moves).sum(axis=1) <= 1]
    moved = np.arange(side)[:, None, None] + moves
    z, y, x = np.moveaxis((moved >= 0) & (moved < side), 2, 0)
    inside = (z[:, None, None] & y[:, None] & x).reshape(-1, points)
    offsets = moves @ np.array([side**2, side, 1], np.int32)
    columns = (np.arange(side**3, dtype=np.int32)[:, None] + offsets)[inside]
    rowptr = np.r_[0, inside.sum(axis=1).cumsum()]
    return sp.csr_matrix((np.ones(len(columns), bool), columns, rowptr), shape=(side**3,) * 2)


@kept
def mesh(points: int, dimensions: int) -> Csr:
    """The Delaunay mesh of random points, in reverse Cuthill-McKee order."""
    places = np.random.default_rng(0).random((points, dimensions))
    rowptr, columns = Delaunay(places).vertex_neighbor_vertices
    graph = sp.csr_matrix((np.ones(len(columns), bool), columns, rowptr))
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return (graph + sp.identity(points, bool))[order][:, order].sorted_indices()


@kept
def power_law(nodes: int, degree: int) -> Csr:
    """A graph whose degrees, in and out, fall with the exponent 2.5. Nodes are in random order."""
    rng = np.random.default_rng(0)
    names = rng.permutation(nodes).astype(np.int32)
    ends = [names[(nodes * rng.random(nodes * degree) ** 3).astype(np.int32)] for _ in range(2)]
    return sp.csr_matrix((np.ones(nodes * degree, bool), tuple(ends)), shape=(nodes, nodes))


def repeated(pattern: Csr, count: int) -> Csr:
    """Copies along the diagonal."""
    copies = np.arange(count, dtype=np.int32)[:, None]
    columns = (pattern.indices + copies * pattern.shape[1]).ravel()
    rowptr = np.r_[0, (pattern.indptr[1:] + copies * pattern.nnz).ravel()]
    shape = tuple(count * extent for extent in pattern.shape)
    return sp.csr_matrix((np.ones(len(columns), bool), columns, rowptr), shape=shape)


def with_values(pattern: Csr, kind: str, dtype: Any) -> Csr:
    """`kind` is "constant" (a Laplacian's two), "few" (eight, drawn for each entry) or "any"."""
    rng = np.random.default_rng(1)
    if kind == "constant":
        rows = np.repeat(np.arange(pattern.shape[0], dtype=np.int32), np.diff(pattern.indptr))
        values = np.where(rows == pattern.indices, *np.array([6.1, -0.9], dtype))
    elif kind == "few":
        values = rng.random(8, dtype)[rng.integers(0, 8, pattern.nnz, np.uint8)]
    else:
        values = rng.random(pattern.nnz, dtype)
    return sp.csr_matrix((values, pattern.indices, pattern.indptr), shape=pattern.shape)


def cases(scale: int) -> dict[str, Callable[[], Csr]]:
    """By name. `scale` is 1 for a processor's caches, and 2 for a GPU's."""
    stencils: dict[str, Callable[[], Csr]] = {
        "7-point": lambda: stencil(130 + 50 * scale, 7),
        "27-point": lambda: stencil(95 + 20 * scale, 27),
    }
    others: dict[str, Callable[[], Csr]] = {
        "mesh-2d": lambda: repeated(mesh(1_000_000, 2), 4 * scale),
        "mesh-3d": lambda: repeated(mesh(400_000, 3), 4 * scale),
        "power-law": lambda: power_law(2_000_000 * scale, 12),
    }

    def case(pattern: Callable[[], Csr], kind: str, dtype: Any) -> Callable[[], Csr]:
        return lambda: with_values(pattern(), kind, dtype)

    chosen = [
        *itertools.product(stencils, ("constant", "few", "any")),
        *itertools.product(others, ["any"]),
    ]
    return {
        f"{name}-{kind}-{np.dtype(dtype)}": case((stencils | others)[name], kind, dtype)
        for dtype in (np.float64, np.float32)
        for name, kind in chosen
    }
