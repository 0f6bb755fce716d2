"""The calling convention, and the checks at a call."""

import threading

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

LINE = "{[i]: 0 <= i < n}"
PLANE = "{[i, j]: 0 <= i < n and 0 <= j < m}"
AXPY = tr.make_kernel(LINE, "z[i] = a*x[i] + y[i]", name="axpy")
DOUBLE = tr.make_kernel(PLANE, "out[i, j] = 2*a[i, j] + j")


def doubled(a):
    return 2 * a + np.arange(a.shape[1], dtype=a.dtype)


def test_outputs_are_of_the_kind_of_the_inputs(queue):
    x = np.arange(5, dtype=np.float32)
    on_device = tr.array.to_device(queue, x)
    event, (z,) = AXPY(queue, a=2.0, x=x, y=x)
    event.wait()
    assert (type(z), z.dtype, z.tolist()) == (np.ndarray, np.float32, (3 * x).tolist())
    _, (z,) = AXPY.executor(queue.context)(queue, a=2, x=x, y=on_device, wait_for=[event])
    assert (type(z), z.get().tolist()) == (type(on_device), (3 * x).tolist())
    _, (z,) = AXPY(queue, a=np.float64(2), x=on_device, y=on_device, out_host=True)
    assert (type(z), z.dtype) == (np.ndarray, np.float64)
    given = np.zeros_like(x)
    assert AXPY(queue, a=1.0, x=on_device, y=x, z=given)[1][0] is given
    assert_array_equal(given, 2 * x)


def test_a_c_kernel_needs_no_queue():
    knl = tr.make_kernel(LINE, "out[i] = i*i", target=tr.ExecutableCTarget())
    event, (out,) = knl(n=4)
    assert (event, out.tolist()) == (None, [0, 1, 4, 9])


def test_sizes_are_solved_through_any_growing_expression(cpu_queue):
    knl = tr.make_kernel(
        "{[i]: 0 <= i < n + m + p}",
        "out[i] = 100*n + 10*m + p + a[0] + b[0] + c[0]",
        [tr.GlobalArg("a", shape="2*n + 1"), tr.GlobalArg("b", shape="m*m"),
         tr.GlobalArg("c", shape="n*p"), ...],
    )  # fmt: skip
    _, (out,) = knl(cpu_queue, a=np.zeros(7), b=np.zeros(16), c=np.zeros(15))
    assert out.tolist() == [345] * 12
    with pytest.raises(ValueError, match="'a' has shape"):
        knl(cpu_queue, a=np.zeros(8), b=np.zeros(16), c=np.zeros(15))


X = np.ones(4)
READ_ONLY = np.broadcast_to(X, (4,))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (dict(a=1.0, x=X, yy=X), KeyError, "did you mean 'y'"),
        (dict(a=1.0, x=X), tr.Error, "'y' is missing"),
        (dict(a=1.0, x=X, y=np.ones(5)), ValueError, r"n = 4 \(from 'x'\)"),
        (dict(a=1.0, x=X, y=X, n=3), ValueError, "'x' has shape"),
        (dict(a=1.0, x=X, y=X, n=4.5), ValueError, "argument 'n'"),
        (dict(a=1.0, x=X, y=np.ones((4, 1))), ValueError, "'y' has shape"),
        (dict(a=X, x=X, y=X), TypeError, "'a' must be a number"),
        (dict(a=1.0, x="text", y=X), TypeError, "'x' must be an array"),
        (dict(a=1.0, x=X, y=X, z=READ_ONLY), ValueError, "read-only"),
        (dict(a=1.0, x=X, y=X, z=np.lib.stride_tricks.as_strided(np.ones(4), (4,), (0,))),
         ValueError, "one place"),
    ],
)  # fmt: skip
def test_a_wrong_call_names_the_argument(cpu_queue, arguments, error, words):
    with pytest.raises(error, match=words) as caught:
        AXPY(cpu_queue, **arguments)
    assert isinstance(caught.value, tr.Error)


def test_a_declared_type_is_kept(cpu_queue):
    knl = tr.add_dtypes(AXPY, {"x,y": np.int32, "a": np.int8})
    x = np.ones(4, np.int32)
    assert knl(cpu_queue, a=100, x=x, y=x)[1][0].tolist() == [101] * 4
    with pytest.raises(ValueError, match="300 cannot be held"):
        knl(cpu_queue, a=300, x=x, y=x)
    with pytest.raises(TypeError, match="'y' has type float64"):
        knl(cpu_queue, a=1, x=x, y=X)


VIEWS = {
    "columns": lambda a: a.T,
    "block": lambda a: a[2:9, 3:11],
    "steps": lambda a: a[1::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_and_written_in_place(queue, view):
    a = np.arange(12.0 * 15).reshape(12, 15)
    want = np.full_like(a, -1)
    VIEWS[view](want)[...] = doubled(VIEWS[view](a))
    for place in (np.copy, lambda host: tr.array.to_device(queue, host)):
        out = place(np.full_like(a, -1))
        DOUBLE(queue, a=VIEWS[view](place(a)), out=VIEWS[view](out))
        assert_array_equal(out if isinstance(out, np.ndarray) else out.get(), want)


def test_arrays_that_no_kernel_can_address_are_copied(cpu_queue):
    records = np.zeros((3, 5), [("flag", np.int8), ("value", np.float64), ("twice", np.float64)])
    records["value"] = np.arange(15).reshape(3, 5)
    DOUBLE(cpu_queue, a=records["value"], out=records["twice"])
    assert_array_equal(records["twice"], doubled(records["value"]))
    swapped = records["value"].astype(">f8")
    assert_array_equal(DOUBLE(cpu_queue, a=swapped)[1][0], records["twice"])


def test_flat_subscripts_count_in_the_declared_layout(queue):
    knl = tr.make_kernel(
        "{[i]: 0 <= i < 6}", "out[i] = a[[i]]", [tr.GlobalArg("a", shape=(2, 3)), ...]
    )
    a = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    assert knl(queue, a=a)[1][0].tolist() == list(range(6))


def test_an_input_keeps_its_values_when_it_overlaps_an_output(queue):
    knl = tr.make_kernel(LINE, "out[i] = x[i] + 1")
    data = tr.array.to_device(queue, np.arange(3000.0))
    knl(queue, x=data[:-1], out=data[1:])
    assert_array_equal(data.get(), np.r_[0, 1:3000])


def test_outputs_may_interleave_but_not_overlap(cpu_queue):
    knl = tr.make_kernel(LINE, ["p[i] = i", "q[i] = -i"])
    data = np.zeros((40, 2))
    knl(cpu_queue, p=data[:, 0], q=data[:, 1])
    assert_array_equal(data, np.arange(40)[:, None] * [1, -1])
    with pytest.raises(ValueError, match="both written"):
        knl(cpu_queue, p=data[1:, 0], q=data[:-1, 0])


def test_a_declared_alignment_is_provided(queue):
    knl = tr.make_kernel(LINE, "x[i] = 2*x[i]", [tr.GlobalArg("x", shape="n", alignment=256), ...])
    data = tr.array.to_device(queue, np.arange(70, dtype=np.float32))
    knl(queue, x=data[1:])
    assert_array_equal(data.get(), 2 * np.arange(70))


def test_a_subscript_from_data_is_reported_and_the_queue_goes_on(queue):
    knl = tr.make_kernel(LINE, "out[i] = table[keys[i]]")
    table = np.arange(5.0)
    with pytest.raises(tr.Error, match="table"):
        knl(queue, table=table, keys=np.array([1, 5, 2]))
    assert knl(queue, table=table, keys=np.array([4, 0]))[1][0].tolist() == [4, 0]


def test_a_grid_longer_than_the_device_allows(queue):
    knl = tr.tag_inames(DOUBLE, "i:g.1, j:g.0")
    a = np.random.default_rng(0).random((70001, 2))
    assert_allclose(knl(queue, a=a)[1][0], doubled(a))


def test_sizes_past_32_bits(cpu_queue):
    knl = tr.make_kernel(
        "{[i]: n - 3 <= i < n}", "out[n - 1 - i] = i", [tr.GlobalArg("out", shape=3), ...]
    )
    assert knl(cpu_queue, n=2**33, out_host=True)[1][0].tolist() == [2**33 - k for k in (1, 2, 3)]


def test_threads_call_one_kernel_at_many_sizes(queue):
    wrong = []

    def work(first):
        for n in range(first, 600, 3):
            x = np.arange(float(n))
            if not np.array_equal(AXPY(queue, a=float(first), x=x, y=x)[1][0], (first + 1) * x):
                wrong.append(n)

    threads = [threading.Thread(target=work, args=(first,)) for first in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_a_separate_axis_is_one_array_for_each_index(queue):
    knl = tr.fix_parameters(DOUBLE, m=2)
    knl = tr.tag_array_axes(knl, "a,out", "c,sep")
    a = np.arange(10.0).reshape(5, 2)
    _, parts = knl(queue, a=a)
    assert_array_equal(parts, doubled(a).T)
    given = [np.zeros(5), np.zeros(5)]
    assert knl(queue, a=parts, out=given)[1][1] is given[1]
    assert_array_equal(given, doubled(doubled(a)).T)


def test_a_declared_offset_counts_from_the_start_of_a_whole_array(queue):
    knl = tr.make_kernel(LINE, "y[i] = -1", [tr.GlobalArg("y", offset=3, shape=10), ...])
    y = np.zeros(10)
    knl(queue, y=y, n=7)
    assert y.tolist() == [0] * 3 + [-1] * 7
    with pytest.raises(tr.Error, match="'y'"):
        knl(queue, y=y, n=8)


def test_a_python_integer_never_wraps_around(cpu_queue):
    knl = tr.make_kernel(LINE, ["total[i] = x[i] + a", "below[i] = x[i] < a"])
    x = np.full(3, 100, np.uint8)
    assert knl(cpu_queue, x=x, a=5)[1][1].dtype == np.uint8
    for a in (300, -1, 2**40):
        _, (below, total) = knl(cpu_queue, x=x, a=a)
        assert (below[0], total[0]) == (a > 100, 100 + a)


def test_a_large_call_is_right_for_each_tiny_size(queue):
    for m in (3, 2, 3, 9):
        a = np.arange(530_000 * m, dtype=np.float32).reshape(-1, m)
        assert_array_equal(DOUBLE(queue, a=a)[1][0], doubled(a))


@pytest.mark.parametrize("on_device", [False, True])
def test_a_repeated_call_is_checked_as_the_first(queue, on_device):
    knl = tr.make_kernel(LINE, "y[i] = a*x[n - 1 - i]")
    place = (lambda host: tr.array.to_device(queue, host)) if on_device else np.copy
    x, y = place(np.arange(40, dtype=np.int8)), place(np.zeros(40, np.int8))
    for a in (1, 2, 3):
        assert knl(queue, a=a, x=x, y=y)[1][0] is y
        assert_array_equal(np.asarray(y), a * np.arange(40)[::-1])
    knl(queue, a=1, x=y, y=y)
    assert_array_equal(np.asarray(y), 3 * np.arange(40))
    with pytest.raises(tr.Error):
        knl(queue, a=1, x=x, y=y[:39])
    fixed = np.zeros(40, np.int8)
    fixed.flags.writeable = False
    with pytest.raises(tr.Error, match="read-only"):
        knl(queue, a=1, x=x, y=fixed)


def test_a_repeated_call_copies_a_misaligned_array_and_reports_a_fault(queue):
    knl = tr.make_kernel(LINE, "y[i] = x[k[i]]", [tr.GlobalArg("x", shape=("n",)), ...])
    x, k = np.arange(9.0), np.arange(9)[::-1].copy()
    misaligned = np.zeros(73, np.uint8)[1:].view(np.float64)
    for y in (np.zeros(9), np.zeros(9), misaligned):
        knl(queue, x=x, k=k, y=y)
        assert_array_equal(y, x[::-1])
    with pytest.raises(tr.Error, match="bounds|outside"):
        knl(queue, x=x, k=k + 1, y=np.zeros(9))


def test_a_series_of_short_launches_covers_every_group(cpu_queue):
    knl = tr.split_iname(tr.make_kernel(LINE, "y[i] = y[i] + 1"), "i", 64, outer_tag="g.0")
    for length in (70, 9_001, 70_001, 700_001):
        y = np.zeros(length, np.int64)
        for _ in range(200):
            knl(cpu_queue, y=y)
        assert (y == 200).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_a_kernel_writes_an_image(queue, dtype):
    a = np.arange(15, dtype=dtype).reshape(3, 5)
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i < 3 and 0 <= j < 5}",
        "out[i, j] = a[i, j] + 1",
        [tr.ImageArg("out", dtype, shape=(3, 5)), ...],
    )
    got = np.zeros_like(a)
    assert knl(queue, a=a, out=got)[1][0] is got
    assert_array_equal(got, a + 1)
    image = tr.image_from_array(queue.context, a, mode="w")
    knl(queue, a=2 * a, out=image)
    tr.enqueue_copy(queue, got, image, origin=(0, 0), region=image.shape)
    assert_array_equal(got, 2 * a + 1)
    with pytest.raises(tr.Error, match="image"):
        knl(queue, a=a)
