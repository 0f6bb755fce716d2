"""Prefetches, precomputations, buffers and cache hints."""

import numpy as np
import pytest
import treadle as tr
from schedule_checks import LINE, agree, kernel, refused, run, sizes, source, spread

CUBE = "{[i, j, k]: 0 <= i, j, k < n}"


def product():
    return kernel(CUBE, "c[i, j] = sum(k, a[i, k] * b[k, j])", "a, b")


def shape(knl, name):
    return knl.temporary_variables[name].shape


def test_prefetch_finds_its_loops_and_takes_split_names(queue):
    knl = product()
    for axis, v in enumerate("ij"):
        knl = tr.split_iname(knl, v, 8, outer_tag=f"g.{axis}")
        knl = tr.split_iname(knl, f"{v}_inner", 2, outer_tag=f"l.{axis}", inner_tag="ilp")
    knl = tr.split_iname(tr.split_iname(knl, "k", 6), "k_inner", 3, outer_tag="unr")
    knl = tr.add_prefetch(knl, "a", ["k_inner", "i_inner"], default_tag="l.auto")
    knl = tr.add_prefetch(
        knl, "b", ["k_inner", ("j_inner_inner", "j_inner_outer")], default_tag="l.auto"
    )
    assert (shape(knl, "a_fetch"), shape(knl, "b_fetch")) == ((8, 6), (6, 8))
    assert {"a_dim_0", "b_dim_1"} <= knl.all_inames()
    assert "__local double a_fetch[48]" in source(knl)
    agree(queue, product(), knl, *sizes(1, 13))


def test_halo(queue):
    plain = kernel(
        "{[i, j]: 0 <= i, j < n}",
        "u(p, q) := a[p + 1, q + 1]\nout[i, j] = u(i-1, j) + u(i+1, j) + u(i, j-1) + u(i, j+1)",
        "a",
    )
    knl = spread(spread(plain, "j", 8), "i", 4, axis=1)
    knl = tr.add_prefetch(knl, "a", "i_inner, j_inner", default_tag="l.auto")
    assert shape(knl, "a_fetch") == (6, 10)
    agree(queue, plain, knl, *sizes(1, 9))


@pytest.mark.parametrize(
    "value",
    [
        "(a[i - 1] if i > 0 else 0) + a[i] + (a[i + 1] if i < n - 1 else 0)",
        "a[i + 3] if i + 3 < n else 1",
        "a[n - 1 - i]",
        "a[i // 2] + a[i // 2]",
        "a[i + 1] if i != n - 1 else 0",
        "a[i + 1] if flag[i] > 2 else 0",
    ],
)
def test_fill_stays_inside_the_array(cpu_queue, value):
    declared = [tr.GlobalArg("a, flag", np.float64, shape="n")]
    plain = kernel(LINE, f"out[i] = {value}", declared=declared)
    knl = tr.add_prefetch(tr.split_iname(plain, "i", 4), "a", "i_inner")
    assert shape(knl, "a_fetch")[0] <= 6
    agree(cpu_queue, plain, knl, *sizes(1, 4, 10))


def test_fill_runs_wherever_its_user_does(cpu_queue):
    plain = kernel("{[i, j]: 0 <= i < n and 0 <= j < i}", "y[i] = a[i] + sum(j, b[j])", "a, b")
    knl = tr.add_prefetch(tr.split_iname(plain, "i", 4), "a", "i_inner")
    agree(cpu_queue, plain, knl, *sizes(1, 6))
    scalar = tr.add_prefetch(tr.split_iname(plain, "i", 1), "a", "i_inner")
    agree(cpu_queue, plain, scalar, *sizes(1, 6))


def test_stated_footprints(cpu_queue):
    plain = kernel(
        "{[i, j, k]: 0 <= i, j < n and 0 <= k < 3}",
        "y[i] = sum(j, sum(k, (x[i, k] - x[j, k]) * w[k, 1]))",
        "x, w",
    )
    knl = tr.split_iname(plain, "j", 4)
    knl = tr.add_prefetch(knl, "x[j, k]", "j_inner, k", ["p", "q"])
    knl = tr.add_prefetch(knl, "x", "k", footprint_subscripts="i, k", temporary_name="own")
    knl = tr.add_prefetch(knl, "w[:, :]")
    assert [shape(knl, name) for name in ("x_fetch", "own", "w_fetch")] == [(4, 3), (3,), (3, 2)]
    agree(cpu_queue, plain, knl, *sizes(1, 6))


def test_prefetch_of_a_prefetch_and_of_a_gathered_row(cpu_queue):
    plain = kernel(
        "{[i, j]: 0 <= i, j < 6}",
        "y[i] = sum(j, a[row[i], j] * x[j])",
        "x",
        [tr.GlobalArg("a", np.float64, shape=(3, 6)), tr.GlobalArg("row", np.int32, shape=6)],
    )
    knl = tr.add_prefetch(tr.add_prefetch(plain, "a", "j"), "x", "j")
    knl = tr.add_prefetch(tr.split_iname(knl, "j", 4), "x_fetch", "j_inner")
    agree(cpu_queue, plain, knl, {"row": np.array([2, 0, 1, 1, 0, 2], np.int32)})
    with refused("no known bounds"):
        tr.add_prefetch(plain, "a", "i")


def test_prefetch_in_a_loop_with_bounds_from_data(cpu_queue):
    text = "for r\n<> lo = ptr[r]\n<> hi = ptr[r + 1]\ny[r] = sum(e, val[e])\nend"
    declared = [tr.GlobalArg("val", np.float64, shape=9), tr.GlobalArg("ptr", np.int32)]
    plain = kernel(["{[r]: 0 <= r < 3}", "{[e]: lo <= e < hi}"], text, declared=declared)
    knl = tr.add_prefetch(tr.split_iname(plain, "e", 4), "val", "e_inner")
    agree(cpu_queue, plain, knl, {"ptr": np.array([0, 2, 2, 9], np.int32)})


def test_prefetch_follows_the_writer_in_each_step(cpu_queue):
    text = """
        for t
            b[i] = a[i] + a[7 - i]  {id=mix, dep=*}
            a[j] = b[j] / 3  {dep=mix}
        end
        """
    plain = kernel("{[t, i, j]: 0 <= t < 3 and 0 <= i, j < 8}", text, "a, b")
    agree(cpu_queue, plain, tr.add_prefetch(tr.add_prefetch(plain, "a", "i"), "b", "j"))
    with refused("stale"):
        source(tr.add_prefetch(plain, "a", "t, i"))


def test_stale_copies_are_refused():
    plain = kernel(LINE, "a[i + 1] = a[i] + 1", "a")
    with refused("stale"):
        source(tr.add_prefetch(tr.split_iname(plain, "i", 4), "a", "i_inner"))
    plain = kernel(
        "{[i]: 0 <= i < 4}", "f(x) := t * a[x]\nfor i\n<> t = a[i]\ny[i] = f(i)\nend", "a"
    )
    with refused():
        source(tr.precompute(plain, "f", "i"))


def test_prefetch_stays_in_its_launch(queue):
    text = (
        "t[i] = 2 * a[i] {id=one}\n... gbarrier {id=bar, dep=one}\ny[j] = t[n-1-j] + a[j] {dep=bar}"
    )
    plain = kernel("{[i, j]: 0 <= i, j < n}", text, "a")
    knl = spread(spread(plain, "i", 8), "j", 4)
    for name in "at":
        knl = tr.add_prefetch(knl, name, "j_inner", default_tag="l.auto")
    agree(queue, plain, knl, *sizes(13))


def test_precompute_through_rules_and_with_captured_loops(cpu_queue):
    text = "e(x) := sin(a[x]) * b[i]\nd(x) := e(x) * e(x + 1)\ny[i] = d(i)\nz[i] = d(0) {id=other}"
    plain = kernel(LINE, text, "a, b")
    split = tr.split_iname(plain, "i", 4)
    for first, second in ["ed", "de"]:
        knl = tr.precompute(split, first, "i_inner", within="not id:other")
        if first == "d":
            knl = tr.precompute(knl, second, "d_i_inner, x", within="writes:d_0")
        agree(cpu_queue, plain, knl, *sizes(1, 7))


def test_precompute_of_a_tagged_use_with_a_fixed_argument(cpu_queue):
    plain = kernel(LINE, "f(x, s) := s * a[x]\ny[i] = f$near(i, 0.5) + f(0, 2.5)", "a")
    knl = tr.precompute(tr.split_iname(plain, "i", 4), "f$near", "i_inner", temporary_name="t")
    assert shape(knl, "t") == (4,)
    agree(cpu_queue, plain, knl, *sizes(6))


def test_precompute_shares_loops_that_are_long_enough(cpu_queue):
    text = "f(x) := 2 * a[x]\ng(x) := a[x] + 1\ny[i] = f(i)\nz[j] = g(j)"
    plain = kernel("{[i, j]: 0 <= i < 6 and 0 <= j < 4}", text, "a")
    first = tr.precompute(plain, "f", "i", precompute_inames="p")
    agree(cpu_queue, plain, tr.precompute(first, "g", "j", precompute_inames="p"))
    with refused("cannot fill"):
        short = tr.precompute(plain, "g", "j", precompute_inames="p")
        tr.precompute(short, "f", "i", precompute_inames="p")


def test_one_temporary_for_two_fills(cpu_queue):
    plain = kernel("{[i, j]: 0 <= i, j < 4}", "y[i] = a[i]\nz[j] = b[j]\nw[i] = c[i]", "a, b, c")
    first = tr.add_prefetch(plain, "a", "i", temporary_name="t")
    agree(cpu_queue, plain, tr.add_prefetch(first, "b", "j", temporary_name="t"))
    with refused("alive at once"):
        tr.add_prefetch(first, "c", "i", temporary_name="t")


def test_packing_in_global_memory(queue):
    knl = tr.split_iname(product(), "j", 4, outer_tag="g.0")
    knl = tr.add_prefetch(
        knl,
        "b",
        "j, k",
        ["p", "q", "r"],
        storage_axes="j_outer, k, j_inner",
        temporary_address_space=tr.AddressSpace.GLOBAL,
    )
    assert shape(knl, "b_fetch")[2] == 4
    agree(queue, product(), tr.tag_inames(knl, "p:g.0"), *sizes(1, 7))


@pytest.mark.parametrize(
    "options", [{}, {"init_expression": "0", "store_expression": "base + buffer"}]
)
def test_buffer(queue, options):
    plain = kernel(CUBE, "c[i, j] = c[i, j] + a[i, k] * b[k, j]", "a, b, c")
    knl = tr.split_iname(spread(plain, "i", 4), "j", 3, inner_tag="ilp")
    knl = tr.buffer_array(knl, "c", "j_inner", **options)
    assert shape(knl, "c_buf") == (3,)
    agree(queue, plain, knl, *sizes(1, 7))


def test_buffer_is_stored_before_others_read(cpu_queue):
    text = "c[i] = c[i] + a[k] {id=add}\ny[j] = c[j] {dep=add, inames=j}"
    plain = kernel("{[i, k, j]: 0 <= i, j, k < 4}", text, "a, c")
    agree(cpu_queue, plain, tr.buffer_array(plain, "c", [], within="id:add"))
    agree(cpu_queue, plain, tr.buffer_array(plain, "c", "i", within="id:add"))
    text = "for i, k\nc[i] = c[i] + a[k] {id=add}\ny[i, k] = c[i] {dep=add}\nend"
    with refused():
        source(tr.buffer_array(kernel(CUBE, text, "a, c"), "c", "k", within="id:add"))


def test_buffer_in_which_iterations_overlap(cpu_queue):
    plain = kernel(LINE, "a[i + 1] = a[i + 1] + a[i]", "a")
    agree(
        cpu_queue, plain, tr.buffer_array(tr.split_iname(plain, "i", 4), "a", "i_inner"), *sizes(9)
    )
    with refused("a"):
        source(tr.buffer_array(tr.split_iname(plain, "i", 4, outer_tag="g.0"), "a", "i_inner"))


def test_cache_hints(cpu_queue):
    plain = kernel(LINE, "y[i] = a[i] + a[i + 1]", "a")
    knl = tr.split_iname(plain, "i", 8, inner_tag="vec")
    knl = tr.stream_stores(tr.add_cache_prefetch(knl, "a", "i_outer", 4), "y")
    assert tr.runtime_source(knl, "cpu").count("__builtin_prefetch") >= 1
    agree(cpu_queue, plain, knl, *sizes(3, 100))
    with refused("nothing is stored"):
        tr.stream_stores(plain, "a")


def test_mistakes_are_named(cpu_queue):
    knl = product()
    for arguments, word in [
        (("aa", "k"), "'a'"),
        (("a", "kk"), "'k'"),
        (("c", "i"), "no use"),
        (("a[i]",), "2 indices"),
        (("a[i, k",), "bracket"),
    ]:
        with refused(word):
            tr.add_prefetch(knl, *arguments)
    assert run(cpu_queue, knl, a=np.eye(2), b=np.eye(2))["c"].trace() == 2


@pytest.mark.parametrize(("use", "swept"), [("f(i)", "i"), ("f(k)", "i, k"), ("f(k)", "k")])
def test_precomputed_reduction_keeps_its_bounds(cpu_queue, use, swept):
    domain = "{[i, j, k]: 0 <= i, k < 5 and 0 <= j <= i}"
    plain = kernel(domain, f"f(x) := sum(j, a[j] * a[x])\ny[i, k] = {use}", "a")
    agree(cpu_queue, plain, tr.precompute(plain, "f", swept))


def test_a_fill_stays_with_its_users():
    plain = kernel("{[i, j]: 0 <= i, j < 4}", "y[i, j] = a[i, 3 - j]", "a")
    knl = tr.add_prefetch(plain, "a", "j")
    with refused("no longer share loop 'i'"):
        tr.duplicate_inames(knl, "i", "id:a_fetch_rule")
    with refused("a_fetch"):
        source(tr.rename_iname(knl, "a_dim_1", "j", existing_ok=True))


@pytest.mark.parametrize("swept", ["i_inner", ""])
def test_precompute_keeps_a_guard_on_data(cpu_queue, swept):
    text = "f(x) := a[pick[x]] + 7 // pick[x]\ny[i] = f(i) if pick[i] > 0 else 0"
    declared = [tr.GlobalArg("a", np.float64, shape=3), tr.GlobalArg("pick", np.int32)]
    plain = kernel(LINE, text, declared=declared)
    knl = tr.precompute(tr.split_iname(plain, "i", 2), "f", swept)
    agree(cpu_queue, plain, knl, {"n": 5, "pick": np.array([1, 0, -5, 2, 1], np.int32)})


def test_precompute_keeps_the_type_of_the_result(cpu_queue):
    knl = tr.precompute(
        kernel("{[i]: 0 <= i < 4}", "f(x) := 0.1 * x\ny[i] = f(i) * a[i]"), "f", "i"
    )
    assert run(cpu_queue, knl, a=np.ones(4, np.float32))["y"].dtype == np.float32


def test_buffer_does_not_undo_writes_between_its_elements(cpu_queue):
    text = "c[2*i] = c[2*i] + a[i] {id=even, dep=*}\nc[2*i + 1] = a[i] {id=odd, dep=*, priority=1}"
    plain = kernel("{[i]: 0 <= i < 4}", text, "a, c")
    agree(cpu_queue, plain, tr.buffer_array(plain, "c", "i", within="id:even"))


def test_buffered_output_need_not_be_passed(cpu_queue):
    knl = tr.buffer_array(tr.split_iname(kernel(LINE, "y[i] = a[i]", "a"), "i", 4), "y", "i_inner")
    assert run(cpu_queue, knl, a=np.ones(6))["y"].tolist() == [1] * 6
