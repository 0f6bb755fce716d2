"""fix_arrays and factor_symmetries keep a kernel's values, whatever its form."""

import pickle

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)
A = np.array([[2.0, 0, -2, 1], [0, 0, 0, 0], [-1, 0, 0, 0.3], [0.3, 0.3, 0, -0.3]])
BOX = "{[e,i,j]: 0<=e<n and 0<=i<m and 0<=j<k}"
PRODUCT = "c[i, e] = sum(j, A[i, j]*b[j, e])"


def multiplications(knl):
    """In the statements, where subscripts are plain."""
    return sum(line.count("*") for line in str(knl).splitlines() if " = " in line)


def outputs(knl, queue, **arguments):
    arguments = {name: np.copy(value) for name, value in arguments.items()}
    return tr.set_options(knl, return_dict=True)(queue, **arguments)[1]


FORMS = {
    "loops the other way": ("{[i,j,e]: 0<=e<n and 0<=i,j<4}", PRODUCT),
    "scaled and shifted": (BOX, "c[i, e] = 3*sum(j, b[j, e]*A[i, j]*0.5) - b[0, e]"),
    "function of the operand": (BOX, "c[i, e] = sum(j, A[i, j]*sin(b[j, e]) - A[j, i]*b[j, e])"),
    "triangle": ("{[e,i,j]: 0<=e<n and 0<=i<4 and 0<=j<=i}", PRODUCT),
    "condition": (BOX, "c[i, e] = sum(j, b[j, e]/A[i, j] if A[i, j] != 0 else 1)"),
    "guarded row": (BOX, "c[i, e] = sum(j, A[i, j]*b[j, e + 1]) if e + 1 < n else b[i, e]"),
    "maximum": (BOX, "c[i, e] = max(j, A[i, j]*b[j, e])"),
    "product": (BOX, "c[i, e] = product(j, A[i, j] + b[j, e])"),
    "nested sums": (
        "{[e,i,j,l]: 0<=e<n and 0<=i,j,l<4}",
        "c[i, e] = sum(j, A[i, j]*sum(l, A[l, j]*b[l, e]))",
    ),
    "sum over the columns": (
        "{[e,i,j]: 0<=e<n and 0<=i,j<4}",
        "c[i] = sum((e, j), A[i, j]*b[j, e])",
    ),
    "updates": (
        BOX,
        """
        for e, i
            <> t = b[i, e]  {id=start}
            for j
                t = t + A[i, j]*b[j, e]  {id=add, dep=start}
            end
            c[i, e] = t  {dep=add}
        end
        """,
    ),
    "rows that feed each other": (BOX, "b[i, e] = sum(j, A[i, j]*cos(b[j, e]))"),
    "columns that feed each other": (
        "{[i,e,j]: 1<=e<n and 0<=i,j<4}",
        "b[i, e] = sum(j, A[i, j]*b[j, e - 1])",
    ),
    "in place": (
        "{[e,i,j,l]: 0<=e<n and 0<=i,j,l<4}",
        """
        for e
            <> t[i] = sum(j, A[i, j]*b[j, e])  {id=apply, dep=*}
            b[l, e] = t[l]  {dep=apply}
        end
        """,
    ),
    "one column": ("{[i,j]: 0<=i,j<4}", "c[i] = sum(j, A[i, j]*b[j, 2])"),
}


@pytest.mark.parametrize("form", FORMS)
def test_fixed_kernel_gives_what_the_original_does(cpu_queue, form):
    domain, body = FORMS[form]
    if domain == BOX:
        domain = domain.replace("<m", "<4").replace("<k", "<4")
    knl = tr.make_kernel(domain, body, [tr.GlobalArg("b", shape="4, n"), ...])
    b = rng.random((4, 37))
    expected = tr.interpret(knl, A=A, b=b)
    for name, got in outputs(tr.fix_arrays(knl, A=A), cpu_queue, b=b).items():
        assert_allclose(got, expected[name], rtol=1e-12, atol=1e-13)


def test_zeros_and_ones_vanish_and_equal_coefficients_are_shared():
    knl = tr.add_dtypes(tr.make_kernel(BOX, PRODUCT), {"b": np.float64})
    assert multiplications(tr.fix_arrays(knl, A=A)) == 3
    assert multiplications(tr.fix_arrays(knl, A=A, factor_equal=False)) == 6
    assert [arg.name for arg in tr.fix_arrays(knl, A=A).default_entrypoint.args] == ["b", "c", "n"]


def test_skipped_zeros_do_not_spread_nan(queue):
    b = rng.random((4, 9))
    b[1] = np.nan
    c = outputs(tr.fix_arrays(tr.make_kernel(BOX, PRODUCT), A=A), queue, b=b)["c"]
    assert_array_equal(np.isnan(c).all(axis=1), [False, False, False, True])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex64])
def test_types_promote_as_before(cpu_queue, dtype):
    signs = np.array([[1.0, 1, -1], [0, 1, 0], [3, 3, 3]])
    b = (100 * (1 + rng.random((3, 5)) / 4)).astype(dtype)
    c = outputs(tr.fix_arrays(tr.make_kernel(BOX, PRODUCT), A=signs), cpu_queue, b=b)["c"]
    assert c.dtype == (signs @ b).dtype
    assert_allclose(c, signs @ b, rtol=1e-15)


def test_an_array_updated_in_place_takes_its_type_from_the_call(cpu_queue):
    body = FORMS["in place"][1].replace("*b[j, e]", "*b[j, e]**2")
    b = rng.random((4, 5)) * (1 + 2j)
    fixed = tr.fix_arrays(tr.make_kernel(FORMS["in place"][0], body), A=A)
    assert_allclose(outputs(fixed, cpu_queue, b=b)["b"], A @ b**2, atol=1e-14)


def test_integers_and_subscripts_can_be_fixed(cpu_queue):
    knl = tr.make_kernel(
        BOX, "c[i, e] = sum(j, W[i, j]*b[pick[j], e])", [tr.GlobalArg("b", shape="5, n"), ...]
    )
    weights, pick = np.array([[2**60, -1, 3], [0, 7, -7]]), np.array([4, 0, 2], np.int32)
    b = rng.integers(-3, 4, (5, 6))
    fixed = tr.fix_arrays(knl, W=weights, pick=pick)
    assert_array_equal(outputs(fixed, cpu_queue, b=b)["c"], weights @ b[pick])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_users_schedule_goes_with_it(queue, when):
    knl = tr.make_kernel(BOX, PRODUCT)
    if when == "before":
        knl = tr.tag_inames(tr.fix_parameters(knl, m=4), "i:l.1")
    knl = tr.split_iname(tr.fix_arrays(knl, A=A), "e", 16, outer_tag="g.0", inner_tag="l.0")
    b = rng.random((4, 37))
    assert_allclose(outputs(knl, queue, b=b)["c"], A @ b, atol=1e-14)


def test_a_list_can_be_fixed_and_scheduled_before_the_types_are_known(cpu_queue):
    knl = tr.auto_schedule(tr.fix_arrays(tr.make_kernel(BOX, PRODUCT), A=A.tolist()), cpu_queue)
    assert_array_equal(outputs(knl, cpu_queue, b=np.eye(4, dtype=np.float32))["c"], A)


def test_values_are_copied_and_stored_with_the_kernel(cpu_queue):
    values, b = A.copy(), rng.random((4, 3))
    knl = tr.fix_arrays(tr.make_kernel(BOX, PRODUCT), A=values)
    values[:] = 9
    assert_allclose(
        outputs(pickle.loads(pickle.dumps(knl)), cpu_queue, b=b)["c"], A @ b, atol=1e-14
    )


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (dict(B=A), "'B'"),
        (dict(c=A), "'c' cannot be fixed"),
        (dict(n=np.array(3)), "fix_parameters"),
        (dict(A=A[0]), r"'A' have shape \(4\)"),
        (dict(A=A[:3]), r"'A' have shape \(3, 4\)"),
        (dict(A=A * 1j), "'A' are complex128"),
    ],
)
def test_refusals_name_the_array(arrays, words):
    knl = tr.make_kernel("{[e,i,j]: 0<=e<n and 0<=i,j<m}", PRODUCT)
    with pytest.raises(tr.Error, match=words):
        tr.fix_arrays(tr.add_dtypes(knl, {"A": np.float64}), **arrays)


def mirrored(rows, columns, dtype=float):
    """A shuffled matrix with two reflections, of which one changes signs."""
    a = rng.normal(size=(2, rows, 2, columns, 2)) @ np.array([1, 1j if dtype is complex else 0])
    a = a + a[::-1, :, ::-1]
    a = (a - a[:, ::-1, :, ::-1]).reshape(2 * rows, 2 * columns)
    return rng.permutation(rng.permutation(a), axis=1)


@pytest.mark.parametrize("dtype", [float, complex])
def test_symmetries_save_multiplications(queue, dtype):
    a = mirrored(15, 13, dtype)
    plain = tr.make_constant_matmul(a, beta=2)
    factored = tr.factor_symmetries(plain)
    assert multiplications(factored) < 0.35 * multiplications(plain)
    b, c = rng.random((26, 45)).astype(dtype), rng.random((30, 45)).astype(dtype)
    assert_allclose(outputs(factored, queue, b=b, c=c)["c"], a @ b + 2 * c, atol=1e-12)


def test_a_symmetry_that_holds_only_roughly_is_left_alone():
    plain = tr.make_constant_matmul(mirrored(8, 8) + 1e-9 * rng.random((16, 16)))
    assert multiplications(tr.factor_symmetries(plain)) == multiplications(plain)
    assert multiplications(tr.factor_symmetries(plain, 1e-8)) < multiplications(plain) / 2
