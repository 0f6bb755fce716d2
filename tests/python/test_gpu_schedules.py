"""Each form of nest gets its own schedule on a GPU, and that is right at any sizes."""

import numpy as np
import pytest
import treadle as tr
from cuda_emulator import compile_kernel
from numpy.testing import assert_allclose, assert_array_equal

PLANE = "{[i, p, j, k]: 0 <= i, p < n and 0 <= j, k < m}"
ROW_SCAN = "{[i, j, k]: 0 <= i < n and 0 <= k <= j < m}"
FILTER = """
    for {0}
        <> state = 0*x[0, 0]  {{id=start}}
        for {1}
            state = 0.5*state + x[i, j]  {{id=step, dep=start}}
            out[i, j] = state  {{dep=step}}
        end
    end
    """
PLACE = "int32(3*x[i, j]) % 3, int32(5*y[i, j]) % 5"

# The domain, the statements, the sizes that are imagined, and a part of the steps.
FORMS = {
    "symmetric part": (PLANE, "out[i, p] = x[i, p] + x[p, i]", (5000, 1), "precompute"),
    "short transpose": (PLANE, "out[j, i] = x[i, j]", (10**6, 19), "join_inames"),
    "transposed sum": (
        "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < 3}",
        "out[j, i] = sum(k, x[k, i, j])",
        (5000, 5000),
        "buffer_array",
    ),
    "filter along rows": (PLANE, FILTER.format("i", "j"), (10**5, 300), "buffer_array"),
    "filter down columns": (PLANE, FILTER.format("j", "i"), (300, 10**6), "ilp"),
    "update along rows": (PLANE, "x[i, j + 1] = x[i, j]/2 + y[i, j]", (10**5, 99), "buffer_array"),
    "few long rows": (
        PLANE,
        "out[i, j] = x[i, j] / sum(k, x[i, k])",
        (5, 10**7),
        "distribute_loops",
    ),
    "columns twice": (
        PLANE,
        ["<> top = max(p, x[p, j])", "out[j] = sum(i, exp(x[i, j] - top))"],
        (300, 10**6),
        "l.1",
    ),
    "short rows": (PLANE, "out[i] = sum(j, x[i, j])", (10**7, 19), '"j_inner", 4'),
    "window": (
        "{[i, j, p, q]: 0 <= i, j < n and 0 <= p, q < m % 8}",
        "out[i, j] = sum((p, q), w[p, q]*x[i + p, j + q])",
        (5000, 5),
        "ilp",
    ),
    "forces": (
        PLANE,
        ["<> gap = x[i] - x[p]", "out[i] = sum(p, gap/(1 + gap*gap))", "w[i] = max(p, gap)"],
        (30000, 1),
        "ilp",
    ),
    "scan": (ROW_SCAN, "out[i, j] = sum(k, x[i, k])", (10**5, 51), 'outer_tag="unr"'),
    "long scan": (ROW_SCAN, "out[i, j] = max(k, x[i, k] + k/50)", (2, 10**7), "g.1"),
    "scan with places": (
        ROW_SCAN,
        "out[i, j], place[i, j] = argmax(k, x[i, k], k)",
        (10**6, 30),
        'outer_tag="unr"',
    ),
    "transposed and read": (
        PLANE,
        ["out[j, i] = x[i, j]", "w[p] = sum(k, out[k, p]*y[k])"],
        (5000, 5000),
        "precompute",
    ),
    "suffix sums": (
        "{[i, j, k]: 0 <= i < n and 0 <= j <= k < m}",
        "out[i, j] = sum(k, x[i, k])",
        (5000, 500),
        "force_scan",
    ),
    "area sums": (
        "{[i, p, j, k]: 0 <= p <= i < n and 0 <= k <= j < m}",
        "out[i, j] = sum((p, k), x[p, k])",
        (5000, 20),
        "hoist_reductions",
    ),
    "largest column": (PLANE, "out = max(j, sum(i, x[i, j]))", (10**6, 20), "hoist_reductions"),
    "wavefront": (
        PLANE,
        "x[i + 1, j + 1] = x[i, j + 1]/2 + x[i + 1, j]/4 + x[i, j + 2]/8",
        (40, 500),
        "affine_map_inames",
    ),
    "joint counts": (
        PLANE,
        f"h[{PLACE}] = h[{PLACE}] + 1  {{atomic}}",
        (5000, 5000),
        "capacity=[3, 5]",
    ),
}
DECLARED = {
    "joint counts": [tr.GlobalArg("h", np.int32, shape=(3, 5), for_atomic=True)],
    "window": [tr.GlobalArg("w", shape=(8, 8)), tr.GlobalArg("x", shape="n + 8, n + 8")],
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_right_at_other_sizes(queue, name):
    if queue.device.id.startswith("opencl") and not queue.device.is_gpu:
        pytest.skip("cpu runs the same schedule sooner")
    domain, body, (rows, columns), step = FORMS[name]
    knl = tr.make_kernel(domain, body, [*DECLARED.get(name, []), ...])
    knl = tr.add_dtypes(knl, dict.fromkeys({"x", "y", "w"} & set(knl.arg_dict), np.float64))
    knl = tr.set_options(knl, return_dict=True)

    def sizes(**values):
        return {size: value for size, value in values.items() if size in knl.arg_dict}

    scheduled = tr.auto_schedule(knl, "sm_90", **sizes(n=rows, m=columns))
    assert step in "\n".join(scheduled.steps)
    for n, m in [(43, 23 if name == "area sums" else 139), (1, 2)]:
        inputs = tr.random_arguments(knl, sizes(n=n, m=m))
        want = tr.interpret(knl, **inputs)
        _, got = scheduled(queue, **inputs, out_host=True)
        for output, values in want.items():
            assert_allclose(got[output], values, rtol=1e-12, atol=1e-12)


def in_turns(knl, iname):
    knl = tr.split_iname(knl, iname, 128, outer_tag="g.0")
    return tr.split_iname(knl, f"{iname}_inner", 32, outer_tag="ilp", inner_tag="l.0")


def test_loads_go_ahead_of_quotients_and_stores():
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "y[i] = y[i]/(x[i] + x[i + 1])")
    knl = in_turns(tr.add_dtypes(knl, {"x, y": np.float64}), "i")
    assert "ahead" in tr.runtime_source(knl, "sm_90")
    x, y = np.random.default_rng(0).random((2, 302))
    want = np.r_[y[:301] / (x[:-1] + x[1:]), y[301]]
    compile_kernel(knl)(x=x, y=y, n=301)
    assert_array_equal(y, want)


def test_a_load_stays_behind_the_store_that_it_reads():
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "y[i + 1] = y[i]/x[i]")
    knl = tr.split_iname(tr.add_dtypes(knl, {"x, y": np.float64}), "i", 4, inner_tag="unr")
    y = np.ones(11)
    compile_kernel(knl)(x=np.full(10, 2.0), y=y, n=10)
    assert_array_equal(y, 0.5 ** np.arange(11))


def test_an_update_stays_atomic_when_its_subscript_is_loaded_ahead():
    counts = tr.GlobalArg("h", np.int32, shape="m", for_atomic=True)
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "h[k[i]] = h[k[i]] + 1  {atomic}", [counts, ...])
    source = tr.runtime_source(in_turns(tr.add_dtypes(knl, {"k": np.int32}), "i"), "sm_90")
    assert "atomicAdd(&h[tr_checked_int32(ahead" in source


def test_a_subscript_that_wraps_once_takes_no_division(queue):
    knl = tr.make_kernel(
        "{[i, k]: 0 <= i < n and 0 <= k < 3}",
        "y[i] = sum(k, x[(i + k - 1) % n])",
        [tr.GlobalArg("x", np.int32, shape="n"), ...],
    )
    assert "%" not in tr.runtime_source(knl, "sm_90")
    for x in (np.int32([5]), np.arange(9, dtype=np.int32)):
        assert_array_equal(knl(queue, x=x)[1][0], np.roll(x, 1) + x + np.roll(x, -1))
