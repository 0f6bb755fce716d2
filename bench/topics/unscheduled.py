"""Kernels with no schedule, beside NumPy, Numba and Halide, or CuPy, PyTorch and torch.compile."""

import importlib
import inspect
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Bench, kernel_contender
from bench.table import show_seconds
from bench.timing import Entry
from bench.unscheduled import held_out, peers, solvers, studied
from bench.unscheduled.case import Case, Draw

GROUPS = {"studied": studied, "solvers": solvers, "held out": held_out}


def cases_of(module: Any) -> list[type[Case]]:
    defined = (value for value in vars(module).values() if inspect.isclass(value))
    return [value for value in defined if issubclass(value, Case) and value is not Case]


def share_of_limit(bench: Bench, treadle: Entry, moved: int, written: int) -> str:
    """Beside a copy of as many bytes, or a sum if little is written. Both are timed in turn, since
    a processor shares its caches and memory with others."""
    name, body = ("sum", "y = sum(i, x[i])") if 8 * written < moved else ("copy", "y[i] = x[i]")
    x = np.ones(moved // (8 if name == "sum" else 16))
    plain = kernel_contender(bench.queue, tr.make_kernel("{[i]: 0<=i<n}", body), {"x": x})
    own, limit = bench.measure({"treadle": treadle, name: plain}, expected=None).values()
    return f"{limit.seconds / own.seconds:.0%} of a {name}" if own.seconds and limit.seconds else ""


def measure(bench: Bench, case: type[Case], size: str) -> tuple[dict[str, Any], str]:
    xp = importlib.import_module("cupy" if bench.is_cuda else "numpy")
    sizes = case.small if size == "small" else case.gpu if bench.is_cuda else case.large
    inputs = case.inputs(Draw(xp), *sizes)
    result = xp.asarray(case.arrays(xp, **inputs))
    if bench.is_cuda:
        expected, contenders = peers.sample(result), peers.on_gpu(bench.queue, case, inputs)
    else:
        expected, contenders = result, peers.on_cpu(bench.queue, case, inputs, result)
    row = bench.measure(contenders, expected=expected, tolerance=case.tolerance)
    seconds = row["treadle"].seconds
    if not (seconds and case.streams and size == "large"):
        return row, ""
    moved = result.nbytes + sum(value.nbytes for value in inputs.values())
    if bench.is_cuda:
        return row, f"{moved / seconds / bench.copy_bandwidth:.0%} of a copy"
    return row, share_of_limit(bench, contenders["treadle"], moved, result.nbytes)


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
                    eager = {who: m for who, m in row.items() if who != "compiled"}
                    if row.get("compiled") and row["compiled"].seconds:
                        note += f" (torch.compile: {show_seconds(row['compiled'].seconds)})"
                    table.add(name, eager, note=note)
    for group in GROUPS:
        table.summarize(group, {name for name in rows if rows[name][0] == group}.__contains__)
    if bench.is_cuda:
        compiled = bench.table("No schedule, beside torch.compile")
        for name, (_, row) in rows.items():
            compiled.add(name, {who: row[who] for who in ("treadle", "compiled")})
