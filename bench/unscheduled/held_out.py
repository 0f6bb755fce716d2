"""Kernels that were written after the scheduler's rules, and had no part in them."""

from typing import Any

import numpy as np

from bench.unscheduled.case import Case, Draw, math, prange


class Depthwise(Case):
    """A window of its own for each plane of an image."""

    domains = "{[c, i, j, p, q]: 0 <= c < planes and 0 <= i < n and 0 <= j < m and 0 <= p, q < 3}"
    body = "out[c, i, j] = bias[c] + sum((p, q), w[c, p, q]*x[c, i + p, j + q])"
    small, large, gpu = (7, 41, 53), (59, 443, 601), (127, 701, 1003)

    @staticmethod
    def inputs(draw: Draw, planes: int, n: int, m: int) -> Any:
        return dict(x=draw(planes, n + 2, m + 2), w=draw(planes, 3, 3), bias=draw(planes))

    @staticmethod
    def arrays(xp: Any, x: Any, w: Any, bias: Any) -> Any:
        n, m = x.shape[1] - 2, x.shape[2] - 2
        terms = (w[:, p, q, None, None] * x[:, p : p + n, q : q + m] for p, q in np.ndindex(3, 3))
        return sum(terms, bias[:, None, None])

    @staticmethod
    def torch(torch: Any, x: Any, w: Any, bias: Any) -> Any:
        return torch.nn.functional.conv2d(x[None], w[:, None], bias, groups=len(x))[0]

    @staticmethod
    def loops(out: Any, x: Any, w: Any, bias: Any) -> None:
        for c in prange(out.shape[0]):
            for i in range(out.shape[1]):
                for j in range(out.shape[2]):
                    total = bias[c]
                    for p in range(3):
                        for q in range(3):
                            total += w[c, p, q] * x[c, i + p, j + q]
                    out[c, i, j] = total

    @staticmethod
    def halide(hl: Any, x: Any, w: Any, bias: Any) -> Any:
        f, c, i, j, r = hl.Func(), hl.Var(), hl.Var(), hl.Var(), hl.RDom([(0, 3), (0, 3)])
        f[j, i, c] = bias[c]
        f[j, i, c] += w[r.x, r.y, c] * x[j + r.x, i + r.y, c]
        return f


class Decimate(Case):
    """Every fourth sample of many channels, after a filter in time."""

    domains = "{[t, c, k]: 0 <= t < n and 0 <= c < m and 0 <= k < 12}"
    body = "out[t, c] = sum(k, w[k]*x[4*t + k, c])"
    small, large, gpu = (83, 45), (20011, 173), (150001, 173)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(4 * n + 8, m, dtype=np.float64), w=draw(12, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any, w: Any) -> Any:
        return sum(w[k] * x[k : k + len(x) - 11 : 4] for k in range(12))

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any, w: Any) -> None:
        for t in prange(out.shape[0]):
            for c in range(out.shape[1]):
                total = 0.0
                for k in range(12):
                    total += w[k] * x[4 * t + k, c]
                out[t, c] = total

    @staticmethod
    def halide(hl: Any, x: Any, w: Any) -> Any:
        f, t, c, r = hl.Func(), hl.Var(), hl.Var(), hl.RDom([(0, 12)])
        f[c, t] = hl.f64(0)
        f[c, t] += w[r.x] * x[c, 4 * t + r.x]
        return f


class Maxwell(Case):
    """Thirty steps of two staggered fields on a line, in a material that varies."""

    domains = [
        "{[t]: 0 <= t < 30}",
        "{[a]: 0 <= a < n}",
        "{[i]: 0 <= i < n - 1}",
        "{[j]: 1 <= j < n}",
    ]
    body = """
        out[a] = x[a]  {id=first}
        h[a] = 0*x[a]  {id=second}
        for t
            h[i] = h[i] + 0.5*(out[i + 1] - out[i])  {id=magnetic, dep=first:second}
            out[j] = out[j] + speed[j]*(h[j] - h[j - 1])  {dep=magnetic}
        end
        """
    temporaries = "h"
    small, large, gpu = (2003,), (1500007,), (20000003,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(x=draw(n, dtype=np.float64), speed=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any, speed: Any) -> Any:
        e, h = 1 * x, 0 * x
        for _ in range(30):
            h[:-1] += 0.5 * (e[1:] - e[:-1])
            e[1:] += speed[1:] * (h[1:] - h[:-1])
        return e

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any, speed: Any) -> None:
        out[:] = x
        h = np.zeros_like(x)
        for _ in range(30):
            for i in prange(len(x) - 1):
                h[i] += 0.5 * (out[i + 1] - out[i])
            for j in prange(len(x) - 1):
                out[j + 1] += speed[j + 1] * (h[j + 1] - h[j])


class ProductsAtPoints(Case):
    """A matrix product at each of many points, with the points along the last axis."""

    domains = "{[i, j, e, k]: 0 <= i, j, k < r and 0 <= e < n}"
    body = "out[i, j, e] = sum(k, x[i, k, e]*y[k, j, e])"
    small, large, gpu = (5, 203), (19, 9001), (19, 100003)

    @staticmethod
    def inputs(draw: Draw, r: int, n: int) -> Any:
        return dict(x=draw(r, r, n), y=draw(r, r, n))

    @staticmethod
    def arrays(xp: Any, x: Any, y: Any) -> Any:
        return xp.einsum("ike,kje->ije", x, y)

    @staticmethod
    def torch(torch: Any, x: Any, y: Any) -> Any:
        return torch.einsum("ike,kje->ije", x, y).contiguous()

    @staticmethod
    def loops(out: Any, x: Any, y: Any) -> None:
        for i in prange(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = 0
                for k in range(x.shape[1]):
                    for e in range(x.shape[2]):
                        out[i, j, e] += x[i, k, e] * y[k, j, e]

    @staticmethod
    def halide(hl: Any, x: Any, y: Any) -> Any:
        f, i, j, e, r = hl.Func(), hl.Var(), hl.Var(), hl.Var(), hl.RDom([(0, x.height())])
        f[e, j, i] = hl.f32(0)
        f[e, j, i] += x[e, r.x, i] * y[e, j, r.x]
        return f


class SwapAxes(Case):
    domains = "{[a, b, c, d]: 0 <= a < n and 0 <= b < m and 0 <= c < r and 0 <= d < s}"
    body = "out[a, d, c, b] = x[a, b, c, d]"
    small, large, gpu = (3, 35, 11, 43), (23, 139, 59, 113), (101, 139, 71, 113)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return xp.ascontiguousarray(x.transpose(0, 3, 2, 1))

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        return x.permute(0, 3, 2, 1).contiguous()

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for a in prange(x.shape[0]):
            for c in range(x.shape[2]):
                for d in range(x.shape[3]):
                    for b in range(x.shape[1]):
                        out[a, d, c, b] = x[a, b, c, d]

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, a, b, c, d = hl.Func(), hl.Var(), hl.Var(), hl.Var(), hl.Var()
        f[b, c, d, a] = x[d, c, b, a]
        return f


class RowRanges(Case):
    domains = "{[i, j, k]: 0 <= i < n and 0 <= j, k < m}"
    body = "out[i] = max(j, x[i, j]) - min(k, x[i, k])"
    small, large, gpu = (89, 163), (41011, 431), (140009, 431)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return x.max(1) - x.min(1)

    @staticmethod
    def torch(torch: Any, x: Any) -> Any:
        lowest, highest = torch.aminmax(x, dim=1)
        return highest - lowest

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for i in prange(x.shape[0]):
            lowest = highest = x[i, 0]
            for j in range(x.shape[1]):
                lowest, highest = min(lowest, x[i, j]), max(highest, x[i, j])
            out[i] = highest - lowest

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, x.width())])
        f[i] = hl.maximum(x[r.x, i]) - hl.minimum(x[r.x, i])
        return f


class ColumnCosines(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "out[j] = sum(i, x[i, j]*y[i, j]) / sqrt(sum(i, x[i, j]**2)*sum(i, y[i, j]**2))"
    small, large, gpu = (149, 91), (3001, 6007), (9001, 7001)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape), y=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any, y: Any) -> Any:
        xy, xx, yy = (xp.einsum("ij,ij->j", a, b) for a, b in [(x, y), (x, x), (y, y)])
        return xy / xp.sqrt(xx * yy)

    @staticmethod
    def torch(torch: Any, x: Any, y: Any) -> Any:
        return (x * y).sum(0) / (x.norm(dim=0) * y.norm(dim=0))

    @staticmethod
    def loops(out: Any, x: Any, y: Any) -> None:
        parts = np.zeros((8, 3, x.shape[1]), x.dtype)
        for part in prange(8):
            xy, xx, yy = parts[part, 0], parts[part, 1], parts[part, 2]
            for i in range(part * x.shape[0] // 8, (part + 1) * x.shape[0] // 8):
                for j in range(x.shape[1]):
                    xy[j] += x[i, j] * y[i, j]
                    xx[j] += x[i, j] * x[i, j]
                    yy[j] += y[i, j] * y[i, j]
        sums = parts.sum(0)
        for j in range(len(out)):
            out[j] = sums[0, j] / math.sqrt(sums[1, j] * sums[2, j])

    @staticmethod
    def halide(hl: Any, x: Any, y: Any) -> Any:
        f, xy, xx, yy = (hl.Func() for _ in range(4))
        j, r = hl.Var(), hl.RDom([(0, x.height())])
        for total, a, b in [(xy, x, y), (xx, x, x), (yy, y, y)]:
            total[j] = hl.f32(0)
            total[j] += a[j, r.x] * b[j, r.x]
        f[j] = xy[j] / hl.sqrt(xx[j] * yy[j])
        return f


class ClassSoftmax(Case):
    """Over the middle axis: the classes of each pixel of a batch of images."""

    domains = "{[b, s, c, k, l]: 0 <= b < n and 0 <= s < m and 0 <= c, k, l < classes}"
    body = """
        <> top = max(k, x[b, k, s])
        <> total = sum(l, exp(x[b, l, s] - top))
        out[b, c, s] = exp(x[b, c, s] - top) / total
        """
    small, large, gpu = (3, 11, 407), (13, 21, 60013), (47, 21, 100003)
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
        for b in prange(x.shape[0]):
            for s in range(x.shape[2]):
                top, total = x[b, :, s].max(), np.float32(0)
                for c in range(x.shape[1]):
                    out[b, c, s] = math.exp(x[b, c, s] - top)
                    total += out[b, c, s]
                for c in range(x.shape[1]):
                    out[b, c, s] /= total

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, e, top, total = (hl.Func() for _ in range(4))
        b, c, s, r = hl.Var(), hl.Var(), hl.Var(), hl.RDom([(0, x.height())])
        top[s, b] = hl.maximum(x[s, r.x, b])
        e[s, c, b] = hl.exp(x[s, c, b] - top[s, b])
        total[s, b] = hl.f32(0)
        total[s, b] += e[s, r.x, b]
        f[s, c, b] = e[s, c, b] / total[s, b]
        return f


class LargestGaps(Case):
    """Pairwise distances in the maximum norm."""

    domains = "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < d}"
    body = "out[i, j] = max(k, abs(x[i, k] - y[j, k]))"
    small, large, gpu = (73, 109, 5), (1201, 1511, 37), (5003, 6007, 37)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int, d: int) -> Any:
        return dict(x=draw(n, d), y=draw(m, d))

    @staticmethod
    def arrays(xp: Any, x: Any, y: Any) -> Any:
        out = xp.zeros((len(x), len(y)), x.dtype)
        for k in range(x.shape[1]):
            xp.maximum(out, abs(x[:, k, None] - y[:, k]), out=out)
        return out

    @staticmethod
    def torch(torch: Any, x: Any, y: Any) -> Any:
        return torch.cdist(x, y, math.inf)

    @staticmethod
    def loops(out: Any, x: Any, y: Any) -> None:
        for i in prange(x.shape[0]):
            for j in range(y.shape[0]):
                gap = np.float32(0)
                for k in range(x.shape[1]):
                    gap = max(gap, abs(x[i, k] - y[j, k]))
                out[i, j] = gap

    @staticmethod
    def halide(hl: Any, x: Any, y: Any) -> Any:
        f, i, j, r = hl.Func(), hl.Var(), hl.Var(), hl.RDom([(0, x.width())])
        f[j, i] = hl.f32(0)
        f[j, i] = hl.max(f[j, i], hl.abs(x[r.x, i] - y[r.x, j]))
        return f


class Memory(Case):
    """A response to the whole past of a signal."""

    domains = "{[i, j]: 0 <= j <= i < n}"
    body = "out[i] = sum(j, response[i - j]*x[j])"
    small, large, gpu = (307,), (12007,), (60013,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(response=draw(n, dtype=np.float64), x=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, response: Any, x: Any) -> Any:
        return xp.convolve(response, x)[: len(x)]

    @staticmethod
    def torch(torch: Any, response: Any, x: Any) -> Any:
        padded = torch.nn.functional.pad(x, (len(x) - 1, 0))
        return torch.nn.functional.conv1d(padded[None, None], response.flip(0)[None, None])[0, 0]

    @staticmethod
    def loops(out: Any, response: Any, x: Any) -> None:
        n = len(x)
        for turn in prange(n):  # Short and long sums alternate, so that the threads end together.
            i = np.int64(turn // 2 if turn % 2 == 0 else n - 1 - turn // 2)
            recent, total = response[: i + 1][::-1], 0.0
            for j in range(i + 1):
                total += recent[j] * x[j]
            out[i] = total

    @staticmethod
    def halide(hl: Any, response: Any, x: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, x.width())])
        r.where(r.x <= i)
        f[i] = hl.f64(0)
        f[i] += response[hl.clamp(i - r.x, 0, x.width() - 1)] * x[r.x]
        return f


class Legendre(Case):
    """The first polynomials at many points, by their recurrence of three terms."""

    domains = "{[i, k]: 0 <= i < n and 2 <= k < 24}"
    body = """
        out[0, i] = 1 + 0*x[i]  {id=constant}
        out[1, i] = x[i]  {id=linear, dep=constant}
        out[k, i] = ((2*k - 1)*x[i]*out[k - 1, i] - (k - 1)*out[k - 2, i]) / k  {dep=linear}
        """
    small, large, gpu = (601,), (700001,), (3000017,)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(x=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        rows = [xp.ones_like(x), x]
        for k in range(2, 24):
            rows.append(((2 * k - 1) * x * rows[-1] - (k - 1) * rows[-2]) / k)
        return xp.stack(rows)

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for block in prange((len(x) + 1023) // 1024):
            part = slice(1024 * block, 1024 * block + 1024)
            points = x[part]
            out[0, part] = 1
            out[1, part] = points
            for k in range(2, 24):
                new, last, old = out[k, part], out[k - 1, part], out[k - 2, part]
                for i in range(len(points)):
                    new[i] = ((2 * k - 1) * points[i] * last[i] - (k - 1) * old[i]) / k

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, i, k, r = hl.Func(), hl.Var(), hl.Var(), hl.RDom([(2, 22)])
        f[i, k] = hl.select(k == 0, hl.f64(1), x[i])
        degree = hl.f64(r.x)
        f[i, r.x] = (
            (2 * degree - 1) * x[i] * f[i, r.x - 1] - (degree - 1) * f[i, r.x - 2]
        ) / degree
        return f


class SmallSolves(Case):
    """Forward substitution in each of many small triangular systems."""

    domains = "{[e, i, j]: 0 <= e < n and 0 <= i < 7 and 0 <= j < i}"
    body = "out[e, i] = (b[e, i] - sum(j, a[e, i, j]*out[e, j])) / a[e, i, i]"
    small, large, gpu = (311,), (300007,), (1000003,)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(a=1 + draw(n, 7, 7, dtype=np.float64), b=draw(n, 7, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, a: Any, b: Any) -> Any:
        out = xp.empty_like(b)
        for i in range(7):
            out[:, i] = (b[:, i] - (a[:, i, :i] * out[:, :i]).sum(1)) / a[:, i, i]
        return out

    @staticmethod
    def torch(torch: Any, a: Any, b: Any) -> Any:
        return torch.linalg.solve_triangular(a, b[:, :, None], upper=False)[:, :, 0].contiguous()

    @staticmethod
    def loops(out: Any, a: Any, b: Any) -> None:
        for e in prange(len(b)):
            for i in range(7):
                rest = b[e, i]
                for j in range(i):
                    rest -= a[e, i, j] * out[e, j]
                out[e, i] = rest / a[e, i, i]
