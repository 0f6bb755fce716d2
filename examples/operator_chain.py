"""A nonlinear diffusion operator on spectral elements, as one kernel.

The gradient, the flux and the divergence are three passes over memory for a library of matrix
products. With both matrices fixed, the gradient `g` stays in registers or in the nearest cache.
"""

import time

import numpy as np
import treadle as tr

POINTS = 4
ELEMENTS = 50_000


def gradient_operator(points: int) -> np.ndarray:
    """Takes values at the Gauss points of a hexahedron to their three derivatives."""
    nodes, _ = np.polynomial.legendre.leggauss(points)
    basis = np.polynomial.legendre.legvander(nodes, points - 1)
    slopes = np.polynomial.legendre.legval(nodes, np.polynomial.legendre.legder(np.eye(points))).T
    d, one = slopes @ np.linalg.inv(basis), np.eye(points)
    return np.vstack(
        [np.kron(a, np.kron(b, c)) for a, b, c in [(d, one, one), (one, d, one), (one, one, d)]]
    )


G = gradient_operator(POINTS)
D = -G.T

knl = tr.make_kernel(
    "{[e, r, j, i, s]: 0 <= e < n and 0 <= r, s < slopes and 0 <= i, j < points}",
    """
    flux(x) := x*(1 + 0.5*x*x)
    for e
        <> g[r] = sum(j, G[r, j]*u[j, e])
        y[i, e] = sum(s, D[i, s]*flux(g[s]))
    end
    """,
)
knl = tr.fix_arrays(knl, G=G, D=D)

queue = tr.CommandQueue()
u = np.random.default_rng(0).random((POINTS**3, ELEMENTS))
u_device = tr.array.to_device(queue, u)
_, (y,) = knl(queue, u=u_device)

g = G @ u
expected = D @ (g * (1 + 0.5 * g * g))
error = np.abs(y.get() - expected).max() / np.abs(expected).max()
assert error < 1e-13

start = time.perf_counter()
for _ in range(10):
    knl(queue, u=u_device, y=y)
queue.finish()
seconds = (time.perf_counter() - start) / 10
print(f"{ELEMENTS} elements in {seconds * 1e3:.2f} ms, with a relative error of {error:.0e}")
