"""Kernels from simulation codes. The scheduler has a rule for the form of each."""

from typing import Any

import numpy as np

from bench.unscheduled.case import Case, Draw, math, prange


class Bidiagonal(Case):
    """Forward and back substitution along each row."""

    domains = "{[e, i, r]: 0 <= e < n and 1 <= i, r < m}"
    body = """
        out[e, 0] = b[e, 0]  {id=first}
        out[e, i] = b[e, i] - c[e, i]*out[e, i - 1]  {id=there, dep=first}
        out[e, m - 1 - r] = (out[e, m - 1 - r] - out[e, m - r])/(2 + c[e, m - r])  {dep=there}
        """
    small, large, gpu = (41, 67), (20011, 203), (160001, 203)

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(b=draw(*shape, dtype=np.float64), c=draw(*shape, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, b: Any, c: Any) -> Any:
        out = 1 * b
        for i in range(1, b.shape[1]):
            out[:, i] -= c[:, i] * out[:, i - 1]
        for i in reversed(range(1, b.shape[1])):
            out[:, i - 1] = (out[:, i - 1] - out[:, i]) / (2 + c[:, i])
        return out

    torch = arrays

    @staticmethod
    def loops(out: Any, b: Any, c: Any) -> None:
        for e in prange(b.shape[0]):
            out[e, 0] = b[e, 0]
            for i in range(1, b.shape[1]):
                out[e, i] = b[e, i] - c[e, i] * out[e, i - 1]
            for i in range(b.shape[1] - 1, 0, -1):
                out[e, i - 1] = (out[e, i - 1] - out[e, i]) / (2 + c[e, i])


class Star(Case):
    """The arms of an eighth-order Laplacian in three dimensions."""

    domains = "{[i, j, k, r]: 0 <= i < n and 0 <= j < m and 0 <= k < d and 0 <= r < 4}"
    body = """
        out[i, j, k] = sum(r, w[r]*(u[i + 5 + r, j + 4, k + 4] + u[i + 3 - r, j + 4, k + 4] \
            + u[i + 4, j + 5 + r, k + 4] + u[i + 4, j + 3 - r, k + 4] \
            + u[i + 4, j + 4, k + 5 + r] + u[i + 4, j + 4, k + 3 - r]))
        """
    small, large, gpu = (11, 19, 43), (191, 223, 307), (701, 401, 307)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int, m: int, d: int) -> Any:
        return dict(u=draw(n + 8, m + 8, d + 8), w=draw(4))

    @staticmethod
    def arrays(xp: Any, u: Any, w: Any) -> Any:
        def moved(axis: int, step: int) -> Any:
            shifts = [step * (k == axis) for k in range(3)]
            return u[tuple(slice(4 + s, n - 4 + s) for s, n in zip(shifts, u.shape, strict=True))]

        return sum(
            w[r] * sum(moved(axis, side * (r + 1)) for axis in range(3) for side in (-1, 1))
            for r in range(4)
        )

    torch = arrays

    @staticmethod
    def loops(out: Any, u: Any, w: Any) -> None:
        for i in prange(out.shape[0]):
            for j in range(out.shape[1]):
                row = out[i, j]
                row[:] = 0
                for r in range(4):
                    a, b = u[i + 5 + r, j + 4, 4:], u[i + 3 - r, j + 4, 4:]
                    c, d = u[i + 4, j + 5 + r, 4:], u[i + 4, j + 3 - r, 4:]
                    e, f = u[i + 4, j + 4, 5 + r :], u[i + 4, j + 4, 3 - r :]
                    for k in range(len(row)):
                        row[k] += w[r] * (a[k] + b[k] + c[k] + d[k] + e[k] + f[k])


class Gaussians(Case):
    """A density estimate, most of whose terms underflow."""

    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "out[i] = sum(j, exp(-900*(x[i] - y[j])**2))"
    small, large, gpu = (97, 131), (3001, 5003), (20011, 9001)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n), y=draw(m))

    @staticmethod
    def arrays(xp: Any, x: Any, y: Any) -> Any:
        return xp.exp(-900 * (x[:, None] - y) ** 2).sum(1)

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any, y: Any) -> None:
        for i in prange(len(x)):
            total = np.float32(0)
            for j in range(len(y)):
                total += math.exp(np.float32(-900) * (x[i] - y[j]) ** 2)
            out[i] = total

    @staticmethod
    def halide(hl: Any, x: Any, y: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, y.width())])
        f[i] = hl.f32(0)
        f[i] += hl.exp(-900 * (x[i] - y[r.x]) * (x[i] - y[r.x]))
        return f


class Moments(Case):
    """The second moments of a cloud of masses."""

    domains = "{[e, i, j]: 0 <= e < n and 0 <= i, j < 3}"
    body = "out[i, j] = sum(e, mass[e]*x[e, i]*x[e, j])"
    small, large, gpu = (1009,), (4000037,), (32000011,)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(mass=draw(n, dtype=np.float64), x=draw(n, 3, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, mass: Any, x: Any) -> Any:
        return (mass[:, None] * x).T @ x

    torch = arrays

    @staticmethod
    def loops(out: Any, mass: Any, x: Any) -> None:
        xx = xy = xz = yy = yz = zz = 0.0
        for e in prange(len(mass)):
            a, b, c = mass[e] * x[e, 0], mass[e] * x[e, 1], mass[e] * x[e, 2]
            xx += a * x[e, 0]
            xy += a * x[e, 1]
            xz += a * x[e, 2]
            yy += b * x[e, 1]
            yz += b * x[e, 2]
            zz += c * x[e, 2]
        out[:] = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


class Growth(Case):
    """Fifty midpoint steps of the logistic equation, from many starts."""

    domains = "{[i, t]: 0 <= i < n and 0 <= t < 50}"
    body = """
        <> y = start[i]  {id=begin}
        <> half = y + 0.05*y*(1 - y)  {id=half, dep=*begin, inames=i:t}
        y = y + 0.1*half*(1 - half)  {id=step, dep=half, inames=i:t}
        out[i] = y  {dep=step}
        """
    small, large, gpu = (601,), (700001,), (9000011,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(start=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, start: Any) -> Any:
        y = start
        for _ in range(50):
            half = y + 0.05 * y * (1 - y)
            y = y + 0.1 * half * (1 - half)
        return y

    torch = arrays

    @staticmethod
    def loops(out: Any, start: Any) -> None:
        for block in prange((len(start) + 255) // 256):
            y = out[256 * block : 256 * block + 256]
            y[:] = start[256 * block : 256 * block + 256]
            for _ in range(50):
                for i in range(len(y)):
                    half = y[i] + 0.05 * y[i] * (1 - y[i])
                    y[i] += 0.1 * half * (1 - half)
