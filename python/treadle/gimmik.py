"""GiMMiK's interfaces: source for `c = A @ b + beta*c` with a constant A, for others to launch."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from .diagnostic import error
from .operators import dense_matrix

SIG_BC = "bc"
SIGS = frozenset({SIG_BC})

Metadata = dict[str, Any]


def generateKernel(
    A: Any,
    alpha: float = 1.0,
    beta: float = 0.0,
    double: bool = True,
    reduced: bool = True,
    platform: str = "cuda",
) -> str:
    """Source for `gimmik_mm(b, c, width, bstride, cstride)`: `c = alpha*A @ b + beta*c`.

    `platform` is "opencl", "cuda" or "c". Sizes are int32, and strides count elements. Launch at
    least `width` work items, in groups of any size. `reduced` factors equal coefficients.
    """
    if platform not in ("opencl", "cuda", "c"):
        raise error("argument_value", f"platform must be 'opencl', 'cuda' or 'c', not {platform!r}")
    dtype = np.float64 if double else np.float32
    product = _core.ConstantProduct(dense_matrix(A), alpha, beta, dtype, "gimmik_mm", bool(reduced))
    return product.source(platform)


class MatMul:
    """Kernels `kname(n, b, ldb, c, ldc)`, or `kname(b, c)` if all three sizes are given here.

    `aligne` is accepted and checked, but no kernel needs aligned rows.
    """

    platform: str
    sigs = SIGS
    _target: str

    def __init__(
        self,
        A: Any,
        beta: float = 0.0,
        aligne: int | None = None,
        n: int | None = None,
        ldb: int | None = None,
        ldc: int | None = None,
    ) -> None:
        self.A = np.asarray(dense_matrix(A))
        if self.A.ndim != 2:
            raise error("argument_value", f"A must be a matrix, but has shape {self.A.shape}")
        self.m, self.k = self.A.shape
        self.beta, self.aligne = beta, aligne
        self.n, self.ldb, self.ldc = n, ldb, ldc
        self._sizes = tuple(int(size) for size in (n, ldb, ldc) if size is not None)
        if len(self._sizes) not in (0, 3):
            raise error("argument_value", "give n, ldb and ldc together, or none of them")
        if aligne and any(size % aligne for size in self._sizes[1:]):
            raise error("argument_value", f"ldb and ldc must be multiples of aligne = {aligne}")

    def kernels(
        self,
        dtype: DTypeLike,
        kname: str = "gimmik_mm",
        *,
        sigs: Iterable[str] = SIGS,
        compute_capability: tuple[int, int] | None = None,
        local_mem_size: int | None = None,
        **ignored: Any,
    ) -> Generator[tuple[str, Metadata], Any, None]:
        """Yields the source and launch metadata of each schedule, the most promising first.

        There is always one. What is sent to the generator is ignored.
        """
        if np.dtype(dtype).kind not in "fc":
            raise error("argument_value", f"dtype must be a floating type, not {np.dtype(dtype)}")
        target = "sm_{}{}".format(*compute_capability) if compute_capability else self._target
        product = _core.ConstantProduct(self.A, 1.0, self.beta, dtype, kname)
        variants = product.variants(target, local_mem_size, self._sizes or None)
        count = len(variants) if SIG_BC in sigs else 0
        return (self._described(variants[index]) for index in range(count))

    def available_sigs(self, dtype: DTypeLike, **ignored: Any) -> set[str]:
        return set(SIGS)

    def operands(self, meta: Metadata, *sizes: int, **named_sizes: int) -> Metadata:
        """The arguments that need preparing, of which there are none."""
        return meta["operands"]

    def launch_config(self, meta: Metadata, n: int) -> dict[str, tuple[int, ...]]:
        """The sizes of a launch over n columns."""

        def extent(axis: Any) -> int:
            return -(-n // axis["div"]) * axis.get("mul", 1) if isinstance(axis, dict) else axis

        return {name: tuple(map(extent, axes)) for name, axes in meta["launch"].items()}

    def _geometry(self, variant: Any) -> Metadata:
        return {"launch": {}}

    def _described(self, variant: Any) -> tuple[str, Metadata]:
        arguments = ("b", "c") if self._sizes else ("n", "b", "ldb", "c", "ldc")
        meta: Metadata = dict(tplname=variant.schedule, sig=SIG_BC, args=arguments, operands={})
        meta |= self._geometry(variant)
        if self._sizes:
            meta |= self.launch_config(meta, self._sizes[0])
        return variant.source, meta


class CMatMul(MatMul):
    """C with no headers."""

    platform = "c"
    _target = "c"


class COpenMPMatMul(CMatMul):
    """C that uses threads when it is compiled with OpenMP."""

    platform = "c-openmp"


class CUDAMatMul(MatMul):
    """CUDA. The metadata has `block`, `width`, `shared`, and with a known n also `grid`."""

    platform = _target = "cuda"

    def _geometry(self, variant: Any) -> Metadata:
        block = tuple(variant.block)
        return {
            "block": block,
            "width": variant.columns_per_group // block[0],
            "shared": variant.local_bytes,
            "dynamic_shared": variant.dynamic_local_bytes,
            "launch": {"grid": ({"div": variant.columns_per_group}, 1, 1), "block": block},
        }


class OpenCLMatMul(MatMul):
    """OpenCL C. The metadata has `local_work_size`, and with a known n also `global_work_size`."""

    platform = _target = "opencl"

    def _geometry(self, variant: Any) -> Metadata:
        lanes, workers, _ = variant.block
        items = ({"div": variant.columns_per_group, "mul": lanes}, workers)
        return {
            "local_work_size": (lanes, workers),
            "local_mem_size": variant.local_bytes,
            "width": variant.columns_per_group // lanes,
            "launch": {"global_work_size": items, "local_work_size": (lanes, workers)},
        }
