"""A case as each peer runs it. All are timed by the host's clock, calls from Python included."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import build_folder, kernel_contender
from bench.timing import Contender, Missing
from bench.unscheduled.case import Case

HALIDE_SCHEDULERS = ("Mullapudi2016", "Adams2019")
Inputs = Mapping[str, Any]


def with_numba(case: type[Case], inputs: Inputs, expected: Any) -> Contender:
    import numba

    numba.config.CACHE_DIR = str(build_folder() / "numba")
    compiled = numba.njit(parallel=True, fastmath=True, cache=True)(case.loops)
    out = np.zeros_like(expected)
    return Contender(functools.partial(compiled, out, **inputs), result=lambda: out)


@functools.cache
def import_halide() -> Any:
    import halide

    for name in HALIDE_SCHEDULERS:
        plugins = Path(halide.__file__).parent.glob(f"lib*/libautoschedule_{name.lower()}.so")
        halide.load_plugin(str(next(plugins)))
    return halide


def with_halide(case: type[Case], inputs: Inputs, expected: Any, scheduler: str) -> Contender:
    hl = import_halide()
    if case.halide is None:
        raise Missing("not written for Halide")
    result = hl.Func()
    made = case.halide(hl, **{name: hl.Buffer(value) for name, value in inputs.items()})
    axes = [hl.Var() for _ in expected.shape]
    if made.has_update_definition():  # Its schedulers cannot tile an output's updates as freely.
        result[tuple(axes)] = made[tuple(axes)]
    else:
        result = made
    result.set_estimates([(0, extent) for extent in reversed(expected.shape)])
    target = hl.get_jit_target_from_environment()
    pipeline = hl.Pipeline(result)
    cores = str(len(os.sched_getaffinity(0)))
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler, {"parallelism": cores}))
    out = np.zeros_like(expected)
    call = pipeline.compile_to_callable([], target)
    return Contender(functools.partial(call, hl.Buffer(out)), result=lambda: out)


def sample(result: Any) -> Any:
    """Up to a million elements from all over an array on the GPU, as a NumPy array."""
    import cupy

    flat = cupy.from_dlpack(result).ravel()
    return flat[:: 1 if flat.size < 2**20 else 127].get()


def sampled(run: Callable[[], Any], finish: Callable[[], Any]) -> Contender:
    def result() -> Any:
        computed = run()
        finish()
        return sample(computed)

    return Contender(run, finish, result)


def with_treadle(queue: Any, knl: Any, inputs: Inputs) -> Contender:
    placed = {name: tr.array.to_device(queue, value) for name, value in inputs.items()}
    _, (out,) = knl(queue, **placed)
    queue.finish()
    first = sample(out)
    return Contender(functools.partial(knl, queue, **placed, out=out), queue.finish, lambda: first)


def with_torch(case: type[Case], inputs: Inputs, *, compiled: bool) -> Contender:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    placed = {name: torch.from_dlpack(value) for name, value in inputs.items()}

    def run(**arguments: Any) -> Any:
        return case.torch(torch, **arguments)

    if compiled:
        torch.compiler.reset()
    function = torch.compile(run, dynamic=False) if compiled else run
    return sampled(functools.partial(function, **placed), torch.cuda.synchronize)


def on_cpu(
    queue: Any, case: type[Case], inputs: Inputs, expected: Any
) -> dict[str, Callable[[], Contender]]:
    return {
        "treadle": lambda: kernel_contender(queue, case.kernel(tr), inputs),
        "numpy": lambda: Contender(functools.partial(case.arrays, np, **inputs)),
        "numba": lambda: with_numba(case, inputs, expected),
        **{
            name: functools.partial(with_halide, case, inputs, expected, name)
            for name in HALIDE_SCHEDULERS
        },
    }


def on_gpu(queue: Any, case: type[Case], inputs: Inputs) -> dict[str, Callable[[], Contender]]:
    """For CuPy's inputs. The results are samples."""
    import cupy

    with_cupy = functools.partial(case.arrays, cupy, **inputs)
    return {
        "treadle": lambda: with_treadle(queue, case.kernel(tr), inputs),
        "cupy": lambda: sampled(with_cupy, cupy.cuda.Device().synchronize),
        "torch": lambda: with_torch(case, inputs, compiled=False),
        "compiled": lambda: with_torch(case, inputs, compiled=True),
    }
