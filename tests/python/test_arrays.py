"""Arrays: views, arithmetic, reductions, random numbers and vector types."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal
from treadle import cltypes

RNG = np.random.default_rng(0)
VIEWS = [
    np.s_[1],
    np.s_[:, ::2],
    np.s_[::-1, 1:4, None],
    np.s_[..., -1],
    np.s_[2:2],
    np.s_[1, 2, 3],
]


def assert_same(array, want, rtol=0):
    assert (array.shape, array.dtype) == (np.shape(want), want.dtype)
    assert_allclose(array.get(), want, rtol=rtol)


@pytest.mark.parametrize("index", VIEWS, ids=str)
def test_views_get_and_set(queue, index):
    host = RNG.random((3, 5, 4))
    array = tr.array.to_device(queue, host)
    assert_same(array[index], host[index])
    host[index] = RNG.random(np.shape(host[index]))
    array[index].set(np.array(host[index]))
    assert_same(array, host)


def test_wide_views_and_long_copies(queue):
    host = RNG.random((2100, 1100))
    array = tr.array.to_device(queue, host)
    assert_same(array[:, 7], host[:, 7])
    host[::-1, 3] = np.arange(2100)
    array[::-1, 3].set(np.arange(2100.0))
    assert_array_equal(array.T.ravel().get(), host.T.ravel())


def test_layouts(queue):
    host = np.asfortranarray(RNG.random((40, 70)))
    array = tr.array.to_device(queue, host)
    assert array.flags.f_contiguous and array.strides == host.strides == array.get().strides
    assert_same(array.T.reshape(-1, 8), host.T.reshape(-1, 8))
    assert_same(array.ravel(), host.ravel())
    assert_same(tr.array.zeros_like(array), np.zeros_like(host))
    assert_same(tr.array.to_device(queue, host.astype(">f8")[::3]), host[::3])
    with pytest.raises(IndexError):
        array[40]
    with pytest.raises(tr.Error, match="not contiguous"):
        array[::2].reshape(-1)
    with pytest.raises(tr.Error, match="float32"):
        array.set(host.astype(np.float32))


def test_set_fills_a_dense_part_and_nothing_else(queue):
    host = RNG.random((6, 5))
    array = tr.array.to_device(queue, host)
    array[2:4].set(host[:2])
    array[5].set(host[0, ::-1])
    assert_same(array, np.vstack([host[:2], host[:2], host[4], host[0, ::-1]]))


OPERATIONS = {
    "weak numbers": lambda x, k: 2 - x / 3.0,
    "typed numbers": lambda x, k: np.float64(2) * x,
    "promotion": lambda x, k: x + k,
    "integers": lambda x, k: k // 3 % 2,
    "broadcast": lambda x, k: x[:, :1] * x[0],
    "strided": lambda x, k: abs(x[::-2, 1:].T),
    "comparison": lambda x, k: x > 0,
    "complex": lambda x, k: (x * 1j).conj().imag,
    "conversion": lambda x, k: (x * 3).astype(np.int16),
    "no axes": lambda x, k: -x[1, 2],
    "empty": lambda x, k: x[:0] + x[:0],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_arithmetic_is_numpys(queue, name):
    x, k = RNG.normal(size=(7, 9)).astype(np.float32), RNG.integers(-9, 9, (7, 9), np.int32)
    got = OPERATIONS[name](tr.array.to_device(queue, x), tr.array.to_device(queue, k))
    assert_same(got, OPERATIONS[name](x, k), rtol=1e-6)


def test_updates_in_place(queue):
    host = np.arange(30.0)
    array = tr.array.to_device(queue, host)
    for x in (host, array):
        x[1:] += x[:-1]
        x *= x
        x[::3] = 5
    assert_same(array, host)
    counts = tr.array.zeros(queue, 3, np.int32)
    with pytest.raises(TypeError, match="cannot hold"):
        counts += 0.5
    with pytest.raises(ValueError, match="broadcast"):
        array + array[1:]


def test_operations_repeat_on_changing_operands_in_threads(queue):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(60):
            shape = rng.choice([1, 2], rng.choice([1, 2, 6]))
            host = rng.integers(9, size=(2, *shape)).astype(rng.choice(["f4", "i2"]))
            x, y = tr.array.to_device(queue, host[0]), tr.array.to_device(queue, host)[1]
            assert_same(x + y, host[0] + host[1])
            x *= y
            assert_same(x, host[0] * host[1])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(6)))


def test_functions(queue):
    host = RNG.random(33)
    x = tr.array.to_device(queue, host)
    assert_same(tr.clmath.exp(x), np.exp(host), rtol=1e-14)
    assert_same(tr.clmath.hypot(2, x, queue), np.hypot(2, host), rtol=1e-14)
    assert_same(tr.array.if_positive(x - 0.5, x, 0), np.where(host > 0.5, host, 0))
    assert_same(tr.array.arange(queue, 3, 20, 4, dtype=np.int32), np.arange(3, 20, 4, np.int32))
    assert_same(tr.array.stack([x, x], axis=1), np.stack([host, host], axis=1))


@pytest.mark.parametrize("size", [1, 1000, 9_000_011])
def test_reductions(queue, size):
    host = RNG.random(size, np.float32)
    x = tr.array.to_device(queue, host)
    assert_same(tr.array.sum(x), host.sum(), rtol=1e-5)
    assert_same(tr.array.dot(x, x), np.square(host).sum(), rtol=1e-5)
    assert_same(tr.array.max(x), host.max())


def test_reductions_of_other_types_and_layouts(queue):
    small = RNG.integers(-99, 127, (50, 9), np.int8)
    array = tr.array.to_device(queue, small)
    assert_same(tr.array.sum(array[::2, 1:]), small[::2, 1:].sum())
    assert_same(array.min(), small.min())
    assert int(tr.array.sum(array[:0])) == 0 and array.any() and not (array > 0).all()
    z = RNG.random(9) + 1j * RNG.random(9)
    assert_same(tr.array.vdot(*[tr.array.to_device(queue, z)] * 2), np.vdot(z, z), rtol=1e-14)
    with pytest.raises(ValueError, match="empty"):
        tr.array.max(array[:0])


def test_long_sums_stay_accurate(queue):
    tenths = tr.array.empty(queue, 1 << 24, np.float32).fill(0.1)
    assert_allclose(tr.array.sum(tenths).get(), 0.1 * (1 << 24), rtol=1e-5)


def test_first_block_is_philox(queue):
    # The known answer for a zero counter and key, from the algorithm's authors.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], np.uint32)
    got = tr.clrandom.PhiloxGenerator(seed=0).uniform(queue, 4, np.float32)
    assert_array_equal(got.get(), (words >> 8) / 2**24)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_one_stream_on_every_device(queue, cpu_queue, dtype):
    def draw(on, order):
        generator = tr.clrandom.PhiloxGenerator(seed=2**40 + 1)
        return [generator.uniform(on, (101, 99), dtype, order, a=-3, b=50).get() for _ in range(2)]

    first, second = draw(queue, "F")
    assert_array_equal([first, second], draw(cpu_queue, "C"))
    assert (first != second).mean() > 0.9
    assert -3 <= first.min() < -2 and 49 <= first.max() < 50 and abs(first.mean() - 23.25) < 1


def test_normal_numbers(queue):
    values = tr.clrandom.PhiloxGenerator(seed=1).normal(queue, 40001, np.float32, mu=2, sigma=3)
    assert_allclose([values.get().mean(), values.get().std()], [2, 3], atol=0.06)


def test_vector_fill(queue):
    value = cltypes.make_short3(1, -2, 3)
    filled = tr.array.empty(queue, 7, cltypes.short3).fill(value).get()
    assert filled.dtype == cltypes.short3 and filled["y"].tolist() == [-2] * 7


def test_vector_types_are_pyopencls():
    theirs = pytest.importorskip("pyopencl.cltypes")
    assert len(cltypes.vec_types) == 50
    for key, dtype in cltypes.vec_types.items():
        assert dtype == theirs.vec_types[key]
    assert cltypes.make_int8(*range(8)) == theirs.make_int8(*range(8))


def test_sums_and_products_of_truths_are_truths(queue):
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    x, y = (tr.array.to_device(queue, host) for host in (a, b))
    assert_same(x + y, a + b)
    assert_same(x * y, a * b)
    assert_same(True + x, True + a)
    assert_same(x + 1, (a + 1).astype((x + 1).dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int16, np.int32])
def test_integer_division_is_exact(cpu_queue, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([least, least + 1, -7, -1, 0, 1, 2, 3, 49, most - 1, most]).astype(dtype)
    values = np.r_[edges, RNG.integers(least, most, 300, dtype)]
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    a = np.r_[a, a // np.maximum(b, 1) * b]
    b = np.r_[b, b]
    x, y = (tr.array.to_device(cpu_queue, host) for host in (a, b))
    with np.errstate(all="ignore"):
        assert_same(x // y, a // b)
        assert_same(x % y, a % b)
        for divisor in edges:
            assert_same(x // divisor, a // divisor)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_draw_starts_as_a_short_one_and_ends_as_on_cpu(queue, cpu_queue, dtype):
    def draw(where, count):
        return tr.clrandom.PhiloxGenerator(seed=3).uniform(where, count, dtype).get()

    long = draw(queue, 2**22 + 3)
    assert_array_equal(long[:7], draw(queue, 7))
    assert_array_equal(long[-9:], draw(cpu_queue, 2**22 + 4)[-10:-1])
