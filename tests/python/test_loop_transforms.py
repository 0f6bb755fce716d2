"""Splitting, joining, copying, renaming, mapping and tagging loops."""

import numpy as np
import pytest
import treadle as tr
from schedule_checks import LINE, agree, kernel, refused, run, sizes, source, spread

SQUARE = "{[i, j]: 0 <= i, j < n}"
TRIANGLE = "{[i, j]: 0 <= i < n and 0 <= j < i}"


def test_split_keeps_a_recurrence_in_order(cpu_queue):
    plain = kernel("{[i]: 2 <= i < n}", "a[i + 1] = a[i] + 1", "a")
    split = tr.split_iname(tr.split_iname(plain, "i", 8, slabs=(1, 1)), "i_inner", 3)
    assert split.all_inames() == {"i_outer", "i_inner_outer", "i_inner_inner"}
    agree(cpu_queue, plain, split, *sizes(3, 8, 29))


def test_split_reaches_rules_reductions_and_dependent_domains(cpu_queue):
    plain = kernel(
        [LINE, "{[j]: 0 <= j <= i}"],
        "f(x) := sum(j, a[j] * a[i] + x)\ng(i) := 2 * a[i]\nout[i] = f(g(n - 1 - i))",
        "a",
    )
    agree(cpu_queue, plain, tr.split_iname(tr.split_iname(plain, "i", 4), "j", 3), *sizes(1, 10))


def test_split_within_leaves_other_statements(cpu_queue):
    plain = kernel(TRIANGLE, "x[i] = a[i] {id=one}\ny[i, j] = a[j] {id=two}", "a")
    for name in ("one", "two"):
        split = tr.split_iname(plain, "i", 4, within=f"id:{name}")
        assert {"i", "i_outer"} <= split.all_inames()
        agree(cpu_queue, plain, split, *sizes(2, 9))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("tags", [{}, {"outer_tag": "g.0"}, {"inner_tag": "l.0"}])
def test_chunks(cpu_queue, fixed, tags):
    plain = kernel("{[i]: 1 <= i < n}", "out[i] = out[i] + a[i]", "a, out")
    plain = tr.fix_parameters(plain, n=131) if fixed else plain
    agree(cpu_queue, plain, tr.chunk_iname(plain, "i", 3, **tags), *[] if fixed else sizes(2, 131))


def test_join(queue):
    plain = kernel("{[i, j]: 0 <= i < n and 2 <= j < 7}", "out[i, j] = a[j, i]", "a")
    joined = spread(tr.join_inames(plain, "i, j"), "i_and_j", 8)
    agree(queue, plain, joined, *sizes(1, 11))
    with refused("'i'", "constant"):
        tr.join_inames(plain, "j, i")


def test_join_in_a_reduction_and_a_triangle(cpu_queue):
    plain = kernel("{[i, j]: 0 <= j <= i < 6}", "out[0] = sum((i, j), a[i, j])", "a")
    agree(cpu_queue, plain, tr.join_inames(plain, ["i", "j"], "k"))
    with refused("i, j"):
        tr.join_inames(kernel(SQUARE, "y[j] = sum(i, a[i, j])", fixed_parameters={"n": 4}), "i, j")


def test_duplicate(cpu_queue):
    plain = kernel(TRIANGLE, "x[i] = 1 + a[i] {id=one}\ny[i, j] = x[i] {id=two}", "a")
    for name in ("one", "two"):
        copied = tr.duplicate_inames(plain, "i", f"id:{name}", new_inames="p", tags={"i": "for"})
        assert copied.all_inames() == {"i", "j", "p"}
        agree(cpu_queue, plain, copied, *sizes(2, 7))


def test_duplicate_cannot_change_what_is_read():
    plain = kernel(LINE, "for i\n<> t = a[i]\nout[i] = t {id=use}\nend", "a")
    with refused("t"):
        source(tr.duplicate_inames(plain, "i", "id:use"))


@pytest.mark.parametrize("moved", ["fill", "use"])
def test_duplicate_makes_a_second_pass(queue, moved):
    text = "out[j, i] = a[i, j] {id=fill}\nout[i, j] = 2 * out[i, j] {id=use, dep=fill}"
    plain = kernel(SQUARE, text, "a")
    passes = tr.duplicate_inames(plain, "i, j", f"id:{moved}", tags={"j": "for"})
    a = np.arange(25.0).reshape(5, 5)
    for knl in (passes, tr.split_iname(passes, "i_0", 2), tr.without_schedule(passes)):
        np.testing.assert_array_equal(run(queue, knl, a=a, out=a)["out"], 2 * a.T)
    np.testing.assert_array_equal(tr.interpret(passes, a=a, out=a)["out"], 2 * a.T)
    with refused("did you mean 'use'"):
        tr.duplicate_inames(plain, "i, j", "id:used")
    with refused("reverses"):
        source(tr.distribute_loops(plain, "i, j", f"id:{moved}"))


def test_duplicate_keeps_the_values_that_are_read_of_an_input():
    plain = kernel(LINE, "a[i] = x[i] {id=fill}\ny[i] = a[i + 1] {id=use}", "a, x")
    with refused("reverses", "dup="):
        source(tr.duplicate_inames(plain, "i", "id:use"))


def test_a_former_loop_gives_up_its_name(cpu_queue):
    plain = kernel(SQUARE, "y[i + 1, j] = y[i, j + 1] + a[i]", "a, y")
    swapped = plain
    for old, new in (("i", "t"), ("j", "i"), ("t", "j")):
        swapped = tr.rename_iname(swapped, old, new)
    split = tr.rename_iname(tr.split_iname(plain, "i", 4), "i_outer", "i")
    assert split.all_inames() == {"i", "i_inner", "j"}
    for knl in (swapped, split, tr.split_iname(split, "i", 2), split.copy(tags="rebuilt")):
        agree(cpu_queue, plain, knl, *sizes(9))
    with refused("reverses"):
        source(tr.reorder_loops(swapped, "i, j"))
    with refused("taken"):
        tr.split_iname(swapped, "i", 2, outer_iname="t", inner_iname="t")


def test_duplication_options_mend_the_nest(cpu_queue):
    tangled = kernel(SQUARE, "x[i, j] = a[i] {id=x}\ny[j] = a[j] {id=y}\nz[i] = a[i] {id=z}", "a")
    assert not tr.has_schedulable_iname_nesting(tangled)
    options = list(tr.get_iname_duplication_options(tangled))
    assert len(options) == 2
    for iname, within in options:
        mended = tr.duplicate_inames(tangled, iname, within)
        assert tr.has_schedulable_iname_nesting(mended)
        assert run(cpu_queue, mended, a=np.arange(3.0))["z"].tolist() == [0, 1, 2]


def test_rename(cpu_queue):
    text = "x[i] = a[i] {id=x}\ny[j] = 2 * x[j]\nz[k] = x[n - 1 - k]\nw[s] = a[s]"
    plain = kernel("{[i, j, k, s]: 0 <= i, j, k < n and 1 <= s < n}", text, "a")
    agree(cpu_queue, plain, tr.rename_iname(plain, "i", "p"), *sizes(5))
    fused = tr.rename_iname(plain, "j", "i", existing_ok=True)
    assert "j" not in fused.all_inames()
    agree(cpu_queue, plain, fused, *sizes(5))
    with refused("existing_ok"):
        tr.rename_iname(plain, "j", "i")
    with refused("same values"):
        tr.rename_iname(plain, "s", "i", existing_ok=True)
    with refused("x"):
        source(tr.rename_inames(plain, ["j", "k"], "i", existing_ok=True))


def test_affine_maps(cpu_queue):
    plain = kernel(SQUARE, "a[i + 1, j + 1] = a[i, j + 1] + a[i + 1, j]", "a")
    skewed = tr.affine_map_inames(plain, "i, j", "t, s", ["t = i + j", ("s", "j")])
    agree(cpu_queue, plain, skewed, *sizes(1, 6))
    tiled = tr.map_domain(plain, "{[i, j] -> [i, p, q]: j = 4*p + q and 0 <= q < 4}")
    agree(cpu_queue, plain, tiled, *sizes(6))
    agree(cpu_queue, plain, tr.affine_map_inames(plain, "j", "e", "e = 2*j"), *sizes(5))
    with refused("leaves out"):
        tr.affine_map_inames(plain, "j", "e", "j = 2*e")
    with refused("repeats"):
        tr.affine_map_inames(plain, "j", "p, q", "j = p + q")
    with refused("a"):
        source(tr.affine_map_inames(plain, "j", "r", "r = -j"))


def test_priority_states_meaning_and_reordering_is_checked(cpu_queue):
    plain = kernel(SQUARE, "a[i + 1, j] = a[i, j + 1] + 1", "a")
    columns = tr.prioritize_loops(plain, "j, i")
    agree(cpu_queue, columns, columns, *sizes(4))
    start = np.zeros((5, 5))
    assert (run(cpu_queue, plain, a=start)["a"] != run(cpu_queue, columns, a=start)["a"]).any()
    with refused("a"):
        source(tr.reorder_loops(plain, "j, i"))
    with refused("did you mean 'i_outer'"):
        tr.prioritize_loops(tr.split_iname(plain, "i", 2), "i_outr, j")


def test_tags():
    plain = tr.split_iname(kernel(SQUARE, "out[i, j] = a[i, j]", "a"), "j", 4)
    tagged = tr.tag_inames(plain, "i:g.0, j_o*:unused.g")
    assert "get_group_id(1)" in source(tagged)
    assert tr.find_unused_axis_tag(tagged, "g") == "g.2"
    assert "get_group_id" not in source(tr.untag_inames(tagged, "i, j"))
    assert "get_local_id(0)" in source(tr.tag_inames(tagged, [("j_inner", "l.0")]))
    assert source(tr.tag_inames(tagged, {"k": "unr"}, ignore_nonexistent=True)) == source(tagged)
    for tags, word in [("i:l.0", "force"), ("k:unr", "'k'"), ("j:l.0", "split"), ("i", "tag")]:
        with refused(word):
            tr.tag_inames(tagged, tags)
    with refused("tagged"):
        tr.split_iname(tagged, "i", 2)
    with refused("positive"):
        tr.split_iname(plain, "i", 0)


def test_local_loop_of_unknown_length(queue):
    plain = kernel(LINE, "out[i] = 2 * a[i]", "a")
    agree(queue, plain, tr.tag_inames(plain, "i:l.0"), *sizes(1, 100))


def test_statements_enter_and_leave_loops(cpu_queue):
    once = kernel(SQUARE, "c[i] = c[i] + 1 {id=count}", "c")
    repeated = tr.add_inames_to_insn(once, "j", "id:count")
    assert run(cpu_queue, repeated, c=np.zeros(3))["c"].tolist() == [3, 3, 3]
    again = tr.remove_unused_inames(tr.remove_inames_from_insn(repeated, "j", "id:count"))
    assert again.all_inames() == {"i"}
    assert run(cpu_queue, again, c=np.zeros(3))["c"].tolist() == [1, 1, 1]
    with refused("needs a loop"):
        tr.remove_inames_from_insn(once, "i", "id:count")


def test_removing_a_loop_keeps_the_bounds_that_it_gave(cpu_queue):
    plain = kernel("{[i, j]: 0 <= j < n and 0 <= i <= j}", "out[i] = a[i]", "a")
    agree(cpu_queue, plain, tr.remove_unused_inames(plain), *sizes(5))


def test_work_items_of_a_skewed_loop_wait_for_each_other(queue):
    text = "x[i + 2, j] = a[j] {id=first, dep=*}\nx[i, j] = a[i] {dep=first}"
    plain = kernel("{[i, j]: 0 <= i, j < 5}", text, "a, x")
    skewed = tr.affine_map_inames(plain, "j", "v", "v = i - j")
    agree(queue, plain, tr.tag_inames(skewed, "v:l.0"))


def test_periodic_subscripts_run_in_parallel(queue):
    plain = kernel(SQUARE, "y[(i + 1) % n, (j - 1) % n] = a[i, j]", "a")
    a = np.arange(49.0).reshape(7, 7)
    tiled = spread(spread(plain, "i", 4, 1), "j", 2)
    np.testing.assert_array_equal(run(queue, tiled, a=a)["y"], np.roll(a, (1, -1), (0, 1)))
    groups, items = tiled.get_grid_size_upper_bounds_as_exprs(tiled.callables_table)
    assert (list(map(str, groups)), items) == (["(n - 1) // 2 + 1", "(n - 1) // 4 + 1"], (2, 4))
    for target, shape in (("y[i // m, i % m]", "3, m"), ("y[i ^ 1]", "12")):
        declared = [tr.GlobalArg("y", shape=shape)]
        flat = spread(kernel("{[i]: 0 <= i < 12}", f"{target} = i", declared=declared), "i", 8)
        y = np.zeros((3, 4) if "m" in shape else 12, np.int32)
        assert sorted(run(queue, flat, y=y)["y"].flat) == list(range(12))
    with refused("race"):
        source(spread(kernel("{[i]: 0 <= i <= n}", "y[i % n] = a[i]", "a"), "i", 4))
