"""Vector types as elements and arguments, and axpy in three types under two schedules.

python examples/vector_types.py [DEVICE]
"""

import sys

import numpy as np
import treadle as tr
from treadle import cltypes

SPREAD = "kernel void spread(float4 value, global float4 *out) { out[get_global_id(0)] = value; }"


def fill(queue: tr.CommandQueue) -> None:
    up = cltypes.make_float4(0, 0, 1, 0)
    filled = tr.array.empty(queue, 100, cltypes.float4).fill(up).get()
    assert filled.dtype == cltypes.float4 and (filled == up).all()
    assert (tr.array.zeros(queue, 100, cltypes.float4).get() == cltypes.zeros_float4()).all()
    print("fill: correct")


def pass_by_value(queue: tr.CommandQueue) -> None:
    value = cltypes.make_float4(1, 2, 3, 4)
    out = np.empty(50000, cltypes.float4)
    buffer = tr.Buffer(queue.context, tr.mem_flags.WRITE_ONLY, out.nbytes)
    tr.Program(queue.context, SPREAD).build().spread(queue, out.shape, None, value, buffer)
    tr.enqueue_copy(queue, out, buffer).wait()
    assert (out == value).all()
    print("a vector argument of a hand-written kernel: correct")


def for_cores(knl: tr.Kernel) -> tr.Kernel:
    knl = tr.split_iname(knl, "i", 65536, outer_tag="g.0", slabs=(0, 1))
    return tr.split_iname(knl, "i_inner", 16, inner_tag="unr")


def for_work_items(knl: tr.Kernel) -> tr.Kernel:
    knl = tr.split_iname(knl, "i", 1024, outer_tag="g.0", slabs=(0, 1))
    return tr.split_iname(knl, "i_inner", 256, outer_tag="unr", inner_tag="l.0")


def axpy(queue: tr.CommandQueue, size: int = 300007) -> None:
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "z[i] = a*x[i] + b*y[i]", name="axpy")
    generator = tr.clrandom.PhiloxGenerator(seed=0)
    cases = {
        "float32": (np.float32(5), np.float32(7)),
        "complex64": (np.complex64(5 + 1j), np.complex64(7)),
        "float4": (cltypes.make_float4(1, 2, 3, 4), cltypes.make_float4(6, 7, 8, 9)),
    }
    for name, (a, b) in cases.items():
        x, y = (generator.uniform(queue, size, a.dtype) for _ in "xy")
        want = lanes(a) * lanes(x.get()) + lanes(b) * lanes(y.get())
        for schedule in (for_cores, for_work_items):
            _, (z,) = schedule(knl)(queue, a=a, x=x, b=b, y=y)
            np.testing.assert_allclose(lanes(z.get()), want, rtol=1e-5)
            print(f"axpy in {name}, {schedule.__name__}: correct")


def lanes(values: np.ndarray) -> np.ndarray:
    """NumPy computes with the lanes of a vector only along an axis."""
    if values.dtype != cltypes.float4:
        return values
    return values.reshape(-1).view(np.float32).reshape(-1, 4)


def main(device: str | None = None) -> None:
    queue = tr.CommandQueue(device)
    fill(queue)
    if queue.device.backend == "opencl":
        pass_by_value(queue)
    axpy(queue)


if __name__ == "__main__":
    main(*sys.argv[1:])
