"""The kernels that the scheduler's rules were developed on."""

from typing import Any

import numpy as np

from bench.unscheduled.case import Case, Draw, math, prange


class Convolve2d(Case):
    domains = "{[i, j, p, q]: 0 <= i < n and 0 <= j < m and 0 <= p, q < 5}"
    body = "out[i, j] = sum((p, q), w[p, q]*x[i + p, j + q])"
    small, large, gpu = (97, 131), (2999, 4001), (8191, 9001)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n + 4, m + 4), w=draw(5, 5))

    @staticmethod
    def arrays(xp: Any, x: Any, w: Any) -> Any:
        n, m = x.shape[0] - 4, x.shape[1] - 4
        return sum(w[p, q] * x[p : p + n, q : q + m] for p in range(5) for q in range(5))

    @staticmethod
    def torch(torch: Any, x: Any, w: Any) -> Any:
        return torch.nn.functional.conv2d(x[None, None], w[None, None])[0, 0]

    @staticmethod
    def loops(out: Any, x: Any, w: Any) -> None:
        for i in prange(out.shape[0]):
            for j in range(out.shape[1]):
                total = np.float32(0)
                for p in range(5):
                    for q in range(5):
                        total += w[p, q] * x[i + p, j + q]
                out[i, j] = total

    @staticmethod
    def halide(hl: Any, x: Any, w: Any) -> Any:
        f, i, j, r = hl.Func(), hl.Var(), hl.Var(), hl.RDom([(0, 5), (0, 5)])
        f[j, i] = hl.f32(0)
        f[j, i] += w[r.x, r.y] * x[j + r.x, i + r.y]
        return f


class Filter(Case):
    domains = "{[i, k]: 0 <= i < n and 0 <= k < taps}"
    body = "out[i] = sum(k, w[k]*x[i + k])"
    small, large, gpu = (5003, 31), (2000003, 63), (30000001, 63)

    @staticmethod
    def inputs(draw: Draw, n: int, taps: int) -> Any:
        return dict(x=draw(n + taps - 1), w=draw(taps))

    @staticmethod
    def arrays(xp: Any, x: Any, w: Any) -> Any:
        return xp.correlate(x, w)

    @staticmethod
    def torch(torch: Any, x: Any, w: Any) -> Any:
        return torch.nn.functional.conv1d(x[None, None], w[None, None])[0, 0]

    @staticmethod
    def loops(out: Any, x: Any, w: Any) -> None:
        for i in prange(out.shape[0]):
            total = np.float32(0)
            for k in range(w.shape[0]):
                total += w[k] * x[i + k]
            out[i] = total

    @staticmethod
    def halide(hl: Any, x: Any, w: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, w.width())])
        f[i] = hl.f32(0)
        f[i] += w[r.x] * x[i + r.x]
        return f


class ConvolutionLayer(Case):
    domains = (
        "{[o, i, j, c, p, q]: 0 <= o < maps and 0 <= i < n and 0 <= j < m"
        " and 0 <= c < channels and 0 <= p, q < 3}"
    )
    body = "out[o, i, j] = max(sum((c, p, q), w[o, c, p, q]*x[c, i + p, j + q]), 0)"
    small, large, gpu = (5, 3, 29, 43), (23, 11, 201, 307), (31, 13, 701, 1003)

    @staticmethod
    def inputs(draw: Draw, maps: int, channels: int, n: int, m: int) -> Any:
        return dict(x=draw(channels, n + 2, m + 2), w=draw(maps, channels, 3, 3) - 0.4)

    @staticmethod
    def arrays(xp: Any, x: Any, w: Any) -> Any:
        n, m = x.shape[1] - 2, x.shape[2] - 2
        windows = xp.stack([x[:, p : p + n, q : q + m] for p in range(3) for q in range(3)], 1)
        total = w.reshape(len(w), -1) @ windows.reshape(-1, n * m)
        return xp.maximum(total, 0).reshape(-1, n, m)

    @staticmethod
    def torch(torch: Any, x: Any, w: Any) -> Any:
        return torch.relu(torch.nn.functional.conv2d(x[None], w))[0]

    @staticmethod
    def loops(out: Any, x: Any, w: Any) -> None:
        for i in prange(out.shape[1]):
            for o in range(out.shape[0]):
                row = out[o, i]
                row[:] = 0
                for c, p, q in np.ndindex(w.shape[1:]):
                    source, weight = x[c, i + p, q:], w[o, c, p, q]
                    for j in range(len(row)):
                        row[j] += weight * source[j]
                for j in range(len(row)):
                    row[j] = max(row[j], np.float32(0))

    @staticmethod
    def halide(hl: Any, x: Any, w: Any) -> Any:
        f, g, o, i, j = hl.Func(), hl.Func(), hl.Var(), hl.Var(), hl.Var()
        r = hl.RDom([(0, 3), (0, 3), (0, x.channels())])
        g[j, i, o] = hl.f32(0)
        g[j, i, o] += w[r.x, r.y, r.z, o] * x[j + r.x, i + r.y, r.z]
        f[j, i, o] = hl.max(g[j, i, o], 0)
        return f


class Blur(Case):
    domains = "{[a, b, i, j]: 0 <= a < n + 2 and 0 <= i < n and 0 <= b, j < m}"
    body = """
        t[a, b] = (x[a, b] + x[a, b + 1] + x[a, b + 2]) / 3
        out[i, j] = (t[i, j] + t[i + 1, j] + t[i + 2, j]) / 3
        """
    temporaries = "t"
    small, large, gpu = (113, 151), (4001, 4507), (7001, 8009)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n + 2, m + 2))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        t = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3
        return (t[:-2] + t[1:-1] + t[2:]) / 3

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for i in prange(out.shape[0]):
            for j in range(out.shape[1]):
                total = np.float32(0)
                for p in range(3):
                    total += x[i + p, j] + x[i + p, j + 1] + x[i + p, j + 2]
                out[i, j] = total / np.float32(9)

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, t, i, j = hl.Func(), hl.Func(), hl.Var(), hl.Var()
        t[j, i] = (x[j, i] + x[j + 1, i] + x[j + 2, i]) / 3
        f[j, i] = (t[j, i] + t[j, i + 1] + t[j, i + 2]) / 3
        return f


class Jacobi(Case):
    """Ten double steps of a five-point average. The edges keep their values."""

    domains = [
        "{[t]: 0 <= t < 10}",
        "{[a, b]: 0 <= a < n and 0 <= b < m}",
        "{[i, j, p, q]: 1 <= i, p < n - 1 and 1 <= j, q < m - 1}",
    ]
    body = """
        out[a, b] = x[a, b]  {id=first}
        v[a, b] = x[a, b]  {id=second}
        for t
            v[i, j] = 0.25*(out[i-1, j] + out[i+1, j] + out[i, j-1] + out[i, j+1]) \
                {id=there, dep=first:second}
            out[p, q] = 0.25*(v[p-1, q] + v[p+1, q] + v[p, q-1] + v[p, q+1])  {dep=there}
        end
        """
    temporaries = "v"
    small, large, gpu = (67, 101), (1023, 1501), (4099, 5001)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n, m))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        u = x.copy()
        for _ in range(20):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        u = x.clone()
        for _ in range(20):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        out[:] = x
        u, v = out, x.copy()
        for _ in range(20):
            for i in prange(1, x.shape[0] - 1):
                for j in range(1, x.shape[1] - 1):
                    v[i, j] = np.float32(0.25) * (
                        u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    )
            u, v = v, u


class ModeProduct(Case):
    """A small matrix applied along the middle axis of a tensor."""

    domains = "{[a, i, b, k]: 0 <= a < n and 0 <= i, k < r and 0 <= b < m}"
    body = "out[a, i, b] = sum(k, u[i, k]*x[a, k, b])"
    small, large, gpu = (11, 13, 37), (301, 27, 501), (2001, 27, 1001)

    @staticmethod
    def inputs(draw: Draw, n: int, r: int, m: int) -> Any:
        return dict(u=draw(r, r), x=draw(n, r, m))

    @staticmethod
    def arrays(xp: Any, u: Any, x: Any) -> Any:
        return u @ x

    torch = arrays

    @staticmethod
    def loops(out: Any, u: Any, x: Any) -> None:
        for a in prange(x.shape[0]):
            for i in range(u.shape[0]):
                out[a, i] = 0
                for k in range(u.shape[1]):
                    for b in range(x.shape[2]):
                        out[a, i, b] += u[i, k] * x[a, k, b]

    @staticmethod
    def halide(hl: Any, u: Any, x: Any) -> Any:
        f, a, i, b, r = hl.Func(), hl.Var(), hl.Var(), hl.Var(), hl.RDom([(0, u.width())])
        f[b, i, a] = hl.f32(0)
        f[b, i, a] += u[r.x, i] * x[b, r.x, a]
        return f


class Permute(Case):
    domains = "{[a, b, c]: 0 <= a < n and 0 <= b < m and 0 <= c < r}"
    body = "out[c, a, b] = x[a, b, c]"
    small, large, gpu = (19, 37, 53), (211, 307, 401), (401, 509, 601)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return xp.ascontiguousarray(x.transpose(2, 0, 1))

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        return x.permute(2, 0, 1).contiguous()

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for a in prange(x.shape[0]):
            for c in range(x.shape[2]):
                for b in range(x.shape[1]):
                    out[c, a, b] = x[a, b, c]

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, a, b, c = hl.Func(), hl.Var(), hl.Var(), hl.Var()
        f[b, a, c] = x[c, b, a]
        return f


class RowNorms(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "out[i] = sqrt(sum(j, x[i, j]**2))"
    small, large, gpu = (101, 257), (12007, 3001), (40009, 3001)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return xp.sqrt(xp.einsum("ij,ij->i", x, x))

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        return torch.linalg.vector_norm(x, dim=1)

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for i in prange(x.shape[0]):
            total = np.float32(0)
            for j in range(x.shape[1]):
                total += x[i, j] * x[i, j]
            out[i] = math.sqrt(total)

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, g, i, r = hl.Func(), hl.Func(), hl.Var(), hl.RDom([(0, x.width())])
        g[i] = hl.f32(0)
        g[i] += x[r.x, i] * x[r.x, i]
        f[i] = hl.sqrt(g[i])
        return f


class ColumnSums(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "out[j] = sum(i, x[i, j])"
    small, large, gpu = (257, 101), (36007, 1001), (120011, 1001)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return x.sum(0)

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        parts = np.zeros((16, x.shape[1]), x.dtype)
        for part in prange(16):
            for i in range(part * x.shape[0] // 16, (part + 1) * x.shape[0] // 16):
                for j in range(x.shape[1]):
                    parts[part, j] += x[i, j]
        out[:] = parts.sum(0)

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, j, r = hl.Func(), hl.Var(), hl.RDom([(0, x.height())])
        f[j] = hl.f32(0)
        f[j] += x[j, r.x]
        return f


class Softmax(Case):
    domains = "{[i, j, k, l]: 0 <= i < n and 0 <= j, k, l < m}"
    body = """
        top(row) := max(k, x[row, k])
        out[i, j] = exp(x[i, j] - top(i)) / sum(l, exp(x[i, l] - top(i)))
        """
    small, large, gpu = (67, 301), (9001, 2003), (50021, 2003)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=8 * draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        e = xp.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        return torch.softmax(x, 1)

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for i in prange(x.shape[0]):
            top, total = x[i].max(), np.float32(0)
            for j in range(x.shape[1]):
                out[i, j] = math.exp(x[i, j] - top)
                total += out[i, j]
            for j in range(x.shape[1]):
                out[i, j] /= total

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, e, top, total = (hl.Func() for _ in range(4))
        i, j, r = hl.Var(), hl.Var(), hl.RDom([(0, x.width())])
        top[i] = hl.maximum(x[r.x, i])
        e[j, i] = hl.exp(x[j, i] - top[i])
        total[i] = hl.f32(0)
        total[i] += e[r.x, i]
        f[j, i] = e[j, i] / total[i]
        return f


class ColumnLogSumExp(Case):
    domains = "{[i, k, j]: 0 <= i, k < n and 0 <= j < m}"
    body = """
        <> top = max(i, x[i, j])
        out[j] = top + log(sum(k, exp(x[k, j] - top)))
        """
    small, large, gpu = (83, 211), (301, 50021), (301, 200003)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=8 * draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        top = x.max(0)
        return top + xp.log(xp.exp(x - top).sum(0))

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        return torch.logsumexp(x, 0)

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for block in prange((x.shape[1] + 255) // 256):
            part = x[:, 256 * block : 256 * block + 256]
            top, total = part[0].copy(), np.zeros(part.shape[1], x.dtype)
            for i, j in np.ndindex(part.shape):
                top[j] = max(top[j], part[i, j])
            for i, j in np.ndindex(part.shape):
                total[j] += math.exp(part[i, j] - top[j])
            for j in range(len(top)):
                out[256 * block + j] = top[j] + math.log(total[j])

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, top, total, j = hl.Func(), hl.Func(), hl.Func(), hl.Var()
        r = hl.RDom([(0, x.height())])
        top[j] = x[j, 0]
        top[j] = hl.max(top[j], x[j, r.x])
        total[j] = hl.f32(0)
        total[j] += hl.exp(x[j, r.x] - top[j])
        f[j] = top[j] + hl.log(total[j])
        return f


class NearestCentre(Case):
    """The squared distance from each point to the nearest of some centres."""

    domains = "{[i, c, k]: 0 <= i < n and 0 <= c < m and 0 <= k < 3}"
    body = "out[i] = min(c, sum(k, (x[i, k] - centres[c, k])**2))"
    small, large, gpu = (1009, 13), (200003, 61), (1000003, 61)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n, 3), centres=draw(m, 3))

    @staticmethod
    def arrays(xp: Any, x: Any, centres: Any) -> Any:
        return ((centres * centres).sum(1)[:, None] - 2 * centres @ x.T).min(0) + (x * x).sum(1)

    @staticmethod
    def torch(torch: Any, x: Any, centres: Any) -> Any:
        return ((centres * centres).sum(1)[:, None] - 2 * centres @ x.T).amin(0) + (x * x).sum(1)

    @staticmethod
    def loops(out: Any, x: Any, centres: Any) -> None:
        for i in prange(len(x)):
            best = np.float32(1e30)
            for c in range(len(centres)):
                total = np.float32(0)
                for k in range(3):
                    total += (x[i, k] - centres[c, k]) ** 2
                best = min(best, total)
            out[i] = best

    @staticmethod
    def halide(hl: Any, x: Any, centres: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, centres.height())])
        gaps = [x[k, i] - centres[k, r.x] for k in range(3)]
        f[i] = hl.f32(1e30)
        f[i] = hl.min(f[i], gaps[0] * gaps[0] + gaps[1] * gaps[1] + gaps[2] * gaps[2])
        return f


class TriangularProduct(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j <= i}"
    body = "out[i] = sum(j, a[i, j]*x[j])"
    small, large, gpu = (211,), (5003,), (14009,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(a=np.tril(draw(n, n, dtype=np.float64)), x=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, a: Any, x: Any) -> Any:
        return a @ x

    torch = arrays

    @staticmethod
    def loops(out: Any, a: Any, x: Any) -> None:
        n = x.shape[0]
        for turn in prange(n):  # Short and long rows alternate, so that the threads end together.
            i = turn // 2 if turn % 2 == 0 else n - 1 - turn // 2
            total = 0.0
            for j in range(np.int64(i) + 1):
                total += a[np.int64(i), j] * x[j]
            out[np.int64(i)] = total

    @staticmethod
    def halide(hl: Any, a: Any, x: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, x.width())])
        r.where(r.x <= i)
        f[i] = hl.f64(0)
        f[i] += a[r.x, i] * x[r.x]
        return f


class RunningSums(Case):
    domains = "{[r, i, j]: 0 <= r < n and 0 <= j <= i < m}"
    body = "out[r, i] = sum(j, x[r, j])"
    small, large, gpu = (37, 401), (5003, 3001), (20011, 3001)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return xp.cumsum(x, 1)

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for r in prange(x.shape[0]):
            total = np.float32(0)
            for i in range(x.shape[1]):
                total += x[r, i]
                out[r, i] = total

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, row, i, r = hl.Func(), hl.Var(), hl.Var(), hl.RDom([(1, x.width() - 1)])
        f[i, row] = x[i, row]
        f[r.x, row] += f[r.x - 1, row]
        return f
