"""Every feature through Python, C++ and the command line, at three sizes, beside its peers.

Rows are named FEATURE.SIZE, where the size is tiny, usual or tenfold.
"""

import contextlib
import ctypes
import functools
import math
import re
import statistics
import tempfile
from pathlib import Path

import treadle as tr

from bench.harness import Bench, Contender, build_folder
from bench.sweep.features import FEATURES
from bench.sweep.job import Feature, in_cpp, save_files
from bench.table import Table, is_ours
from bench.timing import Entry

LONG_CALL = 100e-6
PLACEMENTS = 5


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def working_memory(bench: Bench, contender: Contender) -> int:
    """The most that one warm run holds besides its inputs, on the device."""
    pool = tr.MemoryPool.of(bench.queue.context)
    pool.free_held()
    if bench.queue.device.is_gpu:
        contender.seconds(1)
        return pool.held_bytes
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    contender.seconds(1)
    return resident_bytes("VmHWM") - before


def python_over_cpp(bench: Bench, python: Entry, cpp: Entry) -> float:
    """The best times of several placements of the arrays, which alone move a time by a tenth."""
    runs = []
    for _ in range(PLACEMENTS):
        tr.MemoryPool.of(bench.queue.context).free_held()
        runs.append(bench.measure({"python": python, "c++": cpp}, expected=None))
    best = {who: min(run[who].seconds or math.inf for run in runs) for who in runs[0]}
    return best["python"] / best["c++"]


def measure(bench: Bench, table: Table, name: str, feature: Feature, size: int) -> None:
    with tempfile.TemporaryDirectory(dir=build_folder()) as place:
        job = feature.make(bench, size, folder := Path(place))
        save_files(job, folder)
        contenders, memory, gap = dict(job.contenders), None, None
        if job.in_cpp:
            cpp = functools.partial(in_cpp, bench, job.in_cpp, folder)
            contenders["treadle c++"] = in_cpp_once = functools.cache(cpp)
        contenders = {
            who: contenders[who] for who in sorted(contenders, key=lambda who: not is_ours(who))
        }
        results = bench.measure(contenders, expected=job.expected, tolerance=job.tolerance)
        if job.in_cpp and results["treadle c++"].seconds:
            with contextlib.suppress(OSError):
                memory = working_memory(bench, in_cpp_once())
            if results["treadle c++"].seconds > LONG_CALL and "treadle" in contenders:
                gap = python_over_cpp(bench, contenders["treadle"], cpp)
    table.add(name, results, work=size, note="" if memory is None else f"{memory / 1e6:.1f} MB")
    table.rows[-1] |= {"memory": memory, "interfaces": gap}


def summarize_interfaces(table: Table) -> None:
    gaps = {row["name"]: row["interfaces"] for row in table.rows if row["interfaces"]}
    if gaps:
        apart = [f"{name} {gap:.2f}" for name, gap in gaps.items() if abs(gap - 1) > 0.05]
        print(
            f"Python's time over C++'s on {len(gaps)} calls over 100 us: median "
            f"{statistics.median(gaps.values()):.3f}; over 5% apart: {', '.join(apart) or 'none'}"
        )


def run(bench: Bench) -> None:
    table = bench.table("The sweep")
    for name, feature in FEATURES.items():
        sizes = {"tiny": feature.tiny, "usual": feature.usual, "tenfold": 10 * feature.usual}
        for label, size in sizes.items():
            if bench.queue.device.backend in feature.backends and bench.wants(f"{name}.{label}"):
                measure(bench, table, f"{name}.{label}", feature, size)
    summarize_interfaces(table)
