"""Hand-written OpenCL sums beside the generated kernel, in entries a second.

python examples/vector_sums.py [DEVICE] [ENTRIES]
"""

import functools
import sys
import time
from pathlib import Path

import numpy as np
import treadle as tr


def main(device: str = "opencl", entries: str = "1000003") -> None:
    queue = tr.CommandQueue(device)
    size = int(entries)
    a, b = (tr.clrandom.rand(queue, size, np.float32) for _ in "ab")
    c = tr.array.empty_like(a)

    generated = tr.make_kernel("{[i]: 0 <= i < n}", "c[i] = a[i] + b[i]")
    sums = {"generated": functools.partial(generated, queue, a=a, b=b, c=c)}
    if queue.device.backend == "opencl":
        source = Path(__file__).with_suffix(".cl").read_text()
        for kernel in tr.Program(queue.context, source).build().all_kernels():
            arguments = (a.data, b.data, c.data, np.int32(size))
            sums[kernel.function_name] = functools.partial(kernel, queue, (1,), (1,), *arguments)

    for name, run in sums.items():
        c.fill(0)
        run()
        np.testing.assert_array_equal(c.get(), a.get() + b.get())
        start = time.perf_counter()
        for _ in range(5):
            run()
        queue.finish()
        print(f"{name}: correct, {5 * size / (time.perf_counter() - start) / 1e6:.0f} M entries/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
