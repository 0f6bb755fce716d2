"""Reductions and scans under each way to spread their loops."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

ROWS = "{[i, j]: 0 <= i < n and 0 <= j < m}"
TRIANGLE = "{[r, i, j]: 0 <= r < rows and 0 <= i < n and 0 <= j <= i}"


def sequential(knl):
    return tr.tag_inames(knl, "j:for")


def across_lanes(knl):
    return tr.split_iname(knl, "j", 4, inner_tag="ilp")


def across_items(knl):
    return tr.split_iname(tr.split_iname(knl, "j", 21, inner_tag="l.0"), "i", 2, inner_tag="l.1")


def across_groups(knl):
    knl = tr.split_iname(knl, "j", 32, outer_tag="g.0")
    return tr.tag_inames(tr.split_iname(knl, "j_inner", 16, inner_tag="l.0"), "i:g.1")


SPREADS = pytest.mark.parametrize("spread", [sequential, across_lanes, across_items, across_groups])


def call(knl, queue, **arguments):
    return tr.set_options(knl, return_dict=True)(queue, **arguments)[1]


@SPREADS
def test_every_operation_gives_numpys_value_or_its_identity(queue, spread):
    knl = spread(
        tr.make_kernel(
            ROWS,
            """
            total[i] = sum(j, a[i, j])
            times[i] = product(j, 1 + a[i, j] % 2 * (j < 9))
            least[i] = min(j, a[i, j])
            some[i] = reduce(any, j, a[i, j] > 45)
            top[i], place[i] = argmax(j, 0.5*a[i, j], j)
            """,
        )
    )
    for m in (1, 21, 101):
        a = np.random.default_rng(m).integers(-50, 50, (5, m), np.int32)
        out = call(knl, queue, a=a)
        assert_array_equal(out["total"], a.sum(1))
        assert_array_equal(out["times"], (1 + a[:, :9] % 2).prod(1))
        assert_array_equal(out["least"], a.min(1))
        assert_array_equal(out["some"], (a > 45).any(1))
        assert_array_equal(out["top"], a.max(1) / 2)
        assert_array_equal(out["place"], a.argmax(1))
    out = call(knl, queue, a=np.zeros((3, 0), np.int32))
    names = ("total", "times", "least", "some", "top", "place")
    assert [out[name][2] for name in names] == [0, 1, 2**31 - 1, False, -np.inf, -1]


@pytest.mark.parametrize("spread", [sequential, across_items, across_groups])
def test_a_segmented_sum_keeps_the_order_of_its_elements(queue, spread):
    knl = tr.make_kernel(ROWS, "out[i], <> seen = reduce(segmented(sum), j, a[i, j], start[i, j])")
    a = np.arange(4 * 90, dtype=np.int32).reshape(4, 90)
    start = np.zeros_like(a)
    last = [0, 20, 47, 89]
    start[np.arange(4), last] = start[:, 0] = start[2, 30] = 1
    got = call(spread(knl), queue, a=a, start=start)["out"]
    assert got.tolist() == [row[first:].sum() for row, first in zip(a, last, strict=True)]


def test_the_first_nan_wins(queue):
    knl = tr.make_kernel(
        ROWS, ["low[i], place[i] = argmin(j, a[i, j], j)", "top[i] = max(j, a[i, j])"]
    )
    a = np.random.default_rng(0).random((3, 70))
    a[1, [33, 50]] = np.nan
    out = call(across_items(knl), queue, a=a)
    assert_array_equal(out["place"], a.argmin(1))
    assert_array_equal(out["top"], a.max(1))


def test_a_reduction_under_a_condition_is_not_evaluated_elsewhere(queue):
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i < 10 and 0 <= j < 3}",
        "out[i] = sum(j, a[i + j - 4]) if i >= 4 and sum(j, a[j]) > 0 else -1",
        [tr.GlobalArg("a", shape=(8,)), ...],
    )
    a = np.arange(1.0, 9.0)
    assert_array_equal(call(knl, queue, a=a)["out"], [-1] * 4 + list(a[:-2] + a[1:-1] + a[2:]))


def test_reductions_over_one_loop_may_use_each_other(queue):
    knl = tr.make_kernel(
        ROWS, ["<> mean = sum(j, a[i, j]) / m", "out[i] = sum(j, (a[i, j] - mean)**2) / m"]
    )
    a = np.random.default_rng(0).random((5, 50))
    for variant in (knl, across_items(knl)):
        assert_allclose(call(variant, queue, a=a)["out"], a.var(1))


def test_a_sum_of_halves_does_not_stall(cpu_queue):
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "out = sum(i, a[i])")
    got = call(tr.tag_inames(knl, "i:for"), cpu_queue, a=np.ones(5000, np.float16))["out"]
    assert (got.dtype, got) == (np.float16, 5000)


SWEEPS = {
    "in sequence": lambda knl: knl,
    "one group": lambda knl: tr.tag_inames(tr.assume(knl, "n <= 150"), "r:g.0, i:l.0"),
    "in blocks": lambda knl: tr.split_iname(knl, "i", 20, inner_tag="l.0"),
    "across threads": lambda knl: tr.split_iname(knl, "i", 32, outer_tag="g.0"),
    "across groups": lambda knl: tr.split_iname(
        tr.split_iname(tr.tag_inames(knl, "r:g.1"), "i", 32, outer_tag="g.0"),
        "i_inner",
        8,
        inner_tag="l.0",
    ),
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_scans(queue, sweep):
    knl = tr.make_kernel(
        TRIANGLE,
        ["total[r, i] = sum(j, a[r, j])", "top[r, i], place[r, i] = argmax(j, a[r, j], j)"],
    )
    knl = tr.realize_reduction(SWEEPS[sweep](knl), force_scan=True)
    for n in (1, 32, 149):
        a = np.random.default_rng(n).integers(-99, 99, (3, n), np.int32)
        out = call(knl, queue, a=a)
        assert_array_equal(out["total"], a.cumsum(1))
        assert_array_equal(out["top"], np.maximum.accumulate(a, 1))
        assert_array_equal(out["place"][0], [a[0, : i + 1].argmax() for i in range(n)])


@pytest.mark.parametrize("tag", ["for", "l.0"])
@pytest.mark.parametrize(
    ("bounds", "ends"),
    [("0 <= j < i - 2", np.arange(10)), ("0 <= j <= 3*(i - 2)", 3 * np.arange(10) + 1)],
)
def test_scans_that_lag_or_stride(queue, tag, bounds, ends):
    knl = tr.make_kernel(f"{{[i, j]: 2 <= i < 12 and {bounds}}}", "out[i - 2] = sum(j, j*j + 1)")
    knl = tr.realize_reduction(tr.tag_inames(knl, {"i": tag}), force_scan=True)
    got = call(knl, queue, out_host=True)["out"]
    assert got.tolist() == [sum(j * j + 1 for j in range(end)) for end in ends]


def test_an_unscheduled_triangular_sum_takes_linear_time(queue):
    knl = tr.make_kernel("{[i, j]: 0 <= i < n and 0 <= j <= i}", "out[i] = sum(j, a[j])")
    a = np.random.default_rng(0).integers(-9, 10, 2_000_003)
    assert_array_equal(call(knl, queue, a=a)["out"], a.cumsum())


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("out[r, i] = sum(j, a[i, j])", "reads 'i'"),
        ("out[r, i] = sum(j, out[r, j])", "reads 'out'"),
    ],
)
def test_what_is_no_scan_is_refused(body, reason):
    with pytest.raises(tr.Error, match=reason):
        tr.realize_reduction(tr.make_kernel(TRIANGLE, body), force_scan=True)


def test_splitting_and_copying_the_loops_of_reductions(cpu_queue):
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i < n and 0 <= j <= i}", ["p = sum((i, j), i*j)", "q = max((i, j), i - j)"]
    )
    inward, outward = tr.split_reduction_inward(knl, "i"), tr.split_reduction_outward(knl, "i")
    assert "sum(j, sum(i," in str(inward)
    assert "sum(i, sum(j," in str(outward)
    unique = tr.make_reduction_inames_unique(knl)
    assert "(i_0, j_0)," in str(unique)
    for variant in (inward, outward, unique):
        out = call(variant, cpu_queue, n=9, out_host=True)
        assert (out["p"], out["q"]) == (sum(i * j for i in range(9) for j in range(i + 1)), 8)
