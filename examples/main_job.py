"""Schedules axpy and a matrix product, runs them on the best device, checks and times them.

python examples/main_job.py [DEVICE]
"""

import sys
import time
from typing import Any

import numpy as np
import treadle as tr


def axpy() -> tr.Kernel:
    """Each group takes 1024 elements, four for each of its 256 work items."""
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "z[i] = a*x[i] + b*y[i]", name="axpy")
    knl = tr.split_iname(knl, "i", 1024, outer_tag="g.0", slabs=(0, 1))
    return tr.split_iname(knl, "i_inner", 256, outer_tag="unr", inner_tag="l.0")


def product(size: int) -> tr.Kernel:
    """MAGMA's plan: 64 x 64 for a group, staged in local memory, and 4 x 4 for a work item."""
    knl = tr.make_kernel(
        f"{{[i, j, k]: 0 <= i, j, k < {size}}}",
        "c[i, j] = sum(k, a[i, k]*b[k, j])",
        name="product",
    )
    for axis, loop in enumerate("ji"):
        knl = tr.split_iname(knl, loop, 64, outer_tag=f"g.{axis}")
        knl = tr.split_iname(knl, f"{loop}_inner", 4, outer_tag=f"l.{axis}", inner_tag="ilp")
    knl = tr.split_iname(knl, "k", 16)
    knl = tr.add_prefetch(knl, "a", "i_inner, k_inner", default_tag="l.auto")
    return tr.add_prefetch(knl, "b", "k_inner, j_inner", default_tag="l.auto")


def check_and_time(queue: tr.CommandQueue, knl: tr.Kernel, want: np.ndarray, **args: Any) -> float:
    """Gives the seconds that one call takes, with its arrays already on the device."""
    for name, value in args.items():
        args[name] = tr.array.to_device(queue, value) if isinstance(value, np.ndarray) else value
    _, (result,) = knl(queue, **args)
    np.testing.assert_allclose(result.get(), want, rtol=1e-4)
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < 0.2:
        for _ in range(10):
            knl(queue, **args)
        queue.finish()
        calls += 10
    return (time.perf_counter() - start) / calls


def main(device: str | None = None) -> None:
    queue = tr.CommandQueue(device)
    print(f"device: {queue.device.id} ({queue.device.name})")
    rng = np.random.default_rng(0)

    x, y = rng.random((2, 80 * 2**20 if queue.device.is_gpu else 3145182), np.float32)
    seconds = check_and_time(queue, axpy(), 5 * x + 7 * y, a=5, x=x, b=7, y=y)
    rate = 3 * x.nbytes / seconds / 1e9
    print(f"axpy, {x.size} floats: correct, {seconds * 1e3:.3f} ms, {rate:.1f} GB/s")

    size = 4096 if queue.device.is_gpu else 512
    a, b = rng.random((2, size, size), np.float32)
    seconds = check_and_time(queue, product(size), a @ b, a=a, b=b)
    rate = 2 * size**3 / seconds / 1e9
    print(f"product, {size} x {size}: correct, {seconds * 1e3:.3f} ms, {rate:.1f} GFLOP/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
