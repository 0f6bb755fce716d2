"""Operators, functions and conversions give NumPy's values on every device."""

import itertools

import numpy as np
import pytest
import scipy.special
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

INTEGERS = [np.uint8, np.int16, np.int32, np.uint32, np.int64]
INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def _no_numpy_warnings():
    with np.errstate(all="ignore"):
        yield


def compiles_as_cuda(knl):
    if tr.cuda.has_cuda_compiler():
        tr.cuda.compile(tr.runtime_source(knl, "sm_90"), arch="sm_90")


def evaluate(queue, expressions, **inputs):
    """The value of each expression of the inputs, element by element."""
    body = [f"<> {name} = all_{name}[i]" for name in inputs]
    body += [f"out{k}[i] = {text}" for k, text in enumerate(expressions)]
    knl = tr.make_kernel("{[i]: 0<=i<n}", ["for i", *body, "end"], options="return_dict")
    arrays = {f"all_{name}": values for name, values in inputs.items()}
    knl = tr.add_dtypes(knl, {name: values.dtype for name, values in arrays.items()})
    knl = tr.split_iname(knl, "i", 16, outer_tag="g.0", inner_tag="l.0")
    if queue.device.name == tr.CommandQueue("cpu").device.name:
        compiles_as_cuda(knl)
    _, outputs = knl(queue, **arrays)
    return {text: outputs[f"out{k}"] for k, text in enumerate(expressions)}


def all_pairs(values, dtype):
    return (np.array(side, dtype) for side in zip(*itertools.product(values, values), strict=True))


def check(queue, cases, tolerance=0.0, **inputs):
    for text, got in evaluate(queue, cases, **inputs).items():
        want = eval(text, dict(inputs)) if cases[text] is None else cases[text]
        assert got.dtype == want.dtype, text
        if tolerance and want.dtype.kind in "fc":
            assert_allclose(got, want, rtol=tolerance, atol=tolerance * 1e-2, err_msg=text)
        else:
            assert_array_equal(got, want, err_msg=text)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_around_and_never_trap(queue, dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, info.bits - 1, info.bits, info.max, info.max - 2]
    a, b = all_pairs(values + ([-1, -7, info.min] if info.min else []), dtype)
    bits = [int(x) % 2**info.bits for x in a]
    operators = ["+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^", "<", "=="]
    cases = dict.fromkeys(f"a {operator} b" for operator in operators)
    cases |= dict.fromkeys(["-a", "~a", "a // 4", "a % 8", "a // 3", "a % 3", "a << 3", "abs(a)"])
    cases |= dict.fromkeys(["a + 1 > a", "(a * b) >> 2", "a ** (b & 7)", "a ** 3"])
    high = [int(x) * int(y) >> info.bits for x, y in zip(a, b, strict=True)]
    cases |= {
        "int64(abs(a))": abs(a).astype(np.int64),
        "abs(a) // 3": abs(a) // 3,
        "int64(0 - a)": (0 - a).astype(np.int64),
        "int64(a // b)": (a // b).astype(np.int64),
        "min(a, b)": np.minimum(a, b),
        "max(a, b)": np.maximum(a, b),
        "max(max(a, -b), a ^ b)": np.maximum(np.maximum(a, -b), a ^ b),
        "min(min(-a, b), a ^ b)": np.minimum(np.minimum(-a, b), a ^ b),
        "mul_hi(a, b)": np.array(high, dtype),
        "popcount(a)": np.array([x.bit_count() for x in bits], dtype),
        "clz(a)": np.array([info.bits - x.bit_length() for x in bits], dtype),
    }
    check(queue, cases, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_special_values_and_python_division(queue, dtype):
    a, b = all_pairs([0.0, -0.0, 1.0, -7.5, 2.0, 0.1, 1000.0, INF, -INF, NAN], dtype)
    cases = dict.fromkeys(["a + b", "a * b", "-a", "a % b", "a // b", "a <= b", "a != b"])
    cases |= dict.fromkeys(["a / b", "a ** 2", "a ** 3", "a ** -2", "abs(a)"])
    cases |= {"min(a, b)": np.minimum(a, b), "max(a, b)": np.maximum(a, b)}
    cases |= {f"{f}(a)": getattr(np, f)(a) for f in ["isnan", "isinf", "isfinite", "floor"]}
    cases |= {"signbit(a) and a == a": np.signbit(a), "fmax(a, b)": np.fmax(a, b)}
    check(queue, cases, 4 * np.finfo(dtype).eps, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_functions(queue, dtype):
    a, b = np.random.default_rng(0).uniform(0.05, 0.95, (2, 37)).astype(dtype)
    names = "sqrt exp log sin cos tan sinh cosh tanh exp2 expm1 log2 log10 log1p cbrt ceil rint"
    cases = {f"{f}(a)": getattr(np, f)(a) for f in names.split()}
    cases |= {f"a{f}(a)": getattr(np, f"arc{f}")(a) for f in ["sin", "cos", "tan", "sinh", "tanh"]}
    cases |= {
        f"{f}(a, b)": getattr(np, f)(a, b) for f in ["hypot", "fmod", "copysign", "nextafter"]
    }
    cases |= {"erf(a)": scipy.special.erf(a), "tgamma(a)": scipy.special.gamma(a), "a ** b": a**b}
    cases |= {"rsqrt(a)": a**-0.5, "ldexp(a, 3)": 8 * a, "fma(a, b, a)": a * b + a}
    check(queue, cases, 32 * np.finfo(dtype).eps, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(queue, dtype):
    a, b = all_pairs([1 + 2j, -0.5 + 0.25j, -4, 0.75j, 0.6 - 0.8j, 1 - 2j], dtype)
    x = np.linspace(1, 2, a.size, dtype=a.real.dtype)
    cases = dict.fromkeys(["a + b", "a - b", "a * b", "a / b", "-a", "a == b", "a != b", "a * x"])
    cases |= dict.fromkeys(["x / a", "a ** 2", "a ** 3", "a ** b", "abs(a)", "a * 2j + 1"])
    names = "sqrt exp log sin cos tan sinh cosh tanh conj real imag"
    cases |= {f"{f}(a)": getattr(np, f)(a) for f in names.split()}
    check(queue, cases, 64 * np.finfo(dtype).eps, a=a, b=b, x=x)


def test_booleans(queue):
    a, b = all_pairs([False, True], bool)
    cases = dict.fromkeys(["a | b", "a & b", "a ^ b", "a < b"])
    check(queue, cases | {"a and not b": a & ~b, "int32(a) + 1": a + np.int32(1)}, a=a, b=b)


def test_conversions(queue):
    x = np.array(
        [0, 0.5, -1.5, 2.5, 200.25, 2049, 65519.9, 65520, 6e-8, 2.9e-8, 1 + 2**-11 + 2**-40]
    )
    inputs = {"x": x, "f": x.astype(np.float32), "h": x.astype(np.float16), "k": x.astype(np.int64)}
    targets = ["float16", "float32", "float64", "complex64"]
    cases = {f"{to}({name})": inputs[name].astype(to) for name in inputs for to in targets}
    cases |= {f"{to}(x)": inputs["k"].astype(to) for to in ["int8", "uint8", "int32", "uint32"]}
    bits = inputs["f"].view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
    check(queue, cases | {"float32(bfloat16(f))": rounded.view(np.float32)}, **inputs)


def test_literals_keep_every_bit(queue):
    x, f, k = np.ones(1), np.ones(1, np.float32), np.ones(1, np.int64)
    reals = ["0.1", "5e-324", "1.7976931348623157e308", "1e22", "-0.0"]
    cases = dict.fromkeys(f"x * {text}" for text in reals)
    cases |= dict.fromkeys(["f * 0.1", "f * 16777217.0", "k * 9007199254740993", "x - -1.5"])
    cases |= {"x * INFINITY": x * INF, "f * NAN": f * NAN, "k * LONG_MIN": k * -(2**63)}
    check(queue, cases, x=x, f=f, k=k)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bessel_functions(cpu_queue, dtype):
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "y[i] = bessel_jn(i % 3, x[i]) + bessel_yn(2, x[i])")
    x = np.linspace(1, 9, 70, dtype=dtype)
    expected = scipy.special.jv(np.arange(70) % 3, x) + scipy.special.yv(2, x)
    for got in (knl(cpu_queue, x=x)[1][0], tr.interpret(knl, x=x)["y"]):
        np.testing.assert_allclose(got, expected, atol=1e-5)
    with pytest.raises(tr.Error, match="OpenCL has no Bessel"):
        tr.generate_code_v2(tr.add_dtypes(knl, {"x": dtype}))


def test_vectors_of_eight_are_made_by_opencls_names(cpu_queue):
    knl = tr.make_kernel("{:}", "y[0] = make_int8(0, 1, 2, 3, 4, 5, 6, 700).s7")
    assert knl(cpu_queue, out_host=True)[1][0][0] == 700


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_halves(queue, dtype):
    exponents = [1.5, -0.5, -1.5, 2.5, -4.5]
    lines = [f"y[{k}, i] = x[i]**{exponent}" for k, exponent in enumerate(exponents)]
    knl = tr.make_kernel("{[i]: 0 <= i < n}", lines)
    x = np.array([0, -0.0, -1, np.inf, -np.inf, np.nan, 1, 1e-3, 0.7, 3, 1234.5] * 4, dtype)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), np.c_[exponents]).astype(dtype)
    np.testing.assert_allclose(knl(queue, x=x)[1][0], expected, 6 * np.finfo(dtype).eps)
    assert " pow" not in tr.runtime_source(tr.add_dtypes(knl, {"x": dtype}), "opencl")
