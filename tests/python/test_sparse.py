"""Sparse matrices against SciPy."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

sp = pytest.importorskip("scipy.sparse")
rng = np.random.default_rng(0)


def with_lengths(lengths, columns, span=None):
    rows = np.repeat(np.arange(len(lengths)), lengths)
    places = rng.integers(0, span or columns, len(rows))
    return sp.csr_array((rng.normal(size=len(rows)), (rows, places)), (len(lengths), columns))


def banded(n, columns=None):
    return sp.diags_array([-1.0, 4, -2], offsets=[-1, 0, 5], shape=(n, columns or n)).tocsr()


def revalued(matrix, values):
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def mixed():
    """Has every kind of slice."""
    columns = 300_000
    parts = []
    for pattern in (
        banded(4096, columns),
        with_lengths(rng.integers(0, 9, 4096), columns, span=5000),
        with_lengths(np.r_[rng.integers(0, 9, 4094), 3000, 90], columns),
    ):
        values = np.full(pattern.nnz, 2.0)
        values[pattern.nnz // 3 :] = rng.integers(1, 4, pattern.nnz - pattern.nnz // 3)
        values[-pattern.nnz // 50 :] = rng.normal(size=-(-pattern.nnz // 50))
        parts.append(revalued(pattern, values))
    return sp.vstack([*parts, banded(7, columns)], "csr")


MIXED = mixed()
PATTERNS = {
    "banded": banded(1003),
    "wide": banded(50, 90),
    "tall": banded(90, 50),
    "random": with_lengths(rng.integers(0, 30, 9000), 200_000),
    "power law": with_lengths(np.minimum(rng.zipf(1.8, 9000), 5000), 9000),
    "dense row": sp.vstack([np.ones((1, 9000)), sp.eye_array(9000)], "csr"),
    "some long rows": with_lengths(np.where(np.arange(9000) % 1000, 1, 120), 9000),
    "mostly empty": with_lengths(np.arange(9000) % 50 == 0, 9000),
    "mixed": MIXED,
}


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    tolerance = 500 * np.finfo(got.dtype).eps if got.dtype.kind in "fc" else 0
    assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def seed_layout(matrix, height):
    """The padding, spelled out."""
    columns, values, widths = [], [], [0]
    for first in range(0, matrix.shape[0], height):
        rows = [
            slice(*matrix.indptr[r : r + 2])
            for r in range(first, min(first + height, matrix.shape[0]))
        ]
        widths.append(max(row.stop - row.start for row in rows))
        latest = 0
        for step, lane in np.ndindex(widths[-1], height):
            is_entry = lane < len(rows) and rows[lane].start + step < rows[lane].stop
            latest = matrix.indices[rows[lane].start + step] if is_entry else latest
            columns.append(latest if lane < len(rows) else 0)
            values.append(matrix.data[rows[lane].start + step] if is_entry else 0)
    return columns, np.cumsum(widths), values


@pytest.mark.parametrize(
    ("height", "dtype"), [(4, "f4"), (8, "f8"), (3, "c16"), (1, "i2"), (32, "f2")]
)
def test_csr_to_sell(height, dtype):
    matrix = with_lengths(rng.integers(0, 6, 71), 40)
    matrix.data = (9 * matrix.data).astype(dtype)
    count, columns, sliceptr, slicecol, values = tr.sparse.csr_to_sell(
        71, matrix.indptr, matrix.indices, matrix.data, height
    )
    want_columns, want_slicecol, want_values = seed_layout(matrix, height)
    assert count == len(want_slicecol) - 1
    assert_array_equal(slicecol, want_slicecol.astype(np.int32), strict=True)
    assert_array_equal(sliceptr, height * slicecol, strict=True)
    assert_array_equal(columns.view(np.int32).ravel(), want_columns)
    assert_array_equal(values.view(dtype).ravel(), want_values)
    if height == 4:
        assert (columns.dtype, values.dtype) == (tr.cltypes.int4, tr.cltypes.float4)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i1"])
@pytest.mark.parametrize("name", PATTERNS)
def test_storage_is_lossless_and_small(queue, name, dtype):
    pattern = PATTERNS[name]
    for values in (pattern.data, 9 * rng.normal(size=pattern.nnz)):
        matrix = revalued(pattern, values.astype(dtype))
        stored = tr.sparse.Matrix(queue, matrix)
        for got, expected in zip(
            stored.to_csr(), (matrix.data, matrix.indices, matrix.indptr), strict=True
        ):
            assert_array_equal(got, expected)
        csr_bytes = matrix.data.nbytes + 4 * (matrix.nnz + matrix.shape[0] + 1)
        assert stored.nbytes <= 1.2 * csr_bytes + 512, stored.format


def test_the_format_names_each_choice(queue):
    words = ["diagonals", "16-bit", "32-bit", "shared", "table", "own", "sorted", "split"]
    text = tr.sparse.Matrix(queue, MIXED).format
    assert [word for word in words if word not in text] == []


def test_product_and_special_values(queue):
    stored = tr.sparse.Matrix(queue, MIXED)
    x = rng.normal(size=MIXED.shape[1])
    assert_close(stored @ x, MIXED @ x)
    x[rng.integers(0, 5000, 60)] = np.resize([np.inf, -np.inf, np.nan], 60)
    x[0] = np.nan
    assert_allclose(stored @ x, MIXED @ x, atol=1e-11)


def test_infinite_values_stay_in_their_rows(queue):
    matrix = banded(100)
    matrix.data[matrix.data == -2] = np.inf
    assert_array_equal(tr.sparse.Matrix(queue, matrix) @ np.ones(100), matrix @ np.ones(100))


@pytest.mark.parametrize("copies", [1, 12])
def test_a_gpus_schedule_runs_anywhere(queue, copies):
    matrix = sp.vstack([MIXED] * copies, "csr")
    x = rng.normal(size=matrix.shape[1])
    x[0] = np.inf
    stored = tr.sparse.Matrix(queue, matrix, target="sm_90")
    assert "slices of 32" in stored.format
    assert_allclose(stored @ x, matrix @ x, atol=1e-11)


@pytest.mark.parametrize("name", ["wide", "tall", "dense row"])
def test_scaling_on_the_device(queue, name):
    matrix = PATTERNS[name]
    stored = tr.sparse.Matrix(queue, matrix)
    x, y = rng.normal(size=matrix.shape[1]), rng.normal(size=matrix.shape[0])
    out = tr.array.to_device(queue, y)
    assert stored.matvec(tr.array.to_device(queue, x), out, alpha=2, beta=-0.5) is out
    assert_close(out.get(), 2 * (matrix @ x) - 0.5 * y)


def test_out_is_not_read_and_may_be_x(queue):
    matrix = PATTERNS["banded"]
    stored, x = tr.sparse.Matrix(queue, matrix), rng.normal(size=1003)
    expected = matrix @ x
    assert_close(stored.matvec(x, out=np.full(1003, np.nan)), expected)
    assert_close(stored.matvec(x, out=x), expected)


def test_a_repeated_call_reads_its_arrays_again(queue):
    matrix = PATTERNS["banded"]
    stored, x = tr.sparse.Matrix(queue, matrix), rng.normal(size=1003)
    for alpha in (1, 1, 2, 2, 1):
        x += 1
        expected = alpha * (matrix @ x)
        assert_close(stored.matvec(x, out=x, alpha=alpha), expected)


@pytest.mark.parametrize(("sides", "order"), [(3, "C"), (8, "C"), (19, "C"), (2, "F"), (0, "C")])
def test_several_right_hand_sides(queue, sides, order):
    matrix = sp.vstack([PATTERNS["power law"], banded(500, 9000)], "csr")
    x = np.asarray(rng.normal(size=(9000, sides)), order=order)
    y = rng.normal(size=(9500, sides))
    expected = 2 * (matrix @ x) - y
    assert_close(tr.sparse.Matrix(queue, matrix).matvec(x, y, 2, -1), expected)


@pytest.mark.parametrize("types", ["f4 f4", "i4 f4", "i1 i2", "f4 c8", "c16 f8", "? ?"])
def test_types_promote_as_in_scipy(queue, types):
    def draw(size, dtype):
        values = 9 * rng.normal(size=size) + (1j * rng.normal(size=size) if "c" in dtype else 0)
        return values > 0 if dtype == "?" else values.astype(dtype)

    pattern = sp.vstack([banded(64), with_lengths(rng.integers(0, 9, 200), 64)], "csr")
    matrix, x = revalued(pattern, draw(pattern.nnz, types.split()[0])), draw(64, types.split()[1])
    assert_close(tr.sparse.Matrix(queue, matrix) @ x, matrix @ x)


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (40, 40)])
def test_empty_matrices(queue, shape):
    stored = tr.sparse.Matrix(queue, sp.csr_array(shape))
    assert_array_equal(stored @ np.full(shape[1], np.nan), np.zeros(shape[0]), strict=True)


def dense(stored):
    return sp.csr_array(stored.to_csr(), stored.shape).toarray()


def test_every_way_in_gives_the_same_matrix(cpu_queue):
    values, rows, columns = [1.0, 2, 3, 4], [0, 0, 0, 2], np.array([2, 1, 2, 0], np.uint8)
    expected = np.array([[0, 2, 4], [0, 0, 0], [4.0, 0, 0]])
    forms = [sp.coo_array(expected).asformat(name) for name in ("csc", "bsr", "dia", "dok", "lil")]
    for form in [(values, columns, [0, 3, 3, 4]), (values, (rows, columns)), expected, *forms]:
        stored = tr.sparse.Matrix(cpu_queue, form)
        assert_array_equal(dense(stored), expected)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_new_values_keep_their_order(queue, form):
    matrix = PATTERNS["banded"].asformat(form, copy=True)
    stored, x = tr.sparse.Matrix(queue, matrix), rng.normal(size=1003)
    assert_close(stored @ x, matrix @ x)
    assert stored.T.shape == (1003, 1003)
    matrix.data = rng.normal(size=matrix.nnz)
    stored.set_values(matrix.data)
    assert_close(stored @ x, matrix @ x)
    assert_array_equal(dense(stored.T), matrix.T.toarray())


def test_scipy_solves_with_it(cpu_queue):
    linalg = pytest.importorskip("scipy.sparse.linalg")
    matrix = banded(200) * (1 + 1j)
    b = rng.normal(size=200) + 0j
    x, status = linalg.bicg(tr.sparse.Matrix(cpu_queue, matrix), b, rtol=1e-10)
    assert status == 0
    assert_allclose(matrix @ x, b, atol=1e-8)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([1, 2], [0, 1], [0, 2, 1]), "row 1 runs from entry 2 to 1"),
        (([1, 2], [0, 1], [0, 1, 9]), "row 1 runs from entry 1 to 9"),
        (([1, 2], [0, 1], [0, 2]), "2 row pointers for 2 rows"),
        (([1, 2], [0, 2], [0, 1, 2]), "row 1 has column 2"),
        (([1, 2], [-1, 0], [0, 1, 2]), "row 0 has column -1"),
        (([1, 2], [0.5, 1], [0, 1, 2]), "float64"),
        (([1], [0, 1], [0, 1, 2]), "2 columns but 1 values"),
        (([1, 2], ([0, 2**40], [0, 1])), "entry 1 is in row 1099511627776"),
    ],
)
def test_bad_arrays_are_refused(cpu_queue, arrays, message):
    with pytest.raises(tr.Error, match=message):
        tr.sparse.Matrix(cpu_queue, arrays, shape=(2, 2))


def test_bad_products_are_refused(cpu_queue):
    stored = tr.sparse.Matrix(cpu_queue, banded(8, 9))
    for x, options, message in [
        (np.ones(8), {}, r"x has shape \(8\)"),
        (np.ones(9), {"out": np.ones(9)}, r"'out' has shape \(9\)"),
        (np.ones(9), {"out": np.ones(8, np.float32)}, "cannot hold"),
        (np.ones(9), {"beta": 1}, "no y"),
    ]:
        with pytest.raises(tr.Error, match=message):
            stored.matvec(x, **options)
