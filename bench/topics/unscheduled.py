"""Kernels with no schedule, beside NumPy, Numba and Halide, or CuPy, PyTorch and torch.compile."""

import inspect
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, kernel_contender
from bench.unscheduled import held_out, peers, studied
from bench.unscheduled.case import Case, Draw

GROUPS = {"studied": studied, "held out": held_out}


def cases_of(module: Any) -> list[type[Case]]:
    defined = (value for value in vars(module).values() if inspect.isclass(value))
    return [value for value in defined if issubclass(value, Case) and value is not Case]


def reference(bench: Bench, case: type[Case], inputs: dict[str, Any]) -> Any:
    if not bench.is_cuda:
        return np.asarray(case.arrays(np, **inputs))
    import cupy

    return case.arrays(cupy, **{name: cupy.asarray(value) for name, value in inputs.items()}).get()


def measure(bench: Bench, case: type[Case], size: str) -> tuple[dict[str, Any], str]:
    sizes = case.small if size == "small" else case.gpu if bench.is_cuda else case.large
    inputs = case.inputs(Draw(), *sizes)
    expected = reference(bench, case, inputs)
    contenders = {
        "treadle": lambda: kernel_contender(bench.queue, case.kernel(tr), inputs),
        **(peers.on_gpu(case, inputs) if bench.is_cuda else peers.on_cpu(case, inputs, expected)),
    }
    row = bench.measure(contenders, expected=expected, tolerance=case.tolerance)
    seconds = row["treadle"].seconds
    if not (seconds and case.streams and size == "large"):
        return row, ""
    moved = expected.nbytes + sum(value.nbytes for value in inputs.values())
    return row, f"{moved / seconds / bench.copy_bandwidth:.0%} of a copy"


def run(bench: Bench) -> None:
    table = bench.table("No schedule")
    rows = {}
    for group, module in GROUPS.items():
        for case in cases_of(module):
            for size in ("small", "large"):
                name = f"{case.__name__}.{size}"
                if bench.wants(name):
                    row, note = measure(bench, case, size)
                    rows[name] = (group, row)
                    table.add(
                        name, {who: m for who, m in row.items() if who != "compiled"}, note=note
                    )
    for group in GROUPS:
        table.summarize(group, {name for name in rows if rows[name][0] == group}.__contains__)
    if bench.is_cuda:
        compiled = bench.table("No schedule, beside torch.compile")
        for name, (_, row) in rows.items():
            compiled.add(name, {who: row[who] for who in ("treadle", "compiled")})
