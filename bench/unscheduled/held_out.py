"""Kernels that were written after the scheduler's rules."""

from typing import Any

import numpy as np

from bench.unscheduled.case import Case, Draw, math, prange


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


class Wave(Case):
    """Every step of a wave on a string, by the leapfrog rule."""

    domains = ["{[s, a]: 0 <= s < 16 and 0 <= a < n}", "{[t, i]: 2 <= t < 16 and 1 <= i < n - 1}"]
    body = """
        out[s, a] = x[a]  {id=start}
        out[t, i] = out[t-1, i] - out[t-2, i] + 0.5*(out[t-1, i-1] + out[t-1, i+1])  {dep=start}
        """
    small, large, gpu = (3001,), (1000003,), (4000037,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(x=draw(n))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        u = xp.tile(x, (16, 1))
        for t in range(2, 16):
            u[t, 1:-1] = u[t - 1, 1:-1] - u[t - 2, 1:-1] + 0.5 * (u[t - 1, :-2] + u[t - 1, 2:])
        return u

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for s in prange(16):
            for i in range(len(x)):
                out[s, i] = x[i]
        for t in range(2, 16):
            new, now, old = out[t], out[t - 1], out[t - 2]
            for i in prange(1, len(x) - 1):
                new[i] = now[i] - old[i] + np.float32(0.5) * (now[i - 1] + now[i + 1])


class Bilinear(Case):
    """A quadratic form for each of many short vectors."""

    domains = "{[e, i, j]: 0 <= e < n and 0 <= i, j < 6}"
    body = "out[e] = sum((i, j), x[e, i]*a[e, i, j]*x[e, j])"
    small, large, gpu = (701,), (400009,), (1500007,)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(a=draw(n, 6, 6, dtype=np.float64), x=draw(n, 6, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, a: Any, x: Any) -> Any:
        return xp.einsum("ei,eij,ej->e", x, a, x)

    @staticmethod
    def torch(torch: Any, a: Any, x: Any) -> Any:
        return (x[:, :, None] * a * x[:, None, :]).sum((1, 2))

    @staticmethod
    def loops(out: Any, a: Any, x: Any) -> None:
        for e in prange(len(x)):
            total = 0.0
            for i in range(6):
                for j in range(6):
                    total += x[e, i] * a[e, i, j] * x[e, j]
            out[e] = total

    @staticmethod
    def halide(hl: Any, a: Any, x: Any) -> Any:
        f, e, r = hl.Func(), hl.Var(), hl.RDom([(0, 6), (0, 6)])
        f[e] = hl.f64(0)
        f[e] += x[r.y, e] * a[r.x, r.y, e] * x[r.x, e]
        return f


class AddTransposed(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "out[i, j] = x[i, j] + 2*y[j, i]"
    small, large, gpu = (103, 149), (2503, 3001), (5003, 6007)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n, m, dtype=np.float64), y=draw(m, n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any, y: Any) -> Any:
        return x + 2 * y.T

    @staticmethod
    def torch(torch: Any, x: Any, y: Any) -> Any:
        return torch.add(x, y.T, alpha=2)

    @staticmethod
    def loops(out: Any, x: Any, y: Any) -> None:
        for i in prange(x.shape[0]):
            for j in range(x.shape[1]):
                out[i, j] = x[i, j] + 2 * y[j, i]

    @staticmethod
    def halide(hl: Any, x: Any, y: Any) -> Any:
        f, i, j = hl.Func(), hl.Var(), hl.Var()
        f[j, i] = x[j, i] + 2 * y[i, j]
        return f


class LayerNorm(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = """
        <> mean = sum(j, x[i, j]) / m
        <> scale = 1 / sqrt(sum(j, (x[i, j] - mean)**2) / m + 1e-5)
        out[i, j] = (x[i, j] - mean)*scale*gain[j]
        """
    small, large, gpu = (59, 383), (23003, 769), (70001, 769)
    streams = True

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n, m), gain=draw(m))

    @staticmethod
    def arrays(xp: Any, x: Any, gain: Any) -> Any:
        centred = x - x.mean(1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5) * gain

    @staticmethod
    def torch(torch: Any, x: Any, gain: Any) -> Any:
        return torch.nn.functional.layer_norm(x, gain.shape, gain)

    @staticmethod
    def loops(out: Any, x: Any, gain: Any) -> None:
        m = x.shape[1]
        for i in prange(x.shape[0]):
            total = squares = np.float32(0)
            for j in range(m):
                total += x[i, j]
            mean = total / np.float32(m)
            for j in range(m):
                squares += (x[i, j] - mean) * (x[i, j] - mean)
            scale = np.float32(1 / math.sqrt(squares / m + 1e-5))
            for j in range(m):
                out[i, j] = (x[i, j] - mean) * scale * gain[j]

    @staticmethod
    def halide(hl: Any, x: Any, gain: Any) -> Any:
        f, mean, scale = hl.Func(), hl.Func(), hl.Func()
        i, j, r = hl.Var(), hl.Var(), hl.RDom([(0, x.width())])
        mean[i] = hl.sum(x[r.x, i]) / x.width()
        squares = hl.sum((x[r.x, i] - mean[i]) * (x[r.x, i] - mean[i]))
        scale[i] = 1 / hl.sqrt(squares / x.width() + hl.f32(1e-5))
        f[j, i] = (x[j, i] - mean[i]) * scale[i] * gain[j]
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


class PairEnergy(Case):
    """A sum over all pairs, each taken once."""

    domains = "{[i, j]: 0 <= j < i < n}"
    body = "out = sum((i, j), q[i]*q[j] / (1 + (x[i] - x[j])**2))"
    small, large, gpu = (211,), (4001,), (7001,)

    @staticmethod
    def inputs(draw: Draw, n: int) -> Any:
        return dict(q=draw(n, dtype=np.float64), x=draw(n, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, q: Any, x: Any) -> Any:
        return (q @ (1 / (1 + (x[:, None] - x) ** 2)) @ q - q @ q) / 2

    torch = arrays

    @staticmethod
    def loops(out: Any, q: Any, x: Any) -> None:
        n, total = len(x), 0.0
        for turn in prange(n):
            i = np.int64(turn // 2 if turn % 2 == 0 else n - 1 - turn // 2)
            row = 0.0
            for j in range(i):
                row += q[j] / (1 + (x[i] - x[j]) ** 2)
            total += q[i] * row
        out[()] = total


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


class Horner(Case):
    """A polynomial at many points: a recurrence with no memory traffic inside."""

    domains = "{[i, k]: 0 <= i < n and 0 <= k < m}"
    body = """
        for i
            <> value = 0*x[i]  {id=start}
            for k
                value = value*x[i] + c[k]  {id=step, dep=start}
            end
            out[i] = value  {dep=step}
        end
        """
    small, large, gpu = (2003, 17), (2000003, 41), (30000001, 41)

    @staticmethod
    def inputs(draw: Draw, n: int, m: int) -> Any:
        return dict(x=draw(n, dtype=np.float64), c=draw(m, dtype=np.float64))

    @staticmethod
    def arrays(xp: Any, x: Any, c: Any) -> Any:
        value = xp.zeros_like(x)
        for k in range(len(c)):
            value *= x
            value += c[k]
        return value

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any, c: Any) -> None:
        for block in prange((len(x) + 511) // 512):
            points, values = (
                x[512 * block : 512 * block + 512],
                out[512 * block : 512 * block + 512],
            )
            values[:] = 0
            for k in range(len(c)):
                for i in range(len(points)):
                    values[i] = values[i] * points[i] + c[k]

    @staticmethod
    def halide(hl: Any, x: Any, c: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, c.width())])
        f[i] = hl.f64(0)
        f[i] = f[i] * x[i] + c[r.x]
        return f


class RowArgmax(Case):
    domains = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    body = "<> top, out[i] = argmax(j, abs(x[i, j] - 0.5), j)"
    small, large, gpu = (71, 307), (15013, 2003), (40009, 2003)
    streams = True

    @staticmethod
    def inputs(draw: Draw, *shape: int) -> Any:
        return dict(x=draw(*shape))

    @staticmethod
    def arrays(xp: Any, x: Any) -> Any:
        return abs(x - 0.5).argmax(1)

    torch = arrays

    @staticmethod
    def loops(out: Any, x: Any) -> None:
        for i in prange(x.shape[0]):
            top, place = np.float32(-1), 0
            for j in range(x.shape[1]):
                value = abs(x[i, j] - np.float32(0.5))
                if value > top:
                    top, place = value, j
            out[i] = place

    @staticmethod
    def halide(hl: Any, x: Any) -> Any:
        f, i, r = hl.Func(), hl.Var(), hl.RDom([(0, x.width())])
        f[i] = hl.i64(hl.argmax(hl.abs(x[r.x, i] - hl.f32(0.5)))[0])
        return f
