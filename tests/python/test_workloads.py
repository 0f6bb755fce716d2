"""The benchmark's workloads give NumPy's values, at sizes that no tile divides."""

import numpy as np
import pytest
import treadle as tr

from bench.workloads import WORKLOADS, check

SIZES = {
    "axpy_cpu": dict(n=70001),
    "axpy_gpu": dict(n=2077),
    "transpose": dict(n=37, m=53),
    "matmul": dict(n=75),
    "matmul_prefetch": dict(n=75),
    "stencil3d": dict(n=19),
    "nbody": dict(n=141),
    "dg_volume": dict(nel=19),
    "sem_laplacian": dict(nel=7, p=5),
    "spmv_csr": dict(n=301),
    "histogram": dict(n=1001),
    "two_stage_reduction": dict(n=1203, groups=5, chunk=256),
    "scan": dict(rows=5, width=37),
    "fem_like": dict(statements=40, nel=45, nq=3, nb=5),
    "array_chain": dict(statements=4, n=301),
}


@pytest.mark.parametrize("version", ["scheduled", "unscheduled"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(queue, name, version):
    unscheduled, scheduled, make_inputs, reference = WORKLOADS[name](tr, **SIZES[name])
    inputs = make_inputs(np.random.default_rng(0))
    expected = reference(inputs)
    _, outputs = (scheduled if version == "scheduled" else unscheduled)(queue, **inputs)
    check(outputs, expected)
