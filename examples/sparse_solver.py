"""Solves Poisson's equation by conjugate gradients, with every vector on the device.

Usage: python sparse_solver.py [DEVICE]
"""

import sys
from typing import Any

import numpy as np
import treadle as tr

ROWS = "{[i]: 0<=i<n}"
DOT = tr.make_kernel(ROWS, "result[0] = sum(i, u[i]*v[i])")
ADVANCE = tr.make_kernel(
    ROWS,
    """
    x[i] = x[i] + rr[0]/pq[0]*p[i]
    r[i] = r[i] - rr[0]/pq[0]*q[i]
    """,
)
TURN = tr.make_kernel(ROWS, "p[i] = r[i] + rr[0]/old[0]*p[i]")


def laplacian(queue: Any, side: int) -> Any:
    """The five-point stencil on a square, from a list of entries."""
    grid = np.arange(side * side).reshape(side, side)
    first = np.r_[grid[1:].ravel(), grid[:, 1:].ravel()]
    second = np.r_[grid[:-1].ravel(), grid[:, :-1].ravel()]
    rows, columns = np.r_[grid.ravel(), first, second], np.r_[grid.ravel(), second, first]
    return tr.sparse.Matrix(queue, (np.where(rows == columns, 4.0, -1.0), (rows, columns)))


def solve(queue: Any, matrix: Any, b: np.ndarray, tolerance: float = 1e-9) -> tuple[Any, int]:
    """The solution, on the device, and the steps that it took."""

    def dot(u: Any, v: Any) -> Any:
        return DOT(queue, u=u, v=v)[1][0]

    x, q, r, p = (tr.array.to_device(queue, start) for start in (0 * b, 0 * b, b, b))
    rr = dot(r, r)
    enough = tolerance**2 * (b @ b)
    for step in range(len(b)):
        # Reading the residual waits for the device, so it is done only now and then.
        if step % 10 == 0 and rr.get()[0] <= enough:
            return x, step
        matrix.matvec(p, out=q)
        ADVANCE(queue, x=x, r=r, p=p, q=q, rr=rr, pq=dot(p, q))
        old, rr = rr, dot(r, r)
        TURN(queue, p=p, r=r, rr=rr, old=old)
    raise ArithmeticError("conjugate gradients did not converge")


def main(device: str = "") -> None:
    queue = tr.CommandQueue(device)
    matrix = laplacian(queue, 60)
    b = np.random.default_rng(0).random(matrix.shape[0])
    x, steps = solve(queue, matrix, b)
    residual = np.linalg.norm(b - matrix @ x.get()) / np.linalg.norm(b)
    print(matrix)
    assert residual < 1e-8
    print(f"correct after {steps} steps, with a relative residual of {residual:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
