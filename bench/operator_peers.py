"""GiMMiK, libxsmm, OpenBLAS and cuBLAS on `c = a @ b`. Each function gives a call."""

import ctypes
import functools
import hashlib
import itertools
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.harness import (
    Contender,
    Missing,
    build_folder,
    build_library,
    cupy_contender,
    remembered,
)

Call = Callable[[], Any]

CHUNK = 48

LIBXSMM = """
#include <libxsmm.h>
void* create(int m, int n, int k, int ld, int stream, const REAL* a) {
  libxsmm_init();
  return NAME(create)(m, n, k, k, ld, ld, 1, 0, stream, a);
}
void run(void* handle, long chunks, const REAL* b, long b_step, REAL* c, long c_step) {
#pragma omp parallel for
  for (long chunk = 0; chunk < chunks; ++chunk)
    NAME(execute)(handle, b + chunk * b_step, c + chunk * c_step);
}
"""


def address(array: np.ndarray) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def libxsmm(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, *, stream: bool = False, threads: bool = True
) -> Call:
    """As PyFR calls it: on 48 columns at a time, of a row-major b or of each block in a batch."""
    real, letter = ("double", "d") if a.dtype == np.float64 else ("float", "s")
    flags = [f"-DREAL={real}", f"-DNAME(x)=libxsmm_{letter}fsspmdm_##x"] + ["-fopenmp"] * threads
    library = build_library(LIBXSMM, [*flags, "-lxsmm", "-lxsmmnoblas", "-lm", "-ldl"])
    library.create.restype = ctypes.c_void_p
    width = b.shape[-1]
    if width % CHUNK or (stream and c.ctypes.data % 64):
        raise Missing("it needs whole, aligned chunks of columns")
    handle = library.create(a.shape[0], CHUNK, a.shape[1], width, int(stream), address(a))
    if not handle:
        raise Missing("it has no kernel for this operator")
    chunks, b_step, c_step = (
        (len(b), b[0].size, c[0].size) if b.ndim == 3 else (width // CHUNK, CHUNK, CHUNK)
    )
    long = ctypes.c_long
    return functools.partial(
        library.run,
        ctypes.c_void_p(handle),
        long(chunks),
        address(b),
        long(b_step),
        address(c),
        long(c_step),
    )


def gimmik_kernels(kind: str, a: np.ndarray, width: int, **options: Any) -> list[tuple[str, Any]]:
    import gimmik

    def generate() -> list[tuple[str, Any]]:
        product = getattr(gimmik, kind)(a, aligne=16, n=width, ldb=width, ldc=width)
        return list(product.kernels(a.dtype, sigs=product.sigs, **options))

    if width % 16:
        raise Missing("its aligned kernels need a width that 16 divides")
    digest = hashlib.sha256(a.tobytes()).hexdigest()
    return remembered(f"{gimmik.__version__} {kind} {digest} {a.shape} {width} {options}", generate)


def gimmik_on_cpu(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Call:
    ((source, _),) = gimmik_kernels("COpenMPMatMul", a, b.shape[1])
    flags = ["-O2", "-fopenmp"] + ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
    return functools.partial(build_library(source, flags).gimmik_mm, address(b), address(c))


def openblas(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Call:
    return functools.partial(np.matmul, a, b, out=c)


def cublas(a: np.ndarray, b: Any, c: Any) -> Call:
    import cupy

    return functools.partial(cupy.matmul, cupy.asarray(a), b, out=c)


def tensor_map(layout: dict[str, Any], array: Any) -> Any:
    """The descriptor that the copy engine reads an array through, on the device."""
    import cupy

    room = np.zeros(256, np.uint8)
    descriptor = room[-room.ctypes.data % 128 :][:128]
    float64, rank = 8, layout["rank"]
    status = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
        address(descriptor),
        float64,
        rank,
        ctypes.c_void_p(array.data.ptr),
        (ctypes.c_uint64 * rank)(*layout["global_dim"]),
        (ctypes.c_uint64 * (rank - 1))(*layout["global_stride"]),
        (ctypes.c_uint32 * rank)(*layout["box"]),
        (ctypes.c_uint32 * rank)(*layout["elem_stride"]),
        0,
        0,
        0,
        0,
    )
    if status:
        raise Missing(f"a tensor map cannot be made (error {status})")
    return cupy.asarray(descriptor)


def launcher(source: str, meta: dict[str, Any], b: Any, c: Any) -> Call:
    import cupy

    if ".entry" in source:
        file = build_folder() / f"{hashlib.sha256(source.encode()).hexdigest()}.ptx"
        file.write_text(source)
        module = cupy.RawModule(path=str(file))
    else:
        module = cupy.RawModule(code=source.replace("__global__", 'extern "C" __global__'))
    first = tensor_map(meta["operands"]["b_desc"], b) if "b_desc" in meta["args"] else b
    return functools.partial(
        module.get_function("gimmik_mm"), meta["grid"], meta["block"], (first, c)
    )


def gimmik_on_cuda(a: np.ndarray, b: Any, c: Any) -> Call:
    """The fastest of its CUDA and PTX kernels."""
    import cupy

    capability = divmod(int(cupy.cuda.Device().compute_capability), 10)
    kernels = itertools.chain(
        gimmik_kernels("CUDAMatMul", a, b.shape[1], compute_capability=capability),
        gimmik_kernels(
            "PTXMatMul", a, b.shape[1], compute_capability=capability, smem_max=48 << 10
        ),
    )
    timed = []
    for source, meta in kernels:
        call = launcher(source, meta, b, c)
        call()
        timed.append((cupy_contender(call).seconds(3), call))
    if not timed:
        raise Missing("it has no kernel for this operator")
    return min(timed, key=lambda entry: entry[0])[1]


def gimmik_on_opencl(a: np.ndarray, b: Any, c: Any) -> Call:
    """The fastest of its kernels, on PyOpenCL's arrays."""
    import pyopencl

    timed = []
    for source, meta in gimmik_kernels("OpenCLMatMul", a, b.shape[1]):
        kernel = pyopencl.Program(b.context, source).build().gimmik_mm
        sizes = meta["global_work_size"], meta.get("local_work_size")
        call = functools.partial(kernel, b.queue, *sizes, b.data, c.data)
        call()
        b.queue.finish()
        timed.append((Contender(call, b.queue.finish).seconds(3), call))
    return min(timed, key=lambda entry: entry[0])[1]


def products_on(backend: str) -> dict[str, Callable[..., Call]]:
    if backend == "cuda":
        return {"gimmik": gimmik_on_cuda, "cublas": cublas}
    if backend == "opencl":
        return {"gimmik": gimmik_on_opencl}
    return {
        "gimmik": gimmik_on_cpu,
        "libxsmm": libxsmm,
        "libxsmm nt": functools.partial(libxsmm, stream=True),
        "openblas": openblas,
    }
