"""Sparse matrices on a device, and the conversion of CSR to sliced ELLPACK."""

from __future__ import annotations

import functools
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle import _core
from treadle.diagnostic import error

__all__ = ["Matrix", "csr_to_sell"]

Array = NDArray[Any]


def csr_to_sell(
    n_row: int, rowptr: ArrayLike, colidx: ArrayLike, val: ArrayLike, slice_height: int = 4
) -> tuple[int, Array, Array, Array, Array]:
    """Converts CSR to sliced ELLPACK: `(slice_count, colidx, sliceptr, slicecol, val)`.

    Each element of `colidx` and `val` is one column of a slice: a vector such as `int4` or `float4`
    where there is such a type, and otherwise a row of a two-dimensional array. `sliceptr` and
    `slicecol` count the entries and the columns before each slice, and in all.
    """
    count, columns, sliceptr, slicecol, values = _core.csr_to_sell(
        operator.index(n_row), rowptr, colidx, val, operator.index(slice_height)
    )
    return count, columns, sliceptr, slicecol, values


class Matrix:
    """A sparse matrix on a queue's device, stored so that products move few bytes.

    `matrix` is any SciPy sparse matrix, the path of a Matrix Market file, a dense array, or arrays
    as SciPy takes them: `(values, colidx, rowptr)` or `(values, (rowidx, colidx))`, with `shape`.
    SciPy's solvers take it as a linear operator. `target`, such as "sm_90", chooses the storage
    and the schedule as for another device.
    """

    __array_ufunc__ = None  # Makes NumPy leave `x @ matrix` to `__rmatmul__`.
    ndim = 2

    def __init__(
        self,
        queue: Any,
        matrix: Any,
        shape: tuple[int, int] | None = None,
        *,
        target: str | None = None,
    ) -> None:
        self._stored = _convert((queue, target), matrix, shape)
        if shape is not None and tuple(shape) != self.shape:
            raise error("argument_value", f"the matrix has shape {self.shape}, not {shape}")

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns."""
        rows, columns = self._stored.shape()
        return rows, columns

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return np.dtype(self._stored.dtype())

    @property
    def nnz(self) -> int:
        """The entries, with those at one place counted once."""
        return int(self._stored.nnz())

    @property
    def nbytes(self) -> int:
        """What the matrix takes on the device."""
        return int(self._stored.nbytes())

    @property
    def format(self) -> str:
        """The storage that was chosen, in words."""
        return str(self._stored.format())

    @property
    def queue(self) -> Any:
        """The queue that products go to."""
        return self._stored.queue()

    @property
    def kernel(self) -> Any:
        """The scheduled kernel of a product with one vector."""
        return self._stored.kernel()

    def matvec(self, x: Any, out: Any = None, alpha: complex = 1, beta: complex = 0) -> Any:
        """`alpha * A @ x + beta * out`, for `x` of shape (columns,) or (columns, k).

        The result goes to `out`, which is not read if `beta` is zero. Without `out` it is a NumPy
        array if `x` is one, and otherwise on the device.
        """
        return self._stored.matvec(x, out, alpha, beta)

    def __matmul__(self, x: Any) -> Any:
        return self._stored.matvec(x, None, 1, 0)

    matmat = matvec
    dot = __matmul__

    def rmatvec(self, x: Any) -> Any:
        """The product of the conjugate transpose with `x`."""
        return self.H @ x

    rmatmat = rmatvec

    def __rmatmul__(self, x: Any) -> Any:
        return (self.T @ getattr(x, "T", x)).T

    @functools.cached_property
    def T(self) -> Matrix:  # noqa: N802
        """The transpose, which is converted at its first use and takes room of its own."""
        return Matrix(None, self._stored.transpose())

    @functools.cached_property
    def H(self) -> Matrix:  # noqa: N802
        """The conjugate transpose."""
        return Matrix(None, self._stored.adjoint()) if self.dtype.kind == "c" else self.T

    def tune(
        self,
        x: Any = None,
        *,
        budget: float = 10.0,
        progress: bool | None = None,
        remember: bool = True,
    ) -> Matrix:
        """A copy with the storage and schedule that multiply `x`, or a random vector, fastest."""
        return Matrix(None, self._stored.tune(x, budget, progress, remember))

    def explain(self, x: Any = None) -> Any:
        """The rate of the product with `x`, or with a random vector, and what bounds it."""
        return self._stored.explain(x)

    def set_values(self, values: Any) -> None:
        """Gives the entries new values, in the order of those that the matrix was made from.

        That is the order of `data` for SciPy's CSR, CSC and COO, and of `tocsr().data` for others.
        """
        if isinstance(values, np.ndarray | list | tuple):
            values = np.asarray(values)
            if np.can_cast(values.dtype, self.dtype, "same_kind"):
                values = values.astype(self.dtype, copy=False)
        self._stored.set_values(values)
        vars(self).pop("T", None)
        vars(self).pop("H", None)

    def to_csr(self) -> tuple[Array, Array, Array]:
        """`(values, colidx, rowptr)`, with sorted columns and no duplicates."""
        values, colidx, rowptr = self._stored.to_csr()
        return values, colidx, rowptr

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows} x {columns} matrix of {self.nnz} {self.dtype} entries in {self.format}>"


def _convert(device: tuple[Any, Any], matrix: Any, shape: tuple[int, int] | None) -> Any:
    stored = _core.SparseMatrix
    if isinstance(matrix, stored):
        return matrix
    if isinstance(matrix, str | bytes | os.PathLike):
        return stored.from_file(*device, os.fsencode(matrix))
    if isinstance(matrix, tuple):
        return _from_arrays(device, matrix, shape)
    if not hasattr(matrix, "tocsr"):
        matrix = np.asarray(matrix)
    if matrix.ndim != 2:
        raise error("argument_value", f"a matrix has two axes, not {matrix.ndim}")
    if isinstance(matrix, np.ndarray):
        places = np.nonzero(matrix)
        return stored.from_coo(*device, *matrix.shape, *places, matrix[places])
    if matrix.format in ("coo", "csc"):
        entries = matrix.tocoo(copy=False)
        return stored.from_coo(*device, *matrix.shape, entries.row, entries.col, entries.data)
    rows = matrix.tocsr()
    return stored.from_csr(*device, *matrix.shape, rows.indptr, rows.indices, rows.data)


def _from_arrays(
    device: tuple[Any, Any], arrays: tuple[Any, ...], shape: tuple[int, int] | None
) -> Any:
    match arrays:
        case (values, colidx, rowptr):
            rows, columns = shape or (len(rowptr) - 1, _extent(colidx))
            return _core.SparseMatrix.from_csr(*device, rows, columns, rowptr, colidx, values)
        case (values, places) if hasattr(places, "__len__") and len(places) == 2:
            rows, columns = shape or map(_extent, places)
            return _core.SparseMatrix.from_coo(*device, rows, columns, *places, values)
    raise error("argument_value", "give (values, colidx, rowptr) or (values, (rowidx, colidx))")


def _extent(indices: Any) -> int:
    return int(np.max(indices)) + 1 if len(indices) else 0
