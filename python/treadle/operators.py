"""Products with a matrix that is known ahead."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._core import Kernel
from ._transformations import Transformation


def dense_matrix(matrix: Any) -> Any:
    """`matrix`, or its dense form if it is one of SciPy's sparse ones."""
    if hasattr(matrix, "toarray"):
        _core.check_operator_shape(*matrix.shape)
        return matrix.toarray()
    return matrix


def fix_arrays(kernel: Kernel, /, *, factor_equal: bool = True, **arrays: Any) -> Kernel:
    """Specialises a kernel on the values of input arrays, given by name.

    The loops that index them are unrolled, zeros vanish, 1 and -1 cost no multiplication, and with
    `factor_equal`, equal coefficients share one. The sizes that their shapes decide are fixed too.
    """
    values = {name: np.asarray(dense_matrix(array)) for name, array in arrays.items()}
    return Transformation("fix_arrays")(kernel, factor_equal=factor_equal, **values)


def make_constant_matmul(
    A: Any,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    dtype: DTypeLike | None = None,
    *,
    name: str = "constant_matmul",
) -> Kernel:
    """The kernel `c = alpha*A @ b + beta*c` for `b[k, n]` and `c[m, n]`, specialised on A.

    A is an m-by-k array or SciPy matrix. `dtype` is that of b and c: float32, float64, complex64
    or complex128, and by default A's. With `beta=0`, c is never read and need not be passed.
    """
    return _core.ConstantProduct(dense_matrix(A), alpha, beta, dtype, name).kernel()
