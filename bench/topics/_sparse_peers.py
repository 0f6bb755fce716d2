"""MKL's and cuSPARSE's sparse products, through ctypes."""

import ctypes
import ctypes.util
import functools
import sys
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench.harness import Contender, Missing, cupy_contender


def succeed(status: int) -> None:
    if status:
        raise Missing(f"the library answered with status {status}")


def load(name: str, places: list[Path]) -> ctypes.CDLL:
    found = [str(path) for place in places for path in sorted(place.glob(f"lib{name}.so*"))]
    path = found[0] if found else ctypes.util.find_library(name)
    if not path:
        raise Missing(f"lib{name} is not installed")
    return ctypes.CDLL(path)


@functools.cache
def mkl() -> ctypes.CDLL:
    return load("mkl_rt", [Path(sys.prefix, "lib")])


class Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diagonal", c_int))


@functools.cache
def scalar_type(dtype: np.dtype[Any]) -> Any:
    """MKL's form of a number, passed by value."""
    real = ctypes.c_float if np.finfo(dtype).bits == 32 else ctypes.c_double
    parts = {"_fields_": (("real", real), ("imag", real))}
    return type("Complex", (ctypes.Structure,), parts) if dtype.kind == "c" else real


class MklMatrix:
    """A CSR matrix after MKL's optimise step, with a hint of many products."""

    PLAIN = 10
    GENERAL = Description(20, 40, 50)

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.letter = {"f": "s", "d": "d", "F": "c", "D": "z"}[matrix.dtype.char]
        self.handle = c_void_p()
        arrays = matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data
        create = mkl()[f"mkl_sparse_{self.letter}_create_csr"]
        succeed(create(byref(self.handle), 0, *matrix.shape, *map(address, arrays)))
        weakref.finalize(self, mkl().mkl_sparse_destroy, self.handle)
        succeed(mkl().mkl_sparse_set_mv_hint(self.handle, self.PLAIN, self.GENERAL, 100_000))
        succeed(mkl().mkl_sparse_optimize(self.handle))

    def contender(self, x: np.ndarray) -> Contender:
        y = np.zeros(self.matrix.shape[0], x.dtype)
        number = scalar_type(x.dtype)
        product = mkl()[f"mkl_sparse_{self.letter}_mv"]
        start = self.PLAIN, number(1), self.handle, self.GENERAL
        run = functools.partial(product, *start, address(x), number(0), address(y))
        return Contender(run, result=lambda held=(self, x): y)  # type: ignore[misc]


def address(array: Any) -> c_void_p:
    return c_void_p(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


@functools.cache
def cusparse() -> tuple[ctypes.CDLL, c_void_p]:
    import cupy

    handle = c_void_p(cupy.cuda.device.get_cusparse_handle())
    maps = Path("/proc/self/maps").read_text().split()
    return load(
        "cusparse", [Path(path).parent for path in maps if "libcusparse.so" in path]
    ), handle


CUDA_TYPES = {"f": 0, "d": 1, "F": 4, "D": 5}
INT32 = 2


def cusparse_csr(matrix: Any, x: np.ndarray, algorithm: int) -> Contender:
    """`algorithm` is 1 or 2, as in CUSPARSE_SPMV_CSR_ALG1."""
    import cupy

    arrays = [cupy.asarray(array) for array in (matrix.indptr, matrix.indices, matrix.data)]
    sizes = map(c_int64, (*matrix.shape, matrix.nnz))
    handle, kind = c_void_p(), CUDA_TYPES[x.dtype.char]
    create = cusparse()[0].cusparseCreateCsr
    succeed(create(byref(handle), *sizes, *map(address, arrays), INT32, INT32, 0, kind))
    return _cusparse_product(handle, arrays, matrix.shape[0], x, 1 + algorithm)


def cusparse_sell(matrix: Any, x: np.ndarray) -> Contender:
    import cupy

    lengths = np.diff(matrix.indptr)
    if 32 * np.maximum.reduceat(lengths, range(0, len(lengths), 32)).sum() > 5 * matrix.nnz:
        raise Missing("sliced ELL would be mostly padding")
    csr = matrix.indptr, matrix.indices, matrix.data
    _, columns, offsets, _, values = tr.sparse.csr_to_sell(matrix.shape[0], *csr, 32)
    arrays = [cupy.asarray(array) for array in (offsets, columns, values)]
    arrays[1][arrays[2] == 0] = -1
    sizes = map(c_int64, (*matrix.shape, matrix.nnz, values.size, 32))
    handle, kind = c_void_p(), CUDA_TYPES[x.dtype.char]
    create = cusparse()[0].cusparseCreateSlicedEll
    succeed(create(byref(handle), *sizes, *map(address, arrays), INT32, INT32, 0, kind))
    return _cusparse_product(handle, arrays, matrix.shape[0], x, 0)


def _cusparse_product(
    matrix: c_void_p, held: list[Any], rows: int, x: np.ndarray, algorithm: int
) -> Contender:
    import cupy

    library, session = cusparse()
    kind = CUDA_TYPES[x.dtype.char]
    vectors, handles = [cupy.asarray(x), cupy.zeros(rows, x.dtype)], [c_void_p(), c_void_p()]
    for handle, array in zip(handles, vectors, strict=True):
        succeed(
            library.cusparseCreateDnVec(byref(handle), c_int64(len(array)), address(array), kind)
        )
    one, zero = np.ones(1, x.dtype), np.zeros(1, x.dtype)
    call = session, 0, address(one), matrix, handles[0], address(zero), handles[1], kind, algorithm
    size = c_size_t()
    succeed(library.cusparseSpMV_bufferSize(*call, byref(size)))
    scratch = cupy.empty(size.value + 1, np.uint8)
    if hasattr(library, "cusparseSpMV_preprocess"):
        library.cusparseSpMV_preprocess(*call, address(scratch))
    held += [vectors[0], one, zero, scratch]
    run = functools.partial(library.cusparseSpMV, *call, address(scratch))
    return cupy_contender(run, lambda held=held: vectors[1])  # type: ignore[misc]
