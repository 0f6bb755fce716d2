"""The vectoriser of the cpu back end, on each instruction set that this processor has."""

import ctypes
import functools
import mmap
import re
import shutil
import subprocess

import numpy as np
import pytest
import treadle as tr

f32, f64, i32 = np.float32, np.float64, np.int32
RNG = np.random.default_rng(0)


@functools.cache
def open_queue(name):
    return tr.CommandQueue(name)


@pytest.fixture(params=["cpu", "cpu:avx2", "cpu:generic", "clang"])
def cpu(request, monkeypatch):
    if request.param == "clang":
        monkeypatch.setenv("TREADLE_CC", shutil.which("clang") or pytest.skip("no clang"))
        return open_queue("cpu")
    try:
        return open_queue(request.param)
    except tr.Error:
        pytest.skip(f"this processor cannot be {request.param}")


def kernel(domains, body, arguments=(), **options):
    knl = tr.make_kernel(domains, body, [*arguments, "..."], **options)
    return tr.set_options(knl, return_dict=True)


def on_items(knl, iname="i", size=32):
    return tr.split_iname(knl, iname, size, outer_tag="g.0", inner_tag="l.0")


def run(queue, knl, **arguments):
    return knl(queue, **arguments)[1]


def assert_close(got, want):
    want = np.asarray(want)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        tolerance = 50 * np.finfo(got.dtype).eps
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).max())


def test_tails_touch_nothing_past_the_end(cpu):
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[i] = 2*x[i] + i"))
    for n in [1, 15, 16, 17, 64, 77]:
        x, room = RNG.random(n, f32), np.full(n + 20, -1, f32)
        run(cpu, knl, x=x, y=room[:n])
        assert_close(room[:n], 2 * x + np.arange(n, dtype=f32))
        assert (room[n:] == -1).all()


def test_divergent_conditions(cpu):
    body = """
        <> t = x[i]  {id=first}
        if x[i] > 0.5 and k[i] != 0
            t = t + 100 // k[i]  {id=large, dep=first}
        elif k[i] % 3 == 1 or flag[i]
            t = -t  {id=other, dep=first:large}
        end
        y[i] = t if t < 20 else x[n - 1 - i]  {dep=large:other}
        odd[i] = k[i] % 2 == 1
    """
    n = 75
    x, k, flag = RNG.random(n), RNG.integers(-5, 6, n, i32), RNG.random(n) < 0.2
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), x=x, k=k, flag=flag)
    t = np.where((k % 3 == 1) | flag, -x, x)
    t = np.where((x > 0.5) & (k != 0), x + 100 // np.where(k == 0, 1, k), t)
    assert_close(out["y"], np.where(t < 20, t, x[::-1]))
    assert_close(out["odd"], k % 2 == 1)


def test_mixed_widths(cpu):
    body = """
        wide[i] = small[i] + half[i]*big[i]
        narrow[i] = int8(big[i] // 7) + small[i] if small[i] > 3 else int8(big[i] >> 2)
    """
    n = 53
    small, big = RNG.integers(-9, 9, n, np.int8), RNG.integers(-500, 500, n, np.int64)
    half = RNG.random(n).astype(np.float16)
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), small=small, big=big, half=half)
    assert_close(out["wide"], small + half * big)
    narrow = np.where(small > 3, (big // 7).astype(np.int8) + small, (big >> 2).astype(np.int8))
    assert_close(out["narrow"], narrow)


def test_short_strides(cpu):
    body = """
        y[i, 0] = x[i, 2] + x[i, 0]
        y[i, 1] = x[i, 1]*x[n - 1 - i, 0]
        z[i, 0] = w[i, 3]
        z[i, 1] = w[i, 0] - w[i, 1]
        z[i, 2] = w[i, 2]
    """
    x, w = RNG.random((70, 3), f32), RNG.random((70, 4), f32)
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), x=x, w=w)
    assert_close(out["y"], np.c_[x[:, 2] + x[:, 0], x[:, 1] * x[::-1, 0]])
    assert_close(out["z"], np.c_[w[:, 3], w[:, 0] - w[:, 1], w[:, 2]])


@pytest.mark.parametrize("dtype", [f32, f64])
def test_transposed_tiles(cpu, dtype):
    knl = on_items(kernel("{[i,j]: 0<=i<n and 0<=j<m}", "b[j, i] = a[i, j]"), "i", 16)
    knl = tr.split_iname(knl, "j", 16, outer_tag="g.1", inner_tag="l.1")
    a = RNG.random((37, 50)).astype(dtype)
    assert_close(run(cpu, knl, a=a)["b"], a.T)


def test_lanes_span_narrow_axes(cpu):
    knl = kernel("{[e,i,j,k]: 0<=e<n and 0<=i,j,k<4}", "c[e, i, j] = sum(k, a[e, i, k]*b[e, k, j])")
    a, b = RNG.random((2, 9, 4, 4), f32)
    assert_close(run(cpu, tr.tag_inames(knl, "e:g.0, i:l.1, j:l.0"), a=a, b=b)["c"], a @ b)


def test_register_tiles_with_edges(cpu):
    knl = kernel("{[i,j,k]: 0<=i<m and 0<=j<n and 0<=k<p}", "c[i, j] = sum(k, a[i, k]*b[k, j])")
    for axis, iname in enumerate("ij"):
        knl = tr.split_iname(knl, iname, 32, outer_tag=f"g.{axis}")
        knl = tr.split_iname(knl, f"{iname}_inner", 4, outer_tag=f"l.{axis}", inner_tag="ilp")
    a, b = RNG.random((45, 13), f32), RNG.random((13, 70), f32)
    assert_close(run(cpu, knl, a=a, b=b)["c"], a @ b)


def test_reductions_along_rows(cpu):
    body = """
        total[i] = sum(j, a[i, j]*x[j])
        least[i] = min(k, a[i, k])
    """
    knl = on_items(kernel(["{[i]: 0<=i<m}", "{[j,k]: 0<=j,k<n}"], body), "i", 4)
    for n in [3, 64, 203]:
        a, x = RNG.normal(size=(7, n)), RNG.random(n)
        a[2, n // 2] = np.nan
        out = run(cpu, knl, a=a, x=x)
        np.testing.assert_allclose(out["total"], a @ x, atol=1e-12)
        np.testing.assert_array_equal(out["least"], a.min(axis=1))


def test_any_and_all(cpu):
    body = "some[i] = any(j, a[i, j] > 0)\nevery[i] = all(j, a[i, j] > -1)"
    knl = on_items(kernel("{[i,j]: 0<=i<m and 0<=j<n}", body), "i", 2)
    a = np.zeros((5, 131), f32)
    a[1, 130], a[2, 7], a[3, 130], a[4, 64] = 1, 1, -1, -1
    out = run(cpu, knl, a=a)
    assert_close(out["some"], (a > 0).any(axis=1))
    assert_close(out["every"], (a > -1).all(axis=1))


def test_integer_division_and_rounding(cpu):
    body = "whole[i] = a[i] // b[i]\nrest[i] = a[i] % b[i]\nnear[i] = round(x[i])"
    edges = np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31), 2**31 - 2], i32)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    x = np.resize(f32([0.5, -0.5, 0.49999997, 2.5, -3.5, 8388609, 1.4, -0.2]), len(a))
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), a=a, b=b, x=x)
    with np.errstate(all="ignore"):
        assert_close(out["whole"], a // b)
        assert_close(out["rest"], a % b)
    np.testing.assert_array_equal(out["near"][:8], [1, -1, 0, 3, -4, 8388609, 1, 0])

    a, b = np.int8(np.clip([a, b], -128, 127))
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", "y[i] = a[i] // b[i] + a[i] % 3")), a=a, b=b)
    with np.errstate(all="ignore"):
        assert_close(out["y"], a // b + a % 3)


def test_a_sum_that_the_user_ordered_is_not_regrouped(cpu):
    body = "<> s = 0.0f {id=a}\nfor j\ns = s + x[j] {id=b, dep=a}\nend\nout[0] = s {dep=b}"
    knl = tr.tag_inames(kernel("{[j]: 0<=j<n}", body), "j:for")
    x = RNG.normal(size=500).astype(f32)
    assert run(cpu, knl, x=x)["out"][0] == np.cumsum(x)[-1]


def test_triangular_loops(cpu):
    knl = kernel(["{[i]: 0<=i<n}", "{[j]: 0<=j<=i}"], "y[i] = sum(j, a[j, i]*x[j])")
    a, x = RNG.random((43, 43)), RNG.random(43)
    assert_close(run(cpu, on_items(knl), a=a, x=x)["y"], np.triu(a).T @ x)


def test_boundaries_and_wrapping(cpu):
    body = "y[i] = x[(i + n - 1) % n] + x[min(i + 2, n - 1)] + (x[i - 3] if i >= 3 else 7)"
    knl = kernel("{[i]: 0<=i<n}", body, [tr.GlobalArg("x", f64, shape="n")])
    x, i = RNG.random(131), np.arange(131)
    want = x[i - 1] + x[np.minimum(i + 2, 130)] + np.where(i >= 3, x[i - 3], 7)
    assert_close(run(cpu, on_items(knl), x=x)["y"], want)


def test_lanes_that_are_off_are_not_checked(cpu):
    table = tr.GlobalArg("x", f64, shape=8)
    knl = kernel("{[i]: 0<=i<10}", "y[i] = x[i - 4] if k[i] > 0 else -1", [table])
    x, k = RNG.random(8), i32(np.arange(10) >= 4)
    assert_close(run(cpu, tr.tag_inames(knl, "i:l.0"), x=x, k=k)["y"], np.r_[[-1] * 4, x[:6]])


def test_a_bad_index_in_one_lane_is_reported(cpu):
    table = tr.GlobalArg("x", f64, shape="m")
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[i] = sqrt(x[k[i]]) / 3", [table]))
    x, k = RNG.random(9), RNG.integers(0, 9, 45, i32)
    assert_close(run(cpu, knl, x=x, k=k)["y"], np.sqrt(x[k]) / 3)
    for place, bad in [(5, 9), (44, -(2**30))]:
        wrong = k.copy()
        wrong[place] = bad
        with pytest.raises(tr.Error, match="outside the array 'x'"):
            run(cpu, knl, x=x, k=wrong)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(cpu, dtype):
    body = """
        z[i] = a*x[i]*conj(y[i]) + x[i]/y[i] + exp(x[i]) + abs(y[i])
        w[i] = w[i]*w[i] + sqrt(x[i])
    """
    x, y, w = (RNG.normal(size=(3, 41)) + 1j * RNG.normal(size=(3, 41))).astype(dtype)
    want = {"z": (2 + 1j) * x * y.conj() + x / y + np.exp(x) + abs(y), "w": w * w + np.sqrt(x)}
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), a=dtype(2 + 1j), x=x, y=y, w=w)
    for name, values in want.items():
        assert_close(out[name], values)


def test_vector_elements(cpu):
    x = RNG.random((37, 4), f32)
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[i] = 3*x[i] + x[i].s1"))
    y = run(cpu, knl, x=x.view(tr.cltypes.float4)[:, 0])["y"]
    assert_close(y.view(f32).reshape(-1, 4), 3 * x + x[:, 1:2])


@pytest.mark.parametrize("dtype", [f32, f64])
def test_functions_are_within_four_units(cpu, dtype):
    names = {"exp": np.exp, "log": np.log, "sin": np.sin, "tanh": np.tanh, "sqrt": np.sqrt}
    names |= {"floor": np.floor, "cbrt": np.cbrt}
    body = [f"of_{name}[i] = {name}(x[i])" for name in names] + ["power[i] = x[i]**x[i]"]
    x = (5 * RNG.random(99)).astype(dtype)
    out = run(cpu, on_items(kernel("{[i]: 0<=i<n}", body)), x=x)
    exact = x.astype(np.longdouble)
    for name, function in names.items():
        np.testing.assert_array_max_ulp(out[f"of_{name}"], function(exact).astype(dtype), 4)
    np.testing.assert_array_max_ulp(out["power"], (exact**exact).astype(dtype), 4)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("name", ["exp", "log"])
def test_inline_functions_are_within_two_units_on_their_whole_range(cpu, name, dtype):
    info = np.finfo(dtype)
    edges = [0, np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal, np.log(info.max)]
    any_bits = RNG.integers(0, 256, 20_000 * info.bits // 8, np.uint8).view(dtype)
    usual = RNG.normal(size=(3, 20_000)) * [[0.3], [3], [info.maxexp / 2]] + 1
    with np.errstate(all="ignore"):
        x = np.concatenate([edges, np.negative(edges), any_bits, *usual], dtype=dtype)
        exact = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    knl = on_items(kernel("{[i]: 0<=i<n}", f"y[i] = {name}(x[i])"))
    y = run(cpu, knl, x=x)["y"]
    is_finite = np.isfinite(exact)
    typed = tr.add_dtypes(knl, {"x": dtype})
    is_avx2 = tr.runtime_source(typed, cpu) == tr.runtime_source(typed, "avx2")
    is_library = name == "log" and is_avx2
    np.testing.assert_array_equal(y[~is_finite], exact[~is_finite])
    np.testing.assert_array_max_ulp(y[is_finite], exact[is_finite], 4 if is_library else 2)


@pytest.mark.parametrize("dtype", [np.uint8, f32, f64])
def test_stores_that_run_backwards(cpu, dtype):
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[n - 1 - i] = x[i]"), size=64)
    x = np.arange(203).astype(dtype)
    np.testing.assert_array_equal(run(cpu, knl, x=x)["y"], x[::-1])


def test_a_condition_on_a_quotient(cpu):
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[i] = 1  {if=i // 4 == 3}"))
    y = run(cpu, knl, y=np.zeros(40, i32))["y"]
    np.testing.assert_array_equal(y, np.arange(40) // 4 == 3)


def test_random_numbers(cpu):
    body = "<> w, <> next = philox4x32(make_uint4(i, 7, k[i], 0), make_uint2(k[i], 2))\ny[i] = w"
    knl, k = kernel("{[i]: 0<=i<n}", body), RNG.integers(0, 2**32, 37, np.uint32)
    assert run(cpu, on_items(knl), k=k)["y"].tobytes() == tr.interpret(knl, k=k)["y"].tobytes()


def test_atomic_sums_in_small_and_large_arrays(cpu):
    bins = tr.GlobalArg("h", f64, shape="m", for_atomic=True)
    knl = on_items(kernel("{[i]: 0<=i<n}", "h[k[i]] = h[k[i]] + x[i]  {atomic}", [bins]))
    for m in [3, 200_000]:
        k, x = RNG.integers(0, m, 100_003, i32), RNG.integers(0, 9, 100_003).astype(f64)
        assert_close(run(cpu, knl, h=np.ones(m), k=k, x=x)["h"], 1 + np.bincount(k, x, m))


def test_streaming_stores_at_any_alignment(cpu):
    knl = tr.split_iname(kernel("{[i]: 0<=i<n}", "y[i] = x[i] + 1"), "i", 200, outer_tag="g.0")
    knl = tr.stream_stores(knl, "y")
    for start, n in [(0, 500), (1, 437), (4, 3), (7, 211)]:
        x, room = RNG.random(n, f32), np.zeros(600, f32)
        run(cpu, knl, x=x, y=room[start : start + n])
        assert_close(room, np.r_[np.zeros(start), x + 1, np.zeros(600 - start - n)])


def test_long_code_is_cut_into_functions(cpu_queue):
    count = 900
    lines = ["<> t0 = x[i]", *(f"<> t{k} = 0.5*t{k - 1} + t{k // 2}/4" for k in range(1, count))]
    knl = on_items(kernel("{[i]: 0<=i<n}", [*lines, f"y[i] = t{count - 1} + t3"]))
    values = [RNG.random(21)]
    for k in range(1, count):
        values.append(0.5 * values[k - 1] + values[k // 2] / 4)
    assert_close(run(cpu_queue, knl, x=values[0])["y"], values[-1] + values[3])
    assert "_part1(" in tr.runtime_source(tr.add_dtypes(knl, {"x": f64}), "cpu")


def test_code_for_neon_compiles():
    if not shutil.which("clang"):
        pytest.skip("no clang")
    body = "y[i] = sum(j, sqrt(a[i, j])*x[k[j]]) + (exp(z[i, 0]) if z[i, 1] > 0 else z[i, 0])"
    table = tr.GlobalArg("x", f32, shape="m")
    knl = kernel("{[i,j]: 0<=i<n and 0<=j<m}", body, [table])
    knl = on_items(tr.add_dtypes(knl, {"a,z": f32, "k": i32}))
    command = ["clang", "--target=aarch64-linux-gnu", "-O2", "-S", "-o", "-", "-xc", "-"]
    source = tr.runtime_source(knl, "neon")
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=True)
    assert "fsqrt" in done.stdout and ".4s" in done.stdout


def pasting():
    declared = [tr.GlobalArg("x, y", f32, shape="length"), tr.GlobalArg("at", i32, shape="n")]
    body = "y[at[b] + j] = y[at[b] + j] + x[j + at[b] - 1]"
    return kernel("{[b, j]: 0 <= b < n and 0 <= j < m}", body, declared)


def test_a_run_at_an_offset_from_data_is_whole_vectors():
    source = tr.runtime_source(pasting(), "avx512")
    assert "float32x16" in source and "gather" not in source and "scatter" not in source


@pytest.mark.parametrize("start", [-1, 61, 2**31 - 8, -(2**31)])
def test_a_run_at_an_offset_from_data_stays_inside_its_array(cpu, start):
    x, memory = RNG.random(100, f32), np.zeros(300, f32)
    run(cpu, pasting(), x=x, y=memory[100:200], at=np.array([60, 1], i32), m=40)
    assert_close(memory[100:200], np.r_[0, x[:40], [0] * 19, x[59:99]].astype(f32))
    with pytest.raises(tr.Error, match="bounds"):
        run(cpu, pasting(), x=x, y=memory[100:200], at=np.array([start], i32), m=40)
    assert not memory[:100].any() and not memory[200:].any()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_short_integers_on_their_whole_range(cpu, dtype):
    a = np.arange(-(2**15), 2**15 + 21).astype(dtype)
    b = RNG.permutation(a)
    body = "x[i] = a[i] // 9\ny[i] = a[i] % 100\nz[i] = max(abs(a[i]), b[i]) - min(a[i], b[i])"
    got = run(cpu, kernel("{[i]: 0 <= i < n}", body), a=a, b=b)
    assert_close(got["x"], a // 9)
    assert_close(got["y"], a % 100)
    assert_close(got["z"], np.maximum(abs(a), b) - np.minimum(a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_byte_divided_by_every_scalar(cpu, dtype):
    knl = on_items(kernel("{[i]: 0<=i<n}", "whole[i] = x[i] // d\nrest[i] = x[i] % d"), size=64)
    x = np.arange(300).astype(dtype)
    for d in x[:256]:
        out = run(cpu, knl, x=x, d=d)
        with np.errstate(all="ignore"):
            assert_close(out["whole"], x // d)
            assert_close(out["rest"], x % d)


def test_unsigned_words_divided_by_a_scalar(cpu):
    knl = on_items(kernel("{[i]: 0<=i<n}", "whole[i] = x[i] // d\nrest[i] = x[i] % d"), size=64)
    assert "modulo_by_scalar" in tr.runtime_source(tr.add_dtypes(knl, {"x,d": np.uint32}), "avx2")
    powers = (2 ** np.arange(33)[:, None] + [-1, 0, 1]).astype(np.uint32).ravel()
    anywhere = RNG.integers(0, 2 ** RNG.integers(1, 33, 200)).astype(np.uint32)
    for d in [*powers, *anywhere]:
        with np.errstate(all="ignore"):
            multiples = np.r_[anywhere, powers] // d * d
            x = np.r_[multiples, multiples - 1, powers, anywhere]
            out = run(cpu, knl, x=x, d=d)
            assert_close(out["whole"], x // d)
            assert_close(out["rest"], x % d)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_truths_among_short_integers(cpu, dtype):
    body = """
        <> is_less = a[i] < b[i]
        less[i] = is_less
        same[i] = (a[i] == b[i]) != p[i]
        logic[i] = (p[i] and not q[i]) or (q[i] and a[i] >= b[i])
        chosen[i] = a[i] if is_less or p[i] else b[i]
        kept[i] = a[i] {if=q[i]}
        """
    knl = on_items(kernel("{[i]: 0<=i<n}", body), size=64)
    totals = kernel("{[i]: 0<=i<n}", "some = any(i, p[i] and a[i] > b[i])\nnone = all(i, not p[i])")
    for n, share in [(1, 1), (31, 0.5), (200, 0), (333, 0.01), (1000, 0.5)]:
        a, b = (RNG.integers(-2, 2, (2, n)) * (np.iinfo(dtype).max // 3)).astype(dtype)
        p, q = RNG.random((2, n)) < share
        out = run(cpu, knl, a=a, b=b, p=p, q=q, kept=b.copy())
        assert_close(out["less"].view(np.uint8), a < b)
        assert_close(out["same"].view(np.uint8), (a == b) != p)
        assert_close(out["logic"].view(np.uint8), (p & ~q) | (q & (a >= b)))
        assert_close(out["chosen"], np.where((a < b) | p, a, b))
        assert_close(out["kept"], np.where(q, a, b))
        out = run(cpu, totals, a=a, b=b, p=p)
        assert (out["some"], out["none"]) == ((p & (a > b)).any(), not p.any())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("count", ["c", "counts[i]"])
def test_shifts_of_short_integers(cpu, dtype, count):
    body = f"left[i] = x[i] << {count}\nright[i] = x[i] >> {count}"
    knl = on_items(kernel("{[i]: 0<=i<n}", body), size=64)
    x = RNG.integers(0, 1 << 16, 203).astype(dtype)
    for c in np.array([-128, -1, 0, 1, 7, 8, 15, 16, 33]).astype(dtype):
        given = {"c": c} if count == "c" else {"counts": np.full_like(x, c)}
        out = run(cpu, knl, x=x, **given)
        assert_close(out["left"], x << c)
        assert_close(out["right"], x >> c)


def between_closed_pages(dtype):
    """A page of elements. A step off either end faults."""
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for start in (0, 2 * size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + start), size, 0) == 0
    return pages[size : 2 * size].view(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16])
@pytest.mark.parametrize("body", ["y[i] = x[i]", "y[i] = x[i] {if=on[i] > 0}"])
def test_short_elements_under_a_mask_stay_inside_their_arrays(cpu, dtype, body):
    knl = on_items(kernel("{[i]: 0<=i<n}", body), size=64)
    source, target = between_closed_pages(dtype), between_closed_pages(dtype)
    source[:] = RNG.integers(1, 100, len(source))
    for n in [1, 7, 9, 31, 33, 100]:
        on = RNG.integers(0, 2, n, i32) if "on" in body else np.ones(n, i32)
        for place in (slice(n), slice(-n, None), slice(50, 50 + n)):
            target[:] = 0
            run(cpu, knl, x=source[place], y=target[place], **({"on": on} if "on" in body else {}))
            assert_close(target[place], source[place] * on)
            assert np.count_nonzero(target) == on.sum()


@pytest.mark.parametrize("dtype", [f32, f64, np.int64])
def test_tables_of_up_to_two_vectors(cpu, dtype):
    for size in [3, 8, 11, 16]:
        knl = kernel("{[i]: 0<=i<n}", "y[i] = t[k[i]]", [tr.GlobalArg("t", dtype, shape=(size,))])
        t, k = (1e12 * RNG.random(size)).astype(dtype), RNG.integers(0, size, 99, i32)
        np.testing.assert_array_equal(run(cpu, on_items(knl), t=t, k=k)["y"], t[k])


@pytest.mark.parametrize("dtype", [f32, f64])
def test_extremes_with_nans_on_either_side(cpu, dtype):
    names = {"min": np.minimum, "max": np.maximum, "fmin": np.fmin, "fmax": np.fmax}
    knl = on_items(kernel("{[i]: 0<=i<n}", [f"of_{f}[i] = {f}(a[i], b[i])" for f in names]))
    a, b = RNG.choice(np.array([np.nan, -np.inf, -2, 1, np.inf], dtype), (2, 200))
    out = run(cpu, knl, a=a, b=b)
    for name, function in names.items():
        np.testing.assert_array_equal(out[f"of_{name}"], function(a, b))


def test_a_small_triangle_is_unrolled(cpu):
    body = "y[e, i] = (b[e, i] - sum(j, a[e, i, j]*y[e, j])) / a[e, i, i]"
    declared = [tr.GlobalArg("a", f64, shape="n, 5, 5"), tr.GlobalArg("b, y", f64, shape="n, 5")]
    knl = kernel("{[e, i, j]: 0<=e<n and 0<=i<5 and 0<=j<i}", body, declared)
    knl = tr.tag_inames(tr.split_iname(knl, "e", 2, inner_tag="ilp"), "i:unr, j:unr")
    a, b = np.tril(RNG.random((37, 5, 5))) + 2 * np.eye(5), RNG.random((37, 5))
    assert_close(run(cpu, knl, a=a, b=b)["y"], np.linalg.solve(a, b[..., None])[..., 0])
    assert not re.search(r"for \(long [ij][ _]", tr.runtime_source(knl, cpu))


def test_strided_values_wrap_around_in_a_condition(cpu):
    knl = on_items(kernel("{[i]: 0<=i<n}", "y[i] = 1 if -x[i, 0] < 1 else x[i, 1]"))
    x = np.tile([np.iinfo(np.int64).min, 7], (40, 1))
    assert (run(cpu, knl, x=x)["y"] == 1).all()
