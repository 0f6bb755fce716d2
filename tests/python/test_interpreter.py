"""The interpreter against NumPy, and the automatic test that is built on it."""

import signal

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

INTEGERS = ["int8", "int32", "int64", "uint8", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
rng = np.random.default_rng(0)


def elementwise(text, **arrays):
    return tr.interpret(tr.make_kernel("{[i]: 0<=i<n}", f"out[i] = {text}"), **arrays)["out"]


def all_pairs(dtype):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.max, 0, 1, 2, 7, 70] + [-1, -7] * (limits.min < 0)
    else:
        values = [0.0, -0.0, 1, -1, 0.1, 7.5, -2, 6e4, 1e-7, np.inf, -np.inf, np.nan]
    return [axis.ravel() for axis in np.meshgrid(*[np.array(values, dtype)] * 2)]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_operators_match_numpy_at_the_edges(dtype):
    a, b = all_pairs(dtype)
    operators = ["+", "-", "*", "/", "//", "%", "<", ">=", "==", "!="]
    for operator in operators + ["&", "|", "^", "<<", ">>"] * (dtype in INTEGERS):
        with np.errstate(all="ignore"):
            expected = eval(f"a {operator} b")
        got = elementwise(f"a[i] {operator} b[i]", a=a, b=b)
        assert_array_equal(got, expected, operator, strict=True)
    assert_array_equal(elementwise("min(a[i], b[i])", a=a, b=b), np.minimum(a, b))
    assert_array_equal(elementwise("abs(-a[i])", a=a), abs(-a))


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "complex128"])
def test_functions_match_numpy(dtype):
    a = (rng.random(20) + (1j * rng.random(20) if "complex" in dtype else 0)).astype(dtype)
    names = ["sqrt", "exp", "log", "sin", "tanh", "conj", "abs", "real", "imag"]
    for name in names + ["arcsin", "expm1", "cbrt", "floor", "rint"] * (dtype in FLOATS):
        got, expected = elementwise(f"{name}(a[i])", a=a), getattr(np, name)(a)
        assert got.dtype == expected.dtype
        assert_allclose(got, expected, rtol=8 * np.finfo(dtype).eps, err_msg=name)


def test_every_half_survives_and_doubles_round_to_the_nearest():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_array_equal(elementwise("float64(a[i])", a=halves), halves.astype(np.float64))
    finite = np.sort(halves[np.isfinite(halves)].astype(np.float64))
    ties = np.r_[(finite[1:] + finite[:-1]) / 2, 65519.9, 65520.0]
    with np.errstate(over="ignore"):
        assert_array_equal(elementwise("float16(a[i])", a=ties), ties.astype(np.float16))
        assert_array_equal(
            elementwise("nextafter(a[i], -a[i])", a=halves[:999]),
            np.nextafter(halves[:999], -halves[:999]),
        )


def test_python_scalars_are_weak():
    x = rng.random(4, np.float32)
    assert_array_equal(elementwise("a*x[i]", a=0.1, x=x), 0.1 * x, strict=True)
    assert elementwise("a*x[i]", a=np.float64(0.1), x=x).dtype == np.float64


def test_vectors_and_records():
    x = rng.random((5, 4), np.float32)
    got = elementwise("2*x[i] + x[i].s1", x=x.view(tr.cltypes.float4).ravel())
    assert_array_equal(got.view(np.float32).reshape(5, 4), 2 * x + x[:, [1]])
    records = np.array([(1, 2.5), (3, 4.5)], [("count", np.int16), ("mass", np.float64)])
    assert_array_equal(elementwise("r[i].count * r[i].mass", r=records), [2.5, 13.5])


def test_reductions():
    a = rng.integers(-3, 4, (5, 7)).astype(np.float64)
    knl = tr.make_kernel(
        "{[i,j]: 0<=i<n and 0<=j<m}",
        """
        total[i] = sum(j, a[i, j])
        least[i] = min(j, a[i, j])
        best[i], where[i] = argmax(j, a[i, j], j)
        """,
    )
    out = tr.interpret(knl, a=a)
    assert_array_equal(out["total"], a.sum(1))
    assert_array_equal(out["least"], a.min(1))
    assert_array_equal(out["best"], a.max(1))
    assert_array_equal(out["where"], a.argmax(1))
    assert_array_equal(tr.interpret(knl, a=a[:, :0])["least"], np.full(5, np.inf))


def test_a_reduction_reads_a_scalar_from_its_own_loop():
    knl = tr.make_kernel("{[k]: 0<=k<n}", "for k\n <> t = 2*a[k]\n end\n out = sum(k, t)")
    assert tr.interpret(knl, a=np.arange(5))["out"] == 20


def test_a_reduction_runs_in_step_with_a_statement_in_an_outer_loop():
    knl = tr.make_kernel(
        "{[i,k,j,p]: 0<=i<5 and 0<=k<3 and 0<=j,p<4}",
        ["<> t[p] = x[k, p]", "y[i] = sum((k, j), a[i, k, j]*t[j])"],
    )
    a, x = rng.integers(0, 9, (5, 3, 4)), rng.integers(0, 9, (3, 4))
    assert_array_equal(tr.interpret(knl, a=a, x=x)["y"], (a * x).sum(axis=(1, 2)))


def test_work_items_meet_at_barriers_and_keep_their_own_scalars():
    knl = tr.make_kernel(
        "{[i,k]: 0<=i<8 and 0<=k<3}",
        """
        for i
            <> own = a[i]
            for k
                <> t[i] = own
                ... lbarrier
                own = own + t[(i + 1) % 8]
                ... lbarrier
            end
            out[i] = own
        end
        """,
        seq_dependencies=True,
    )
    expected = a = rng.integers(0, 9, 8)
    for _ in range(3):
        expected = expected + np.roll(expected, -1)
    assert_array_equal(tr.interpret(tr.tag_inames(knl, "i:l.0"), a=a)["out"], expected)


def test_work_items_read_what_others_put_in_an_array():
    knl = tr.make_kernel("{[i]: 0<=i<8}", ["<> t[i] = a[i]", "out[i] = t[7 - i]"])
    out = tr.interpret(tr.tag_inames(knl, "i:l.0"), a=np.arange(8))["out"]
    assert_array_equal(out, np.arange(8)[::-1])


def test_domains_with_strides_triangles_and_bounds_from_data():
    knl = tr.make_kernel("{[i,j]: 0<=i<5 and 0<=j<i and j mod 2 = 0}", "s[i] = sum(j, 1 + j)")
    assert_array_equal(tr.interpret(knl)["s"], [0, 1, 1, 4, 4])
    knl = tr.make_kernel(
        ["{[i]: 0<=i<n}", "{[j]: lo<=j<hi}"],
        "for i\n <> lo = p[i]\n <> hi = p[i+1]\n s[i] = sum(j, j)\n end",
    )
    assert_array_equal(tr.interpret(knl, p=np.array([0, 3, 3, 5], np.int32))["s"], [3, 0, 7])


def test_dependencies_order_statements_within_shared_loops():
    knl = tr.make_kernel(
        "{[i]: 0<=i<3}",
        "a[i + 1] = 2*a[i] {id=double, dep=add}\n a[i] = a[i] + 1 {id=add, dep=*}",
    )
    a = np.zeros(4)
    assert_array_equal(tr.interpret(tr.split_iname(knl, "i", 2), a=a)["a"], [1, 3, 7, 14])
    assert not a.any()


def test_a_subscript_outside_its_array_is_refused():
    knl = tr.make_kernel("{[i]: 0<=i<n}", "y[i] = x[p[i]]", [tr.GlobalArg("x", shape=3), ...])
    with pytest.raises(tr.Error, match=r"(?s)x\[p\[i\]\].*\[3\].*i = 1"):
        tr.interpret(knl, x=np.ones(3), p=np.array([0, 3]))


def axpy(dtype, text="z[i] = a*x[i] + y[i]"):
    return tr.add_dtypes(tr.make_kernel("{[i]: 0<=i<n}", text), {"a,x,y": dtype})


def test_auto_test_checks_and_reports_rates(queue, capsys):
    knl = axpy(tr.cltypes.float4)
    split = tr.split_iname(knl, "i", 16, outer_tag="g.0", inner_tag="l.0")
    shapes = []

    def check(got, expected):
        shapes.append(got.shape)
        return np.allclose(got["x"], expected["x"]), None

    result = tr.auto_test_vs_ref(
        knl, queue, split, [2.0], ["GBytes"], {"n": 100}, check_result=check
    )
    assert shapes == [(100,)]
    assert result["rates"]["GBytes"] == 2.0 / result["elapsed_wall"]
    assert "GBytes/s" in capsys.readouterr().out


def test_auto_test_finds_one_wrong_element():
    wrong = axpy(np.float32, "z[i] = a*x[i] + y[i] + (0.01 if i == 77 else 0.0)")
    with pytest.raises(tr.Error, match=r"1 of 100 elements differ; \[77\]"):
        tr.auto_test_vs_ref(axpy(np.float32), "cpu", wrong, parameters={"n": 100})


def test_random_subscripts_and_row_pointers_are_valid():
    knl = tr.make_kernel(
        ["{[i]: 0<=i<n}", "{[j]: lo<=j<hi}"],
        "for i\n <> lo = p[i]\n <> hi = p[i+1]\n y[i] = sum(j, x[c[j]])\n end",
        [tr.GlobalArg("c", np.int32, "m"), tr.GlobalArg("x", np.float64, 3), ...],
    )
    drawn = tr.random_arguments(tr.add_dtypes(knl, {"p": np.int32}), {"n": 9, "m": 50})
    assert set(drawn["c"]) == {0, 1, 2}
    assert_array_equal(drawn["p"], np.sort(drawn["p"]))
    assert tr.interpret(knl, **drawn)["y"].any()


def test_a_signal_stops_the_interpreter():
    endless = tr.make_kernel("{[i, j]: 0 <= i, j < n}", "s = sum((i, j), 0.5)")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            tr.interpret(endless, n=10**9)
    finally:
        signal.signal(signal.SIGALRM, previous)
