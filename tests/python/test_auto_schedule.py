"""Automatic schedules give the interpreter's values, and take the shape that a target needs."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose

LINE = "{[i, j, k]: 0 <= i, j, k < n}"
PLANE = "{[i, p, j, k, l]: 0 <= i, p < n and 0 <= j, k, l < m}"


def temporaries(names, **options):
    return [*(tr.TemporaryVariable(name, shape=tr.auto, **options) for name in names), ...]


KERNELS = {
    "transpose": lambda: tr.make_kernel(PLANE, "out[j, i] = x[i, j] + y[j, i]"),
    "total": lambda: tr.make_kernel(PLANE, "out = sum((i, j), x[i, j]*i)"),
    "columns": lambda: tr.make_kernel(PLANE, "out[j], place[j] = argmax(i, x[i, j], i)"),
    "softmax": lambda: tr.make_kernel(PLANE, "out[i, j] = exp(x[i, j]) / sum(k, exp(x[i, k]))"),
    "centred": lambda: tr.make_kernel(PLANE, "out[i, j] = x[i, j] - sum(p, x[p, j]) / n"),
    "normalised": lambda: tr.make_kernel(
        "{[i]: 0 <= i < n}", ["<> norm = sqrt(sum(i, x[i]**2))", "out[i] = x[i] / norm"]
    ),
    "distances": lambda: tr.make_kernel(PLANE, "out[i, p] = sum(k, abs(x[i, k] - y[p, k]))"),
    "triangle": lambda: tr.make_kernel(
        "{[i, j, k]: 0 <= j <= i < n and 0 <= k < m}",
        "x[i, j] = x[i, j] + max(k, y[i, k] - y[j, k])",
    ),
    "scan down": lambda: tr.make_kernel(
        "{[i, p, j]: 0 <= p <= i < n and 0 <= j < m}", "out[i, j] = sum(p, x[p, j])"
    ),
    "scan along": lambda: tr.make_kernel(
        "{[i, j, k]: 0 <= i < n and 0 <= k <= j < m}", "out[i, j] = sum(k, x[i, k])"
    ),
    "recurrence": lambda: tr.make_kernel(PLANE, "x[i + 1, j] = 0.5*x[i, j] + y[i, j]"),
    "wavefront": lambda: tr.make_kernel(PLANE, "x[i + 1, j + 1] = 0.5*x[i, j + 1] + x[i + 1, j]/4"),
    "there and back": lambda: tr.make_kernel(
        PLANE,
        [
            "x[i, j + 1] = x[i, j + 1] - y[i, j]*x[i, j]/4  {id=there}",
            "x[i, m - 1 - k] = x[i, m - 1 - k] + x[i, m - k]/(4 + y[i, k])  {dep=there}",
        ],
        [tr.GlobalArg("x", shape="n, m + 1"), ...],
    ),
    "small solves": lambda: tr.make_kernel(
        "{[e, i, j]: 0 <= e < n and 0 <= j < i < 5}",
        "x[e, i] = x[e, i] - sum(j, y[e, i, j]*x[e, j])",
    ),
    "star": lambda: tr.make_kernel(
        "{[i, j, k, r]: 0 <= i < n and 0 <= j, k < m and 0 <= r < 3}",
        "out[i, j, k] = sum(r, x[i + r, j, k] + x[i, j + 2 - r, k] + x[i, j, k + r] + y[i, j, k])",
    ),
    "moments": lambda: tr.make_kernel(
        "{[e, i, j]: 0 <= e < n and 0 <= i, j < 3}", "out[i, j] = sum(e, w[e]*x[e, i]*x[e, j])"
    ),
    "centroid": lambda: tr.make_kernel(
        "{[e, i]: 0 <= e < 64*n and 0 <= i < 3}", "out[i] = sum(e, w[e]*x[e, i])"
    ),
    "pairs": lambda: tr.make_kernel(
        "{[i, j, k]: 0 <= j < i < n and 0 <= k < 3}",
        "out = sum((i, j), sqrt(sum(k, (x[i, k] - x[j, k])**2)))",
        [tr.GlobalArg("x", shape="n, 3"), ...],
    ),
    "both ways": lambda: tr.make_kernel(
        "{[i, j, k, l]: 0 <= i, j, k, l < m}",
        ["rows[i] = sum(j, x[i, j]*y[j])", "columns[l] = sum(k, x[k, l]*y[k])"],
    ),
    "time steps": lambda: tr.make_kernel(
        "{[t, i]: 0 <= t < 3 and 0 <= i < n}", "x[t + 1, i + 1] = x[t, i] + x[t, i + 2]"
    ),
    "two fields": lambda: tr.make_kernel(
        ["{[t]: 0 <= t < 7}", "{[i, p]: 1 <= i < n and 0 <= p < n - 2}"],
        """for t
            y[i] = y[i] + 0.5*(x[i] - x[i - 1])  {id=first, dep=*}
            x[p] = x[p] + 0.25*(y[p + 2] - y[p])  {dep=first}
        end""",
    ),
    "filter": lambda: tr.make_kernel(
        "{[i, k]: 0 <= i < n and 0 <= k < m}", "out[i] = sum(k, w[k]*x[i + k])"
    ),
    "row recurrence": lambda: tr.make_kernel(
        PLANE,
        """for i
            <> s = x[i, 0]  {id=start}
            for j
                s = 0.5*s + x[i, j]  {id=step, dep=start}
                out[i, j] = s  {dep=step}
            end
        end""",
    ),
    "causal": lambda: tr.make_kernel(
        "{[i, p, j]: 0 <= p <= i < n and 0 <= j < m}", "out[i, j] = sum(p, w[i, p]*x[p, j])"
    ),
    "stages": lambda: tr.make_kernel(
        LINE,
        ["a[i] = 2*x[i]", "b[j] = a[j] + a[(j + 1) % n]", "out[k] = b[k] - b[n - 1 - k]"],
        [tr.TemporaryVariable("a,b", shape="n"), ...],
    ),
    "rows in turn": lambda: tr.make_kernel(
        PLANE, ["s[i] = sum(j, x[i, j])", "out[p, k] = x[p, k] / s[p]"], temporaries("s")
    ),
    "scratch": lambda: tr.make_kernel(
        PLANE,
        "for i\n <> row[j] = exp(x[i, j])\n out[i, k] = row[k] - row[m - 1 - k]\n end",
    ),
    "small scratch": lambda: tr.make_kernel(
        "{[e, a, b, c, d]: 0 <= e < n and 0 <= a, b, c, d < 12}",
        "for e\n <> t[a] = sum(b, w[a, b]*x[e, b])\n out[e, c] = sum(d, w[d, c]*t[d])\n end",
    ),
    "five axes": lambda: tr.make_kernel(
        "{[a, b, c, d, e]: 0 <= a, e < 3 and 0 <= b < n and 0 <= c < 2 and 0 <= d < m}",
        "out[a, b, c, d, e] = x[b, a, d]*y[e, c]",
    ),
    "counts": lambda: tr.make_kernel(
        "{[i]: 0 <= i < n}",
        "out[int32(m*x[i]) % m] = out[int32(m*x[i]) % m] + x[i]  {atomic}",
        [tr.GlobalArg("out", shape="m", for_atomic=True), tr.ValueArg("m", np.int32), ...],
    ),
}


def typed(name):
    knl = KERNELS[name]()
    floats = {"x", "y", "w"} | ({"out"} if name == "counts" else set())
    knl = tr.add_dtypes(knl, {arg: np.float64 for arg in floats & set(knl.arg_dict)})
    return tr.set_options(knl, return_dict=True)


def sizes_of(knl, **sizes):
    return {name: size for name, size in sizes.items() if name in knl.arg_dict}


def check(knl, scheduled, queue, n=37, m=45):
    inputs = tr.random_arguments(knl, sizes_of(knl, n=n, m=m))
    want = tr.interpret(knl, **inputs)
    _, got = scheduled(queue, **inputs, out_host=True)
    for name, values in want.items():
        assert_allclose(got[name], values, rtol=1e-12, atol=1e-12)


def schedule_of(knl, device, **sizes):
    scheduled = tr.auto_schedule(knl, device, **sizes_of(knl, **sizes))
    return scheduled, "\n".join(map(str, scheduled.steps[len(knl.steps) :]))


@pytest.mark.parametrize("name", KERNELS)
def test_a_schedule_for_large_sizes_is_right_at_others(queue, name):
    knl = typed(name)
    scheduled, steps = schedule_of(knl, queue, n=1 << 20, m=300)
    assert "g.0" in steps or "tile_in_time" in steps or name in ("wavefront", "distances")
    check(knl, scheduled, queue)
    check(knl, scheduled, queue, n=1, m=2)


@pytest.mark.parametrize("name", KERNELS)
def test_a_schedule_for_a_gpu_is_right_on_a_cpu(cpu_queue, name):
    knl = typed(name)
    scheduled, steps = schedule_of(knl, "sm_90", n=1 << 20, m=300)
    assert "l.0" in steps or name in ("wavefront", "distances")  # The latter is a product.
    check(knl, scheduled, cpu_queue, n=131)


def test_a_small_problem_stays_on_one_thread(cpu_queue):
    knl = typed("transpose")
    assert "g.0" not in schedule_of(knl, cpu_queue, n=20, m=30)[1]
    check(knl, knl, cpu_queue, n=20, m=30)


def test_short_rows_and_windows_of_unknown_length_are_right_at_other_lengths(cpu_queue):
    window = tr.make_kernel(
        "{[i, j, p, q]: 0 <= i, j < n and 0 <= p, q < m}",
        "out[i, j] = sum((p, q), w[p, q]*x[i + p, j + q])",
    )
    window = tr.set_options(tr.add_dtypes(window, {"w,x": np.float64}), return_dict=True)
    for knl in (typed("softmax"), window):
        scheduled, steps = schedule_of(knl, cpu_queue, n=1 << 14, m=2)
        assert '"unr"' in steps
        check(knl, scheduled, cpu_queue, m=5)


@pytest.mark.parametrize("steps", [1, 3])
def test_tiles_in_time_keep_the_result(queue, steps):
    knl = typed("two fields")
    check(knl, tr.tile_in_time(knl, "t", "i,p", steps, slope=2), queue, n=101)


def test_tiles_in_time_that_break_a_dependence_are_refused(cpu_queue):
    knl = typed("two fields")
    for space, slope in [("i,p", 1), ("p,i", 2)]:
        with pytest.raises(tr.Error, match="two work-groups|reverses"):
            check(knl, tr.tile_in_time(knl, "t", space, 2, slope), cpu_queue)
    with pytest.raises(tr.Error, match="not inside"):
        tr.tile_in_time(knl, "t", "i", 2)


def test_a_wavefront_runs_in_skewed_rows(cpu_queue):
    assert "j_skewed" in schedule_of(typed("wavefront"), cpu_queue, n=500, m=500)[1]


def test_temporaries_between_stages_vanish():
    scheduled, _ = schedule_of(typed("stages"), "sm_90", n=1 << 24)
    assert not scheduled.temporary_variables
    scheduled, _ = schedule_of(typed("rows in turn"), "sm_90", n=4096, m=4096)
    assert scheduled.temporary_variables["s"].shape == ()


def test_contended_atomics_get_a_copy_for_each_group():
    assert "privatize_atomics" in schedule_of(typed("counts"), "sm_90", n=1 << 24, m=100)[1]


def test_a_schedule_is_kept_and_can_be_edited(cpu_queue):
    knl = typed("softmax")
    own = tr.split_iname(knl, "i", 4)
    assert tr.auto_schedule(own, cpu_queue) == own
    scheduled = tr.auto_schedule(knl, cpu_queue, n=4096, m=4096)
    assert scheduled == tr.auto_schedule(knl, cpu_queue, n=4000, m=3900)
    check(knl, tr.split_iname(scheduled, "k", 2, inner_tag="unr"), cpu_queue)


def test_the_same_call_gives_the_same_bits(queue):
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "out = sum(i, x[i])")
    x = np.random.default_rng(0).normal(size=1_000_003).astype(np.float32)
    totals = {float(knl(queue, x=x)[1][0]) for _ in range(20)}
    assert len(totals) == 1
    assert_allclose(totals.pop(), x.sum(dtype=np.float64), atol=0.05)


def test_a_source_that_changes_is_not_inlined():
    knl = tr.make_kernel(
        LINE,
        [
            "a[i] = x[i]  {id=save, dep=*}",
            "x[j] = 0  {id=clear, dep=save}",
            "out[k] = a[k]  {dep=clear:save}",
        ],
        temporaries("a"),
    )
    with pytest.raises(tr.Error, match="'x' changes"):
        tr.inline_temporaries(knl, "a")


def test_launches_that_change_a_result_are_refused():
    knl = tr.make_kernel(
        "{[i]: 0 <= i < 9}",
        ["a[i + 1] = b[i]  {id=one, dep=*}", "b[i + 1] = a[i]  {id=two, dep=one}"],
    )
    knl = tr.separate_launches(tr.add_dtypes(knl, {"a,b": np.float64}), ["id:one", "id:two"])
    with pytest.raises(tr.Error, match="accesses to b"):
        tr.generate_code_v2(knl).device_code()


def test_temporaries_that_live_in_turn_share_an_array(cpu_queue):
    names = ["x", *"abcde", "out"]
    knl = tr.make_kernel(
        [f"{{[i{k}]: 0 <= i{k} < n}}" for k in range(6)],
        [f"{names[k + 1]}[i{k}] = {names[k]}[i{k}] - {names[k]}[(i{k} + 1) % n]" for k in range(6)],
        [
            tr.GlobalArg("x", np.float64, shape="n"),
            tr.TemporaryVariable("a,b,c,d,e", shape="n"),
            ...,
        ],
        options=tr.Options(return_dict=True),
    )
    scheduled = tr.auto_schedule(knl, cpu_queue, n=4096)
    assert sorted(scheduled.temporary_variables) == ["a", "b"]
    check(knl, scheduled, cpu_queue)
    with pytest.raises(tr.Error, match="'b' is written while 'a' is alive"):
        tr.reuse_temporary(knl, "a,b")
