"""Jobs that need a process of their own. Each prints its seconds and its peak memory in bytes.

python -m bench.fresh_process MODULE JOB WORKLOAD [STATEMENTS]
"""

import importlib
import resource
import sys
import time
import warnings
from typing import Any

import numpy as np

from bench.workloads import WORKLOADS, check


def generate(lp: Any, name: str, **sizes: int) -> float:
    """Builds a workload with its schedule, and generates its source."""
    start = time.perf_counter()
    lp.generate_code_v2(WORKLOADS[name](lp, **sizes)[1]).device_code()
    return time.perf_counter() - start


def first_result(lp: Any, name: str, **sizes: int) -> float:
    """Builds a workload, opens the device, compiles and runs once. Making inputs is not counted."""
    start = time.perf_counter()
    _, scheduled, make_inputs, reference = WORKLOADS[name](lp, **sizes)
    built = time.perf_counter()
    inputs = make_inputs(np.random.default_rng(0))
    expected = reference(inputs)
    ready = time.perf_counter()
    if lp.__name__ == "loopy":
        cl = importlib.import_module("pyopencl")
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    else:
        queue = lp.CommandQueue("cpu")
    _, outputs = scheduled(queue, **inputs)
    seconds = time.perf_counter() - ready + built - start
    check(outputs, expected)
    return seconds


def main(module: str, job: str, name: str, statements: str = "") -> None:
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    lp = importlib.import_module(module)
    importing = time.perf_counter() - start
    sizes = {"statements": int(statements)} if statements else {}
    if job == "generate":
        seconds = generate(lp, name, **sizes)
    elif job == "first_result":
        seconds = first_result(lp, name, **sizes)
    else:
        seconds = importing + first_result(lp, name, n=1000)
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
