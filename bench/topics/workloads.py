"""The 15 workloads, with their schedules and without, beside loopy."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import treadle as tr

from bench import loopy_peer, workloads
from bench.harness import Bench, Contender, cupy_contender, kernel_contender, remembered
from bench.workloads import WORKLOADS, Arrays, Workload

LARGE_AXPY = "axpy_large"
LARGE_LENGTH = 80 * 2**20


def loopy_contenders(
    bench: Bench, name: str, build: Callable[[Any], Workload], inputs: Arrays
) -> dict[str, Callable[[], Contender]]:

    def key() -> str:
        return f"{loopy_peer.import_loopy().VERSION} {name} {inspect.getsource(workloads)}"

    @functools.cache
    def kernels() -> tuple[Any, Any]:
        return remembered(key(), lambda: build(loopy_peer.import_loopy())[:2])

    def on_cuda() -> Contender:
        program = remembered(f"cuda {key()}", lambda: loopy_peer.generate_cuda(kernels()[1]))
        return loopy_peer.on_cuda(program, inputs)

    if bench.is_cuda:  # With no schedule, loopy would use one thread of the GPU.
        return {"loopy": on_cuda}
    return {
        "loopy": lambda: loopy_peer.on_opencl(kernels()[1], inputs),
        "loopy plain": lambda: loopy_peer.on_opencl(kernels()[0], inputs),
    }


def measure(bench: Bench, name: str, build: Callable[[Any], Workload]) -> dict[str, Any]:
    unscheduled, scheduled, make_inputs, reference = build(tr)
    inputs = make_inputs(np.random.default_rng(0))

    def treadle(knl: Any) -> Contender:
        contender = kernel_contender(bench.queue, knl, inputs)
        if bench.is_cuda:  # By device events, as loopy's CUDA is.
            return cupy_contender(contender.run, contender.result, bench.queue)
        return contender

    contenders = {
        "treadle": lambda: treadle(scheduled),
        "treadle auto": lambda: treadle(unscheduled),
        **loopy_contenders(bench, name, build, inputs),
    }
    return bench.measure(contenders, expected=reference(inputs))


def run(bench: Bench) -> None:
    same = bench.table("Same schedule")
    automatic = bench.table("No schedule, beside loopy's better version")
    rows = {}
    for name in bench.select(WORKLOADS):
        rows[name] = measure(bench, name, WORKLOADS[name])
        same.add(name, {who: rows[name][who] for who in ("treadle", "loopy")})
    for name, row in rows.items():
        automatic.add(name, {who: m for who, m in row.items() if who != "treadle"})

    if bench.wants(LARGE_AXPY):
        work = 3 * 4 * LARGE_LENGTH
        row = measure(bench, LARGE_AXPY, functools.partial(WORKLOADS["axpy_gpu"], n=LARGE_LENGTH))
        seconds = row["treadle"].seconds
        note = f"{work / seconds / bench.copy_bandwidth:.0%} of a copy" if seconds else ""
        bench.table("Past the caches", "GB/s").add(LARGE_AXPY, row, work=work, note=note)
