"""Solves Poisson's equation on a square by conjugate gradients, with its rows spread over ranks.

mpirun -n 2 python examples/conjugate_gradient.py [DEVICE] [SIDE]

Each rank takes its own GPU, or its share of the cores, from the launcher's local rank.
"""

import sys

import numpy as np
import treadle as tr
from mpi4py import MPI

WORLD = MPI.COMM_WORLD

# `p` has a border of one cell, which holds the neighbours' rows or the boundary's zeros.
LAPLACIAN = tr.make_kernel(
    "{[i, j]: 0 <= i < rows and 0 <= j < columns}",
    "q[i, j] = 4*p[i + 1, j + 1] - p[i, j + 1] - p[i + 2, j + 1] - p[i + 1, j] - p[i + 1, j + 2]",
    name="laplacian",
)


def exchange_halo(p: tr.Array) -> None:
    """Sends the outermost rows through host memory, which every MPI library can do."""
    above = WORLD.rank - 1 if WORLD.rank > 0 else MPI.PROC_NULL
    below = WORLD.rank + 1 if WORLD.rank + 1 < WORLD.size else MPI.PROC_NULL
    for edge, receiver, border, sender in [(1, above, -1, below), (-2, below, 0, above)]:
        row = np.zeros(p.shape[1])
        WORLD.Sendrecv(p[edge].get(), receiver, recvbuf=row, source=sender)
        p[border].set(row)


def dot(a: tr.Array, b: tr.Array) -> float:
    return WORLD.allreduce(float(tr.array.dot(a, b)))


def solve(queue: tr.CommandQueue, source: np.ndarray) -> tuple[np.ndarray, int]:
    """This rank's rows of the solution, and the number of steps."""
    residual = tr.array.to_device(queue, source)
    solution = tr.array.zeros_like(residual)
    bordered = tr.array.zeros(queue, (source.shape[0] + 2, source.shape[1] + 2), np.float64)
    direction = bordered[1:-1, 1:-1].fill(residual)
    start = norm = dot(residual, residual)
    steps = 0
    while norm > 1e-24 * start:
        exchange_halo(bordered)
        _, (image,) = LAPLACIAN(queue, p=bordered)
        length = norm / dot(direction, image)
        tr.array.elementwise("a + b*c", solution, length, direction, out=solution)
        tr.array.elementwise("a + b*c", residual, -length, image, out=residual)
        previous, norm = norm, dot(residual, residual)
        tr.array.elementwise("b*a + c", direction, norm / previous, residual, out=direction)
        steps += 1
    return solution.get(), steps


def main(device: str | None = None, side: str = "96") -> None:
    queue = tr.CommandQueue(device)
    source = np.random.default_rng(0).normal(size=(int(side), int(side)))
    rows, steps = solve(queue, np.array_split(source, WORLD.size)[WORLD.rank])
    places = WORLD.gather(f"{queue.device.id} with {queue.device.max_compute_units} units")
    parts = WORLD.gather(rows)
    if parts is not None:
        u = np.pad(np.vstack(parts), 1)
        image = 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
        np.testing.assert_allclose(image, source, atol=1e-9)
        print(f"ranks: {places}\nsteps: {steps}\nnorm: {np.linalg.norm(u):.9f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
