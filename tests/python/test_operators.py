"""Constant products and chains of them, on each schedule."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(1)
EXAMPLES = Path(__file__).parents[2] / "examples"


def sparse(rows, columns, density):
    return rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)


def gradient(points):
    d, one = rng.normal(size=(points, points)), np.eye(points)
    return np.r_[np.kron(d, one), np.kron(one, d)]


def assert_product(c, a, b, old=0):
    """Each element is as accurate as that of a plain product."""
    wide = np.clongdouble if c.dtype.kind == "c" else np.longdouble
    bound = (a.shape[1] + 3) * np.finfo(c.dtype).eps * (abs(a) @ abs(b) + abs(old))
    assert (abs(c - (a.astype(wide) @ b.astype(wide) + old)) <= bound).all()


MATRICES = {
    "no rows": np.zeros((0, 3)),
    "no columns": np.zeros((3, 0)),
    "zeros": np.zeros((3, 4)),
    "small": sparse(7, 5, 0.6),
    "dense": sparse(37, 29, 1),
    "scattered": sparse(150, 140, 0.04),
    "divergence": gradient(9).T,
    "too large to unroll": sparse(140, 131, 1),
}


@pytest.mark.parametrize("name", MATRICES)
def test_product_never_reads_c_if_beta_is_zero(queue, name):
    a = MATRICES[name]
    b = rng.normal(size=(a.shape[1], 203))
    c = np.full((len(a), 203), np.nan)
    tr.make_constant_matmul(a)(queue, b=b, c=c)
    assert_product(c, a, b)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("name", ["small", "dense", "scattered", "divergence"])
def test_schedules_for_arrays_past_the_cache(cpu_queue, target, name):
    a = MATRICES[name]
    b = rng.normal(size=(a.shape[1], 203))
    c = np.full((len(a), 203), np.nan)
    knl = tr.add_dtypes(tr.make_constant_matmul(a), {"b": a.dtype})
    tr.auto_schedule(knl, target, n=10**7)(cpu_queue, b=b, c=c)
    assert_product(c, a, b)


def test_avx2_streams_only_a_few_rows_from_straight_code():
    def streams(rows):
        knl = tr.add_dtypes(tr.make_constant_matmul(sparse(rows, 4, 1)), {"b": np.float64})
        return "vmovnt" in tr.runtime_source(tr.auto_schedule(knl, "avx2", n=10**8), "avx2")

    assert streams(4) and not streams(12)


@pytest.mark.parametrize(
    ("dtype", "alpha", "beta"),
    [(np.float32, -2, 1), (np.complex64, 1, 0.5), (np.complex128, 2j, 1 - 1j)],
)
def test_types_and_factors_on_views(queue, dtype, alpha, beta):
    a = sparse(23, 27, 0.8).astype(np.float32)
    wide_b, wide_c = (rng.normal(size=(rows, 91)).astype(dtype) for rows in (27, 23))
    if wide_b.dtype.kind == "c":
        wide_b.imag = rng.normal(size=wide_b.shape)
    old = wide_c.copy()
    tr.make_constant_matmul(a, alpha, beta, dtype)(queue, b=wide_b[:, 3:70], c=wide_c[:, 1:68])
    assert_product(wide_c[:, 1:68], alpha * a, wide_b[:, 3:70], beta * old[:, 1:68])
    assert_array_equal(wide_c[:, 68:], old[:, 68:])


def test_constants_keep_every_bit(queue):
    a = rng.normal(size=(5, 6)) * 10.0 ** rng.integers(-300, 300, (5, 6))
    assert_array_equal(tr.make_constant_matmul(a)(queue, b=np.eye(6))[1][0], a)


def test_entries_that_are_not_finite_act_as_in_the_dense_product(queue):
    a = np.array([[np.inf, np.inf, 1], [np.nan, 0, 1], [-np.inf, 0, 2], [1, 2, 3]])
    b = np.array([[1.0, 0, 2], [-2, 1, 1], [1, 1, 1]])
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    assert_array_equal(tr.make_constant_matmul(a)(queue, b=b)[1][0], expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (dict(A=np.eye(2) * 1j, dtype=np.float64), "A is complex"),
        (dict(A=np.eye(2), beta=1j, dtype=np.float32), "beta is complex"),
        (dict(A=np.eye(2), dtype=np.int32), "int32"),
        (dict(A=np.ones(3)), r"A must be a matrix"),
        (dict(A=np.ones((4097, 1))), "limit of 4096"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(tr.Error, match=words):
        tr.make_constant_matmul(**arguments)


def test_mismatched_shape_is_refused_by_name(cpu_queue):
    with pytest.raises(tr.Error, match="'b'"):
        tr.make_constant_matmul(np.eye(3))(cpu_queue, b=np.ones((4, 5)))


CHAIN = """
<> scale = 2*viscosity
for v, e
    <> g[r] = sum(j, G[r, j]*u[v, j, e])  {dep=*}
    for q
        <> size = scale*J[q, e]*sqrt(g[q]**2 + g[q + 9]**2)
        <> flux[d, q] = size*g[9*d + q]
    end
    u[v, i, e] = u[v, i, e] + sum((c, s), D[i, 9*c + s]*flux[c, s])
end
"""

TILINGS = [
    None,
    dict(lanes=16),
    dict(lanes=4, lane_tag="vec", columns=2, rows=3, pack_from=1, prefetch=1, stream=True),
    dict(lanes=8, rows=5, workers=3),
    dict(rows=12, workers=2, instruction="mma.m16n8k8.f64"),
]


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_chain_that_updates_its_input(queue, device, tiling):
    if device == "opencl" and tiling not in (None, TILINGS[3]):
        pytest.skip("slow to compile, and made for another device")
    knl = tr.make_kernel(
        "{[v,e,r,j,q,d,i,c,s]: 0<=v<3 and 2<=e<n and 0<=r<18 and 0<=i,j,q,s<9 and 0<=c,d<2}",
        CHAIN,
    )
    knl = tr.add_dtypes(knl, {"u,J,viscosity": np.float64})
    fixed = dict(G=gradient(3), D=sparse(9, 18, 0.9))
    inputs = dict(u=rng.random((3, 9, 43)), J=rng.random((9, 43)), viscosity=0.3)
    expected = tr.interpret(knl, **fixed, **inputs)["u"]
    knl = tr.fix_arrays(knl, **fixed)
    (tr.tile_operators(knl, "e", **tiling) if tiling else knl)(queue, **inputs)
    assert_allclose(inputs["u"], expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_random_block_structures_on_random_tilings(cpu_queue, seed):
    pick = np.random.default_rng(seed)
    a = np.kron(pick.random((5, 6)) < 0.4, np.ones(pick.integers(1, 9, 2)))
    a *= pick.choice([0, 1, -1, 0.5, 3, 7], a.shape)
    tiling = dict(rows=pick.integers(1, 8), columns=pick.integers(1, 3), pack_from=pick.integers(5))
    knl = tr.tile_operators(
        tr.make_constant_matmul(a), "e", lanes=8, workers=1 + seed % 3, **tiling
    )
    b = pick.integers(-9, 9, (a.shape[1], 61)).astype(float)
    assert_array_equal(knl(cpu_queue, b=b)[1][0], a @ b)


def test_tiling_refuses_columns_that_depend_on_each_other():
    knl = tr.make_kernel("{[e,i,j]: 1<=e<n and 0<=i,j<2}", "u[i, e] = sum(j, A[i, j]*u[j, e - 1])")
    knl = tr.fix_arrays(tr.add_dtypes(knl, {"u": np.float64}), A=np.eye(2))
    with pytest.raises(tr.Error, match="'e' depend on each other through 'u'"):
        tr.tile_operators(knl, "e")


def test_chain_example(capsys):
    runpy.run_path(str(EXAMPLES / "operator_chain.py"))
    assert "elements in" in capsys.readouterr().out
