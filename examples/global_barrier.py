"""Transposes a matrix, waits for all groups at a global barrier, and doubles the result.

python examples/global_barrier.py [DEVICE]
"""

import sys

import numpy as np
import treadle as tr


def tile(knl: tr.Kernel, iname: str, axis: int) -> tr.Kernel:
    return tr.split_iname(knl, iname, 2, outer_tag=f"g.{axis}", inner_tag=f"l.{axis}")


def main(device: str | None = None) -> None:
    queue = tr.CommandQueue(device)
    knl = tr.make_kernel(
        "{[i, j, row, column]: 0 <= i, j, row, column < n}",
        """
        out[j, i] = a[i, j]  {id=flip}
        out[row, column] = 2*out[row, column]  {id=scale}
        """,
    )
    knl = tr.add_barrier(knl, "id:flip", "id:scale")
    serial = tile(tile(knl, "i", 0), "j", 1)
    # Each launch has its own grid, so the second may use any axes.
    parallel = tile(tile(serial, "row", 2), "column", 3)

    a = np.random.default_rng(0).normal(size=(16, 16))
    for name, variant in [("serial", serial), ("parallel", parallel)]:
        _, (out,) = variant(queue, a=a)
        error = np.linalg.norm(out - 2 * a.T)
        print(f"{name} second phase: error {error}")
        assert error == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
