"""Transformations of rules, statements, temporaries and arguments."""

import numpy as np
import pytest
import treadle as tr
from schedule_checks import LINE, agree, kernel, refused, run, sizes, source, spread

PAIR = "{[i, j]: 0 <= i, j < n}"


def test_extract_and_expand(cpu_queue):
    plain = kernel(
        LINE, "g(x) := b[x]**2 * 3\ny[i] = 23 * b[i]**2 + g(i) + a[i, 1] + a[i, 2]", "a, b"
    )
    knl = tr.extract_subst(plain, "square", "s * b[p]**2", "s, p")
    knl = tr.extract_subst(knl, "first", "a[i, *]")
    assert all(use in str(knl) for use in ("square(23, i)", "square(3, x)", "first()", "a[i, 2]"))
    agree(cpu_queue, plain, knl, *sizes(4))
    assert not tr.expand_subst(knl).substitutions
    with refused("no expression fits"):
        tr.extract_subst(plain, "f", "a[p, 3]", "p")


def test_rules_that_capture_or_recur_are_refused():
    with refused("reduces over 'j'"):
        source(kernel(PAIR, "f(x) := sum(j, x * a[j])\ny[i] = sum(j, f(a[j]))", "a"))
    with refused("itself"):
        source(kernel(LINE, "f(x) := f(x) + 1\ny[i] = f(a[i])", "a"))


@pytest.mark.parametrize(
    "text",
    [
        "<> t[i] = 2 * a[i]\ny[j] = t[n - 1 - j]",
        "<> t[i + 1] = a[i] + i\ny[j] = t[j + 1]",
        "for i\n<float32> t = a[i]\ny[i] = t\nend",
        "for i\n<int32> t = 10 * a[i]\ny[i] = t + 0.5\nend",
        "<> t = a[0] {id=p}\ny[i] = t {id=q, dep=p}\nt = t * 3 {id=r, dep=q}\nz[j] = t {dep=r}",
        "for i\n<> t = a[i] {id=p, dep=*}\ny[i] = t {id=q}\na[i] = 0 {dep=q}\nend",
        "for i\nif a[i] > 0.5\n<> t = a[i]\ny[i] = t\nend\nend",
        "<> s[i] = a[i]\n<> t[i] = 2 * s[i]\ny[j] = t[j]",
        "for i\n<> t[0] = a[i] {id=p}\nt[1] = 2 * a[i] {id=q}\ny[i] = t[0] - t[1] {dep=p:q}\nend",
    ],
)
def test_assignment_becomes_a_rule(cpu_queue, text):
    plain = kernel(PAIR, text, "a")
    knl = tr.assignment_to_subst(plain, "t")
    assert "t" not in knl.temporary_variables
    assert "t_subst" in knl.substitutions
    agree(cpu_queue, plain, knl, *sizes(5))


@pytest.mark.parametrize(
    "text",
    [
        "for i\n<> t = a[i] {id=p, dep=*}\na[i] = 0 {id=q, dep=p}\ny[i] = t {dep=q}\nend",
        "<> t[i] = a[i] {id=p, dep=*}\na[j] = t[n - 1 - j] {dep=p}",
        "for i\n<> s = a[i]\n<> t[i] = s\nend\ny[j] = t[j]",
        "<> t = a[i] {id=p}\ny[j] = t {dep=p, inames=j}",
        "<> t = 0.0 {id=p}\nt = t + a[i] {id=q, dep=p}\ny[0] = t {dep=q, inames=}",
        "for i\n<> t = 0.0 {id=p}\nt = a[i] {id=q, dep=p, if=i>2}\ny[i] = t {dep=q}\nend",
        "<> t = a[0] {id=p}\nfor i\ny[i] = t {id=q, dep=p}\nt = a[i] {dep=q}\nend",
        "for i\n<> t[i] = a[i] {id=p, dep=*}\ny[i] = t[0] {id=q}\na[0] = 5 {dep=q}\nend",
    ],
)
def test_assignment_that_no_rule_can_stand_for(text):
    plain = kernel(PAIR, text, "a")
    with refused("'t'"):
        tr.assignment_to_subst(plain, "t")


def test_privatize_allows_an_interchange(cpu_queue):
    text = "for i\n<> t = a[i] {id=p}\ny[i] = 2 * t {id=q}\nend"
    plain = kernel("{[i]: 2 <= i < 7}", text, "a")
    wide = tr.privatize_temporaries_with_inames(plain, "i")
    assert wide.temporary_variables["t"].shape == (5,)
    apart = tr.duplicate_inames(wide, "i", "id:q")
    agree(cpu_queue, plain, apart)
    narrow = tr.unprivatize_temporaries_with_inames(wide, "i")
    assert narrow.temporary_variables["t"].shape == ()
    agree(cpu_queue, plain, narrow)
    with refused("'t'"):
        tr.unprivatize_temporaries_with_inames(apart, "i")


def test_a_carried_value_cannot_be_privatized():
    for first in ("<> t = 0.0 {id=p}", "<> t = 0.0 {id=p, inames=i, if=i==0}"):
        plain = kernel(LINE, first + "\nt = t + a[i] {id=q, dep=p}\ny[i] = t {dep=q}", "a")
        with refused("'t'"):
            tr.privatize_temporaries_with_inames(plain, "i")


def test_alias(queue):
    plain = kernel(LINE, "f(p) := 2 * a[p]\ng(p) := 3 * a[p]\nx[i] = f(i)\ny[i] = g(i)", "a")
    knl = spread(plain, "i", 8)
    for rule in "fg":
        knl = tr.precompute(knl, rule, "i_inner", default_tag="l.auto")
    agree(queue, plain, tr.alias_temporaries(knl, "f_0, g_0"), *sizes(19))
    with refused("alive at once"):
        tr.alias_temporaries(knl, "f_0, g_0", synchronize_for_exclusive_use=False)


@pytest.mark.parametrize(
    "text",
    [
        "for i\n<> s = a[i]\n<> t = 2 * a[i]\ny[i] = s + t\nend",
        "<> s = a[0]\nfor i\nx[i] = s\n<> t = a[i]\ny[i] = t\nend",
        "for i\n<> s = a[0] {if=i==0}\nx[i] = s\n<> t = a[i]\ny[i] = t\nend",
    ],
)
def test_alias_of_overlapping_lives(text):
    with refused("'"):
        tr.alias_temporaries(kernel(LINE, text, "a"), "s, t")


def test_values_cross_a_global_barrier(queue):
    text = """
        for i
            <> t = a[i]  {id=load, dep=*}
            ... gbarrier  {id=bar, dep=load}
            a[(i + 1) % n] = t  {dep=bar}
        end
        """
    declared = [tr.GlobalArg("a", np.float64, shape="n")]
    knl = spread(kernel(LINE, text, declared=declared, fixed_parameters={"n": 11}), "i", 4)
    got = run(queue, tr.save_and_reload_temporaries(knl), a=np.arange(11.0))["a"]
    np.testing.assert_array_equal(got, np.roll(np.arange(11.0), 1))


def test_common_factors(cpu_queue):
    text = """
        for i
            <> t = 0.0  {id=p}
            t = t + c[i] * a[i, j] * d  {id=q, dep=p}
            t = t - d * a[j, i] * c[i] / 3  {id=r, dep=q}
            y[i] = t  {dep=r}
        end
        """
    plain = kernel(PAIR, text, "a, c, d")
    knl = tr.collect_common_factors_on_increment(plain, "t")
    assert "t = t + a[i, j]" in str(knl)
    agree(cpu_queue, plain, knl, *sizes(4))
    with refused("no common factor"):
        tr.collect_common_factors_on_increment(knl, "t")


def test_common_factors_by_axis(cpu_queue):
    text = "<> t[p] = 0.0 {id=p}\nt[i] = t[i] + c[i] * a[j] {id=q, dep=p}\ny[q] = t[q] {dep=q}"
    plain = kernel("{[p, i, j, q]: 0 <= p, i, j, q < 4}", text, "a, c")
    knl = tr.collect_common_factors_on_increment(plain, "t", vary_by_axes=(0,))
    assert "c[q]*t[q]" in str(knl).replace(" ", "")
    agree(cpu_queue, plain, knl)


def test_statement_edits(cpu_queue):
    text = "y[i] = 1 {id=p}\ny[i] = 2 * y[i] {id=q, dep=p}\ny[i] = y[i] + 3 {id=r, dep=q, if=i>0}"
    knl = tr.tag_instructions(kernel(LINE, text, "y"), "middle", "id:q")
    assert [each.id for each in tr.find_instructions(knl, "tag:middle")] == ["q"]
    knl = tr.replace_instruction_ids(tr.set_instruction_priority(knl, "id:r", 9), {"p": ["start"]})
    assert run(cpu_queue, knl, n=2)["y"].tolist() == [2, 5]
    knl = tr.remove_instructions(knl, "tag:middle")
    assert run(cpu_queue, knl, n=2)["y"].tolist() == [1, 4]
    knl = tr.remove_predicates_from_insn(knl, ["i > 0"], "id:r")
    assert run(cpu_queue, knl, n=2)["y"].tolist() == [4, 4]


def test_dependencies_and_barriers(cpu_queue):
    knl = kernel(PAIR, "y[i] = 1 {id=first}\ny[j] = 2 {id=second}", "y")
    assert run(cpu_queue, tr.add_dependency(knl, "id:first", "id:second"), n=1)["y"] == 1
    for arguments in [("id:first", "id:second"), ("wall", "id:first", "id:second")]:
        assert run(cpu_queue, tr.add_barrier(knl, *arguments), n=1)["y"] == 2
    with refused("did you mean 'second'"):
        tr.add_dependency(knl, "id:first", "id:secnd")
    with refused("no nosync"):
        tr.add_nosync(knl, "any", "first", "second")
    assert source(tr.add_nosync(knl, "any", "first", "second", bidirectional=True, force=True))


def test_simplify_indices():
    knl = kernel("{[i]: 0 <= i < 4}", "y[i % 4] = a[(i + 8) // 4] + (2 * 3)", "a")
    assert "y[i] = a[2] + 6" in str(tr.fold_constants(tr.simplify_indices(knl)))


def test_parameters_types_and_options(cpu_queue):
    knl = kernel(LINE, "f(x) := s * a[x] / n\ny[i] = f(i)", "a", assumptions="n mod 2 = 0")
    fixed = tr.fix_parameters(knl, n=4, s=2.5)
    assert [argument.name for argument in fixed.args] == ["a", "y"]
    assert run(cpu_queue, fixed, a=np.ones(4))["y"].tolist() == [0.625] * 4
    for call, word in [
        (lambda: tr.fix_parameters(knl, n=3), "assumption"),
        (lambda: tr.fix_parameters(knl, n=2.5), "integer"),
        (lambda: tr.fix_parameters(knl, m=2), "'m'"),
        (lambda: tr.assume(knl, "i > 0"), "not a size"),
        (lambda: tr.assume(knl, "n = 3"), "cannot all hold"),
        (lambda: tr.add_dtypes(knl, {"a": np.float32}), "already"),
        (lambda: tr.set_options(knl, return_dct=True), "return_dict"),
    ]:
        with refused(word):
            call()


def test_arguments(cpu_queue):
    knl = kernel(LINE, "x[i] = a[i]\ny[i] = 2 * a[i]", "a", [tr.ValueArg("unused", np.int32)])
    knl = tr.rename_argument(tr.rename_argument(knl, "n", "m"), "a", "b")
    knl = tr.set_argument_order(tr.remove_unused_arguments(knl), "y, b, m, x")
    assert [out.tolist() for out in knl(cpu_queue, b=np.ones(2))[1]] == [[2, 2], [1, 1]]
    with refused("'x' is listed 0 times"):
        tr.set_argument_order(knl, "y, b, m")
    with refused("taken"):
        tr.rename_argument(knl, "b", "x")


@pytest.mark.parametrize("order", "CF")
def test_split_array_axis(cpu_queue, order):
    knl = tr.split_array_dim(kernel(LINE, "y[i] = a[i]", "a"), ("a", 0, order), 4)
    assert "//" not in str(knl.instructions[0])
    a = np.arange(8.0).reshape(2, 4)
    got = run(cpu_queue, knl, a=a if order == "C" else a.T.copy(order="F"), n=7)["y"]
    assert got.tolist() == list(range(7))


def test_layouts_of_a_temporary(cpu_queue):
    text = "<> s[i, j] = a[i, j]\n<> t[i, j] = 2 * a[j, i]\ny[p, q] = s[q, p] + t[p, q]"
    plain = kernel("{[i, j, p, q]: 0 <= i, j, p, q < 5}", text, "a")
    typed = tr.infer_unknown_types(plain)
    padded = tr.add_padding(typed, "s", 0, 64)
    assert "s[37]" in source(padded)
    assert tr.find_padding_multiple(typed, "s", 0, 64) == 3
    for knl in (
        padded,
        tr.tag_array_axes(typed, "s, t", "f, f"),
        tr.split_array_axis(typed, "s", 1, 2),
        tr.concatenate_arrays(typed, "s, t", axis_nr=1),
        tr.set_temporary_address_space(typed, "s", "global"),
    ):
        agree(cpu_queue, plain, knl)


def test_partial_sums_in_a_launch_of_their_own(queue):
    plain = kernel(LINE, "y[0] = sum(i, a[i] / 3)", "a")
    knl = tr.split_reduction_inward(tr.split_iname(plain, "i", 16, inner_tag="l.0"), "i_inner")
    knl = tr.reduction_arg_to_subst_rule(knl, "i_outer")
    knl = tr.precompute(knl, "red_i_outer_arg", "i_outer", temporary_address_space="global")
    agree(queue, plain, tr.tag_inames(knl, "i_outer_0:g.0"), *sizes(1, 100))


def test_mappers():
    class Divisions(tr.symbolic.CombineMapper):
        def combine(self, values):
            return sum(values)

        def map_floor_div(self, node):
            return 1 + self.map_other(node)

    class Doubled(tr.symbolic.IdentityMapper):
        def map_variable(self, node):
            return 2 * node

    assert Divisions()("a[i // 2 // 3] + sum(j, j // 2)") == 3
    assert Doubled()("sqrt(a[i])") == tr.symbolic.parse("sqrt(a[2*i])")
    assert tr.symbolic.get_dependencies("sum(j, a[i, j])") == {"a", "i"}


def test_a_reduction_cannot_leave_the_loop_that_bounds_it():
    domain = "{[i, j, k]: 0 <= i, k < 5 and 0 <= j <= i}"
    with refused("reduction"):
        tr.assignment_to_subst(kernel(domain, "<> t[i] = sum(j, a[j])\ny[k] = t[k]", "a"), "t")


def test_inlined_and_fixed_integers_keep_their_width(cpu_queue):
    a = np.full(3, 100, np.int8)
    text = "for i\n<> t = 2 - i\n<> s = 100\ny[i] = a[t] * s + a[i] * n\nend"
    knl = kernel(LINE, text, declared=[tr.GlobalArg("a", np.int8, shape="n")])
    knl = tr.assignment_to_subst(tr.assignment_to_subst(knl, "s"), "t")
    assert run(cpu_queue, tr.fix_parameters(knl, n=3), a=a)["y"].tolist() == [10300] * 3


@pytest.mark.parametrize("text", ["a[i] * n", "a[i] * (n - 1)", "-n * a[i]", "a[i] * n + f[i] * n"])
def test_a_fixed_size_keeps_the_types_of_a_size(cpu_queue, text):
    given = {"a": np.full(3, 100, np.int8), "f": np.ones(3, np.float32)}
    given = {name: value for name, value in given.items() if f"{name}[" in text}
    free = kernel(LINE, f"y[i] = {text}")
    expected = run(cpu_queue, free, **given)["y"]
    assert abs(expected[0]) >= 200
    at_creation = kernel(LINE, f"y[i] = {text}", fixed_parameters={"n": 3})
    stored = tr.parse_kernel_file(tr.to_file_text(at_creation))
    for fixed in (tr.fix_parameters(free, n=3), tr.fold_constants(at_creation), stored):
        np.testing.assert_array_equal(run(cpu_queue, fixed, **given)["y"], expected, strict=True)


def test_an_update_cannot_become_a_rule_by_itself():
    text = "for i\n<> t = a[i] {id=p}\nt = 2 * t {id=q, dep=p}\ny[i] = t {id=r, dep=q}\nend"
    with refused("reads it as well"):
        tr.assignment_to_subst(kernel(LINE, text, "a"), "t", within="id:r")


def test_each_work_item_fills_its_copy_of_a_long_temporary(queue):
    text = "for i, j\n<> t = a[i]\ny[i, j] = t + j\nend"
    plain = kernel("{[i, j]: 0 <= i < n and 0 <= j < 5}", text, "a")
    knl = tr.tag_inames(tr.privatize_temporaries_with_inames(plain, "i"), "j:l.0")
    agree(queue, plain, knl, *sizes(8))


def test_a_filled_temporary_may_be_subscripted_by_data(queue):
    domain = "{[g, l, p]: 0 <= g < n and 0 <= l, p < 4}"
    a = np.array([[0, 1, 1, 3], [3, 3, 2, 0]] * 3, np.int32)
    text = "for g\n<> h[p] = 0\nh[a[g, l]] = h[a[g, l]] + 1\ny[g] = h[3]\nend"
    counts = kernel(domain, text, seq_dependencies=True)
    assert run(queue, spread(counts, "g", 4), a=a)["y"].tolist() == [1, 2] * 3


def test_an_assignment_that_uses_a_copy_of_a_written_array_stays():
    knl = tr.make_kernel(
        "{[i, k]: 0 <= i, k < 5}",
        """
        x[k, i] = 1.0*i + k  {id=write}
        <> t = x[i, k]  {id=read, dep=write}
        y[i, k] = 3*t
        """,
    )
    with pytest.raises(tr.Error, match="uses a copy of 'x'"):
        tr.assignment_to_subst(tr.add_prefetch(knl, "x"), "t")
    # In the other order, the checks still see that the interchange changes what is read.
    copied = tr.add_prefetch(tr.assignment_to_subst(knl, "t"), "x")
    with pytest.raises(tr.Error, match="reordered"):
        tr.runtime_source(tr.reorder_loops(copied, "k,i"), "cpu")
