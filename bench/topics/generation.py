"""How long building and generating take, beside loopy, and how long until a first result."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench import fresh_process, loopy_peer
from bench.harness import Bench, Contender
from bench.timing import Measurement
from bench.workloads import WORKLOADS


def unrolled_product(lp: Any) -> str:
    knl = lp.make_kernel(
        "{[i,j,k]: 0<=i,j,k<16}", "c[i,j] = sum(k, a[i,k]*b[k,j])", lang_version=(2018, 2)
    )
    knl = lp.tag_inames(lp.add_dtypes(knl, {"a,b": np.float64}), "i:unr, j:unr, k:unr")
    return lp.generate_code_v2(knl).device_code()


def beside_loopy(job: Any) -> dict[str, Any]:
    def with_loopy() -> Contender:
        lp = loopy_peer.import_loopy()
        lp.set_caching_enabled(False)
        return Contender(functools.partial(job, lp))

    return {"treadle": Contender(functools.partial(job, tr)), "loopy": with_loopy}


def in_fresh_process(cache: str, *arguments: str) -> tuple[Measurement, int]:
    """Runs a job of `fresh_process` with every cache in the folder `cache`."""
    folders = dict.fromkeys(["TREADLE_CACHE_DIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR"], cache)
    done = subprocess.run(
        [sys.executable, "-m", "bench.fresh_process", *arguments],
        cwd=Path(fresh_process.__file__).parents[1],
        env=os.environ | folders,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        status = "missing" if "ModuleNotFoundError" in done.stderr else "failed"
        return Measurement(status=status, detail=done.stderr.strip().rpartition("\n")[2]), 0
    seconds, memory = done.stdout.split()[-2:]
    return Measurement(float(seconds)), int(memory)


def from_cold(*arguments: str) -> tuple[Measurement, int]:
    with tempfile.TemporaryDirectory() as cache:
        return in_fresh_process(cache, *arguments)


def median_of(runs: list[tuple[Measurement, int]]) -> tuple[Measurement, int]:
    return sorted(runs, key=lambda run: run[0].seconds or 0)[len(runs) // 2]


def scaling(bench: Bench) -> None:
    table = bench.table("Many statements")
    for row in bench.select(["scale_fem_like", "scale_array_chain"]):
        name = row.removeprefix("scale_")
        (small, _), (large, memory) = (
            median_of([from_cold("treadle", "generate", name, count) for _ in range(3)])
            for count in ("1000", "10000")
        )
        note = f"{memory / 1e6:.0f} MB"
        if small.seconds and large.seconds:
            note += f", {large.seconds / small.seconds:.1f} times as long as 1,000"
        table.add(f"{name} 1,000", {"treadle": small})
        table.add(f"{name} 10,000", {"treadle": large}, note=note)


def warm_start(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as cache:
        runs = [in_fresh_process(cache, "treadle", "start", "axpy_gpu") for _ in range(6)]
    median, _ = median_of(runs[1:])
    bench.table("A new process with a warm cache, after NumPy's import").add(
        "warm_start", {"treadle": median}
    )


def run(bench: Bench) -> None:
    table = bench.table("Building and generating, caches off")
    for name in bench.select(WORKLOADS):
        table.compare(
            name, beside_loopy(functools.partial(fresh_process.generate, name=name)), expected=None
        )
    if bench.wants("unrolled"):
        bench.table("A fully unrolled 16x16x16 product").compare(
            "unrolled", beside_loopy(unrolled_product), expected=None
        )
    if bench.check_only:
        return
    scaling(bench)
    table = bench.table("From a cold cache to the first result on the CPU")
    for row in bench.select(f"cold_{name}" for name in WORKLOADS):
        name = row.removeprefix("cold_")
        table.add(
            row, {who: from_cold(who, "first_result", name)[0] for who in ("treadle", "loopy")}
        )
    if bench.wants("warm_start"):
        warm_start(bench)
