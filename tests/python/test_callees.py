"""Callees, fusion, batches, contractions and copies."""

import numpy as np
import pytest
import treadle as tr
from schedule_checks import LINE, kernel, refused, run, source, spread

X = np.arange(1.0, 13.0).reshape(3, 4)


def function(name, text, domain="{[i]: 0 <= i < 4}", **options):
    return tr.make_function(domain, text, name=name, **options)


def caller(text, *callees, domain="{[r, p, q]: 0 <= r, q < 3 and 0 <= p < 4}"):
    declared = [tr.GlobalArg(name, np.float64, shape=(3, 4)) for name in "xy" if name in text]
    return tr.merge([*callees, kernel(domain, text, declared=declared)])


@pytest.mark.parametrize("inline", [False, True])
def test_nested_calls_on_slices(cpu_queue, inline):
    inner = function("inner", "<> t = sum(j, a[j])\nb[i] = s * a[i] / t", "{[i, j]: 0 <= i, j < 4}")
    outer = function("outer", "[i]: d[i] = inner([i]: c[3 - i], 2.0)")
    knl = caller("y[r, :] = outer([p]: x[r, p])", inner, outer)
    for name in ("outer", "inner") if inline else ():
        knl = tr.inline_callable_kernel(knl, name)
    expected = 2 * X[:, ::-1] / X.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run(cpu_queue, knl, x=X)["y"], expected)


def test_callee_with_a_schedule_and_a_size(queue):
    twice = spread(function("twice", "b[i] = 2 * a[i]", LINE), "i", 2)
    knl = tr.tag_inames(caller("y[r, :] = twice(x[r, :], 4)", twice), "r:g.1")
    np.testing.assert_array_equal(run(queue, knl, x=X)["y"], 2 * X)


def test_callee_sees_another_shape(cpu_queue):
    ramp = function("ramp", "b[i] = a[i] * i", "{[i]: 0 <= i < 12}")
    got = run(cpu_queue, caller("y[:, :] = ramp(x[:, :])", ramp), x=X)["y"]
    np.testing.assert_array_equal(got, X * (X - 1))


def test_input_keeps_its_values_when_the_output_overlaps(cpu_queue):
    flip = function("flip", "b[i] = a[3 - i]")
    got = run(cpu_queue, caller("x[r, :] = flip(x[r, :])", flip), x=X)["x"]
    np.testing.assert_array_equal(got, X[:, ::-1])


def test_update_in_place_starts_from_the_input(cpu_queue):
    bump = function("bump", "a[i] = a[i] + i")
    for target in "xy":
        got = run(cpu_queue, caller(f"{target}[r, :] = bump(x[r, :])", bump), x=X)[target]
        np.testing.assert_array_equal(got, X + np.arange(4))


def test_scalars_and_several_results(cpu_queue):
    both = function("both", "d = a - b\ns = a + b", "{:}")
    knl = caller(
        "y[r, 0], y[r, 1] = both(x[r, 0], 2 * x[r, 1])",
        tr.rename_callable(both, "both", "both", True),
    )
    got = run(cpu_queue, knl, x=X, y=np.zeros((3, 4)))["y"]
    np.testing.assert_array_equal(got[:, :2].T, [X[:, 0] - 2 * X[:, 1], X[:, 0] + 2 * X[:, 1]])


def test_wrong_calls():
    copy = function("copy", "b[i] = a[i]")
    for text, word in [
        ("y[r, :] = copy(x[r, :], 1)", "inputs"),
        ("[q]: y[q, 0] = copy([q]: x[q, 0])", "elements"),
        ("y[r, 0] = 1 + copy(x[r, 0])", "copy"),
    ]:
        with refused(word):
            source(caller(text, copy))
    with refused("itself"):
        source(caller("y[r, :] = loop(x[r, :])", function("loop", "[i]: b[i] = loop([i]: a[i])")))
    with refused("two different"):
        caller("y[r, :] = copy(x[r, :])", copy, function("copy", "b[i] = -a[i]"))


def test_fusion(cpu_queue):
    first = kernel(LINE, "for i\n<> t = a[i]\nb[i] = 2 * t\nend", "a", name="first")
    second = kernel(
        "{[i, j]: 0 <= j <= i < n and 0 <= i}", "for i\n<> t = sum(j, b[j])\nc[i] = t\nend"
    )
    fused = tr.fuse_kernels([first, second], ["_a", "_b"], [("b", 0, 1)])
    assert (fused.all_inames(), set(fused.temporary_variables)) == ({"i", "j"}, {"t_a", "t_b"})
    assert run(cpu_queue, fused, a=np.ones(3))["c"].tolist() == [2, 4, 6]
    with refused("b"):
        source(tr.fuse_kernels([first, kernel(LINE, "c[i] = b[n-1-i]")], data_flow=[("b", 0, 1)]))
    with refused("same values"):
        tr.fuse_kernels([first, kernel("{[i]: 1 <= i < n}", "c[i] = 1")])
    with refused("'b'"):
        tr.fuse_kernels([first, kernel(LINE, "c[i] = b[i, i]")])


@pytest.mark.parametrize("sequential", [False, True])
def test_batches(cpu_queue, sequential):
    knl = kernel(
        "{[i, j]: 0 <= i, j < n}", "<> t[i] = s * x[i]\ny[j] = t[n - 1 - j] + w[j]", "s, x, w"
    )
    batched = tr.to_batched(knl, "count", "s, x, y", sequential=sequential)
    got = run(cpu_queue, batched, s=X[:, 0].copy(), x=X, w=X[0])["y"]
    np.testing.assert_array_equal(got, X[:, :1] * X[:, ::-1] + X[0])
    with refused("'n'"):
        tr.to_batched(knl, 3, "n")


@pytest.mark.parametrize("spec", ["ij,kj->ik", "ab,ab->", "ij,ik->kij", "ij,kl->l"])
def test_einsum(cpu_queue, spec):
    got = run(cpu_queue, tr.make_einsum(spec, ("a", "b")), a=X, b=X + 1)["out"]
    np.testing.assert_allclose(got, np.einsum(spec, X, X + 1))


@pytest.mark.parametrize("spec", ["ij,j", "ij->i", "ij,j->ii", "ij,j->k", "i1,j->i"])
def test_malformed_einsum(spec):
    with pytest.raises(ValueError, match="contraction"):
        tr.make_einsum(spec, ("a", "b"))


def test_copy_kernel(cpu_queue):
    got = run(cpu_queue, tr.make_copy_kernel("f,f"), input=X)["output"]
    assert got.flags.f_contiguous
    np.testing.assert_array_equal(got, X)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[r, 3:-1:-1] = twice(x[r, :])", 2 * X[:, ::-1]),
        ("y[r, :] = twice(x[r, ::-1])", 2 * X[:, ::-1]),
        ("y[:, :] = whole(x)", 3 * X),
        ("[p]: y[r, p] = twice([p]: x[r, p // 2])", 2 * X[:, [0, 0, 1, 1]]),
        ("if r > 0\ny[r, :] = twice(x[r, :])\nend", 2 * X * [[0], [1], [1]]),
        ("[q]: y[q, q + 1] = short([q]: x[q, q])", np.eye(3, 4, 1) * [0, 1, 6, 11]),
        ("y[r, 1::2] = sized(x[r, 0:3:2], 2)", X[:, [0, 0, 2, 2]] * [0, 2, 0, 2]),
        ("for r\n[p]: y[r, p] = sized([p]: x[r, p], r + 1)\nend", np.tril(X) * [[1], [2], [3]]),
    ],
)
def test_forms_of_slices(cpu_queue, text, expected):
    callees = [
        function("twice", "b[i] = 2 * a[i]"),
        function("short", "b[i] = a[i]", "{[i]: 0 <= i < 3}"),
        function("sized", "b[i] = n * a[i]", LINE),
        function("whole", "b[i, j] = 3 * a[i, j]", "{[i, j]: 0 <= i < 3 and 0 <= j < 4}"),
    ]
    got = run(cpu_queue, caller(text, *callees), x=X, y=np.zeros((3, 4)))["y"]
    np.testing.assert_array_equal(got, expected)


def test_transformations_reach_callees(cpu_queue):
    twice = function("twice", "<> t = 2 * a[i] {id=double}\nb[i] = t")
    merged = caller("y[r, :] = twice(x[r, :])", twice)
    changed = tr.split_iname(merged, "i", 2, inner_tag="unr")
    changed = tr.tag_instructions(changed, "hot", "in_kernel:twice and id:double")
    changed = tr.add_prefetch(tr.tag_inames(changed, "r:g.0"), "a", "i_inner")
    assert changed["twice"].iname_tags("i_inner") == {"unr"}
    assert "a_fetch" in changed["twice"].temporary_variables
    assert tr.parse_kernel_file(tr.to_file_text(changed)) == changed
    np.testing.assert_array_equal(run(cpu_queue, changed, x=X)["y"], 2 * X)
    with refused("no loop 'z'"):
        tr.split_iname(merged, "z", 2)
    with refused("cannot be split by 0"):
        tr.split_iname(merged, "i", 0)


def test_a_loop_of_the_same_name_in_a_callee_takes_no_axis_twice(cpu_queue):
    declared = [tr.GlobalArg("x, y", np.float64, shape=(3, 4))]
    rows = tr.make_kernel("{[i]: 0 <= i < 3}", "y[i, :] = twice(x[i, :])", declared)
    spread = tr.tag_inames(tr.merge([rows, function("twice", "b[i] = 2 * a[i]")]), "i:g.0")
    np.testing.assert_array_equal(run(cpu_queue, spread, x=X)["y"], 2 * X)


def test_a_literal_that_is_passed_for_a_size_is_not_narrowed(cpu_queue):
    scale = function("scale", "b[i] = n * a[i]", LINE)
    knl = tr.make_kernel("{:}", "y[:] = scale(x[:], 3)", [tr.GlobalArg("x, y", shape=3)])
    got = run(cpu_queue, tr.merge([knl, scale]), x=np.full(3, 100, np.int8))["y"]
    assert got.tolist() == [300] * 3
