"""What a warm call from Python costs on a tiny kernel, beside loopy's executor."""

import functools
from typing import Any

import numpy as np
import treadle as tr

from bench import loopy_peer
from bench.harness import Bench, Contender, kernel_contender


def doubling(lp: Any) -> Any:
    knl = lp.make_kernel("{[i]: 0<=i<n}", "y[i] = 2*x[i]", name="twice", lang_version=(2018, 2))
    return lp.set_options(lp.add_dtypes(knl, {"x": np.float64}), return_dict=True)


def run(bench: Bench) -> None:
    table = bench.table("A warm call")
    x = np.random.default_rng(0).random(16)

    def loopy_on_numpy() -> Contender:
        queue = loopy_peer.opencl_queue()
        executor = doubling(loopy_peer.import_loopy()).executor(queue.context)
        return on_numpy(executor, queue)

    def on_numpy(knl: Any, queue: Any) -> Contender:
        y = np.empty_like(x)
        return Contender(functools.partial(knl, queue, x=x, y=y), queue.finish, lambda: y)

    rows = {
        "device_arrays": {
            "treadle": lambda: kernel_contender(bench.queue, doubling(tr), {"x": x}),
            "loopy": lambda: loopy_peer.on_opencl(doubling(loopy_peer.import_loopy()), {"x": x}),
        },
        "numpy_arrays": {
            "treadle": lambda: on_numpy(doubling(tr), bench.queue),
            "loopy": loopy_on_numpy,
        },
    }
    for name in bench.select(rows):
        table.compare(name, rows[name], expected=2 * x)
