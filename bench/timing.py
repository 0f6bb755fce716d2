"""Checking and timing several ways to do one job, interleaved so that all meet the same noise."""

import math
import random
import statistics
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


class Missing(Exception):
    """A peer that is not installed, or has nothing for this job."""


@dataclass
class Contender:
    """One way to do the job."""

    run: Callable[[], Any]
    """Starts the job once."""
    finish: Callable[[], Any] | None = None
    """Waits for all that `run` started."""
    result: Callable[[], Any] | None = None
    """What the first run computed. Default: what it returned."""
    clock: Callable[[int], float] | None = None
    """The seconds that so many runs take. Default: the host's clock around them and `finish`."""

    def seconds(self, count: int) -> float:
        """The time of one run, in a batch of `count`."""
        if self.clock:
            return self.clock(count) / count
        run = self.run
        start = time.perf_counter()
        for _ in range(count):
            run()
        if self.finish:
            self.finish()
        return (time.perf_counter() - start) / count


Entry = Contender | Callable[[], Contender]
"""A contender, or a function that makes it and may raise ImportError or Missing."""


@dataclass
class Measurement:
    seconds: float | None = None
    error: float | None = None
    """The largest difference from the expected values, over the largest of those."""
    status: str = "ok"
    """Or "missing", "wrong" or "failed"."""
    detail: str = ""


@dataclass(frozen=True)
class Effort:
    rounds: int = 7
    batch_seconds: float = 0.004
    """Short jobs are repeated so that a batch takes about this long."""
    contender_seconds: float = 0.5
    """Slow contenders sit out the rounds after they have taken this long."""


def to_host(value: Any) -> np.ndarray:
    """A NumPy array from one of Treadle, PyOpenCL, CuPy or PyTorch."""
    if hasattr(value, "cpu"):
        value = value.cpu()
    return np.asarray(value.get() if hasattr(value, "get") else value)


def relative_error(got: Any, expected: Any) -> float:
    """The largest error over the largest expected entry; the worst such among named arrays."""
    if isinstance(expected, Mapping):
        return max(relative_error(got[name], want) for name, want in expected.items())
    if isinstance(got, Mapping | tuple) and len(got) == 1:
        (got,) = got.values() if isinstance(got, Mapping) else got
    got, want = to_host(got), np.asarray(expected)
    if got.shape != want.shape:
        return math.inf
    if want.dtype.kind in "biu":
        return 0.0 if np.array_equal(got, want) else math.inf
    error = np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or 1)
    return math.inf if np.isnan(error) else float(error)


def default_tolerance(expected: Any) -> float:
    if isinstance(expected, Mapping):
        return max(map(default_tolerance, expected.values()))
    dtype = np.asarray(expected).dtype
    if dtype.kind in "biu":
        return 0.0
    return {16: 2e-2, 32: 1e-4}.get(np.finfo(dtype).bits, 1e-11)


def check(entry: Entry, expected: Any, tolerance: float) -> tuple[Contender | None, Measurement]:
    """Makes a contender and runs it once. There is none to time unless its result is right."""
    try:
        contender = entry if isinstance(entry, Contender) else entry()
        returned = contender.run()
        if contender.finish:
            contender.finish()
        if expected is None:
            return contender, Measurement()
        error = relative_error(contender.result() if contender.result else returned, expected)
    except (ImportError, Missing) as absence:
        return None, Measurement(status="missing", detail=str(absence))
    except Exception:
        return None, Measurement(status="failed", detail=traceback.format_exc(limit=-2))
    if error > tolerance:
        return None, Measurement(None, error, "wrong", f"error {error:.1e}, past {tolerance:.1e}")
    return contender, Measurement(error=error)


def median_times(contenders: Mapping[str, Contender], effort: Effort) -> dict[str, float]:
    counts: dict[str, int] = {}
    short: dict[str, bool] = {}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for name, contender in contenders.items():
        count = 1
        while (each := contender.seconds(count)) * count < effort.batch_seconds / 8:
            count *= 8
        short[name] = each < effort.contender_seconds / 10
        counts[name] = math.ceil(effort.batch_seconds / each)
        if each > effort.contender_seconds / 4:
            samples[name].append(each)
    order = list(contenders.items())
    for _ in range(effort.rounds):
        random.shuffle(order)  # Each leaves the machine in a state that helps or hurts the next.
        for name, contender in order:
            if sum(samples[name]) * counts[name] > effort.contender_seconds:
                continue
            time.sleep(0.0015)  # Lets the threads of the one before go to sleep.
            # The first run also pays for the dirty cache lines of the one before.
            if short[name]:
                contender.seconds(1 + counts[name] // 8)
            samples[name].append(contender.seconds(counts[name]))
    return {name: statistics.median(times) for name, times in samples.items()}
