"""loopy as a contender: through PyOpenCL, or its generated CUDA launched by CuPy."""

import functools
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.harness import cupy_contender, executor_contender
from bench.timing import Contender, Missing


@functools.cache
def import_loopy() -> Any:
    import loopy

    warnings.filterwarnings("ignore", category=loopy.diagnostic.LoopyWarning)
    warnings.filterwarnings("ignore", module="loopy|pyopencl")
    return loopy


@functools.cache
def opencl_queue() -> Any:
    import pyopencl as cl

    try:
        context = cl.create_some_context(interactive=False)
    except (cl.Error, RuntimeError) as error:
        raise Missing(f"no OpenCL device: {error}") from error
    print(f"loopy runs on {context.devices[0].platform.version[:40]}")
    return cl.CommandQueue(context)


def on_opencl(knl: Any, arguments: Mapping[str, Any]) -> Contender:
    import pyopencl.array
    import pyopencl.tools

    queue = opencl_queue()
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
    executor = functools.partial(knl.executor(queue.context), allocator=pool)
    return executor_contender(executor, queue, arguments, pyopencl.array.to_device)


@dataclass
class CudaProgram:
    """Sizes and shapes are expressions of the kernel's parameters."""

    source: str
    launches: list[tuple[str, list[str], Any, Any]]
    """The function, its arguments, the grid and the block."""
    variables: dict[str, tuple[np.dtype, Any]]
    """Each type and shape. A value has no shape."""


def generate_cuda(knl: Any) -> CudaProgram:
    lp = import_loopy()
    from loopy.schedule import CallKernel, get_insn_ids_for_block_at
    from loopy.schedule.tools import get_subkernel_arg_info
    from loopy.target import DummyHostASTBuilder

    # Otherwise loopy generates only the first launch for CUDA.
    DummyHostASTBuilder.can_implement_conditionals = True
    unit = lp.linearize(lp.preprocess_kernel(knl.copy(target=lp.CudaTarget())))
    kernel = unit.default_entrypoint
    launches = []
    for index, item in enumerate(kernel.linearization):
        if isinstance(item, CallKernel):
            statements = get_insn_ids_for_block_at(kernel.linearization, index)
            grid, block = kernel.get_grid_sizes_for_insn_ids_as_exprs(
                statements, unit.callables_table
            )
            names = list(get_subkernel_arg_info(kernel, item.kernel_name).passed_names)
            launches.append((item.kernel_name, names, grid, block))
    passed = {name: kernel.get_var_descriptor(name) for _, names, *_ in launches for name in names}
    variables = {n: (v.dtype.numpy_dtype, getattr(v, "shape", None)) for n, v in passed.items()}
    return CudaProgram(lp.generate_code_v2(unit).device_code(), launches, variables)


def solve_sizes(program: CudaProgram, arguments: Mapping[str, Any]) -> dict[str, int]:
    """Finds each size from an extent of the form `size + constant`."""
    import pymbolic
    from loopy.symbolic import get_dependencies

    sizes = {}
    for name, (_, shape) in program.variables.items():
        if shape and name in arguments:
            for extent, length in zip(shape, arguments[name].shape, strict=True):
                for size in get_dependencies(extent):
                    sizes[size] = length - pymbolic.evaluate(extent, {size: 0})
    return sizes


def on_cuda(program: CudaProgram, arguments: Mapping[str, Any]) -> Contender:
    import cupy
    import pymbolic

    sizes = solve_sizes(program, arguments)

    def resolve(extents: Any) -> tuple[int, ...]:
        return tuple(int(pymbolic.evaluate(extent, sizes)) for extent in extents)

    values = {}
    for name, (dtype, shape) in program.variables.items():
        if shape is None:
            values[name] = dtype.type((sizes | dict(arguments))[name])
        elif name in arguments:
            values[name] = cupy.asarray(arguments[name])
        else:
            values[name] = cupy.empty(resolve(shape), dtype)
    # loopy marks a global temporary's pointer with the qualifier of a function.
    module = cupy.RawModule(code=re.sub(r"(?<=[(,]) ?__global__ ", " ", program.source))
    launches = [
        functools.partial(
            module.get_function(function),
            resolve(grid) or (1,),
            resolve(block) or (1,),
            tuple(values[name] for name in names),
        )
        for function, names, grid, block in program.launches
    ]

    def run() -> None:
        for launch in launches:
            launch()

    return cupy_contender(run, lambda: values)
