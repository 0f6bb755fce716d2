"""What the checks cost at the call and in the kernel, beside the same kernel without them."""

import functools
import itertools
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, Contender, kernel_contender
from bench.workloads import spmv_csr


def unchecked(knl: Any) -> Any:
    return tr.set_options(knl, enforce_array_accesses_within_bounds=False, skip_arg_checks=True)


def in_kernel(bench: Bench) -> None:
    table = bench.table("Subscripts from data: the CSR workload")
    for name in bench.select(["scheduled", "unscheduled"]):
        plain, scheduled, make_inputs, reference = spmv_csr(tr)
        knl = scheduled if name == "scheduled" else plain
        inputs = make_inputs(np.random.default_rng(0))
        contenders = {
            "treadle": functools.partial(kernel_contender, bench.queue, knl, inputs),
            "unchecked": functools.partial(kernel_contender, bench.queue, unchecked(knl), inputs),
        }
        table.compare(name, contenders, expected=reference(inputs))


def at_the_call(bench: Bench) -> None:
    table = bench.table("A whole call with an assumption and three arrays, checks included")
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "z[i] = x[i] + y[i]", assumptions="n mod 4 = 0")
    for name, count in {"one_size": 1, "eight_sizes_in_turn": 8}.items():
        arrays = [tr.array.zeros(bench.queue, 4 * count, np.float32) for _ in "xyz"]
        views = [[array[: 4 * k + 4] for array in arrays] for k in range(count)]

        def call(turns: Any = itertools.cycle(views)) -> None:  # noqa: B008
            x, y, z = next(turns)
            knl(bench.queue, x=x, y=y, z=z)

        if bench.wants(name):
            table.compare(
                name, {"treadle": lambda: Contender(call, bench.queue.finish)}, expected=None
            )


def run(bench: Bench) -> None:
    in_kernel(bench)
    at_the_call(bench)
