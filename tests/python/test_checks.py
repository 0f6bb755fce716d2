"""What lowering proves, refuses and arranges: order, races, barriers, temporaries and bounds."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

LINE = "{[i]: 0 <= i < n}"
SQUARE = "{[i, j]: 0 <= i, j < n}"


def ints(name, shape):
    return tr.GlobalArg(name, np.int32, shape=shape)


def spread(knl, iname="i", width=4):
    return tr.split_iname(knl, iname, width, outer_tag="g.0", inner_tag="l.0")


def refusal(knl, code):
    with pytest.raises(tr.Error, match=rf"error\[{code}\]") as caught:
        tr.generate_code_v2(knl)
    return str(caught.value)


def barriers(knl):
    return tr.generate_code_v2(knl).device_code().count("barrier(")


def agree(queue, knl, plain, **inputs):
    def results(run):
        arguments = {name: np.copy(v) if np.ndim(v) else v for name, v in inputs.items()}
        outputs = run(**arguments)
        return [np.asarray(a.get() if hasattr(a, "get") else a) for a in outputs]

    got = results(lambda **arguments: knl(queue, **arguments)[1])
    want = results(lambda **arguments: tr.interpret(plain, **arguments).values())
    assert len(got) == len(want) > 0
    for a, b in zip(got, want, strict=True):
        assert_array_equal(a, b)


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape, np.int32)


def test_a_race_comes_with_its_witness_cause_and_remedy():
    knl = tr.make_kernel(LINE, "a[i] = a[i + 1]  {id=move}", [ints("a", "n + 1"), ...])
    message = refusal(spread(knl, width=128), "race")
    for part in ["a[128]", "line 1", "i = 127", "i = 128", "n = ", 'split_iname("i", 128', "help:"]:
        assert part in message


@pytest.mark.parametrize(("read", "is_legal"), [("i, j + 1", True), ("i, j + 2", False)])
def test_an_interchange_must_keep_dependences(queue, read, is_legal):
    plain = tr.make_kernel(SQUARE, f"a[i + 1, j + 1] = a[{read}] + 1", [ints("a", "n+1, n+2"), ...])
    knl = tr.reorder_loops(plain, "j,i")
    if is_legal:
        agree(queue, knl, plain, a=numbers(8, 9))
    else:
        assert "reorder_loops" in refusal(knl, "reordered")


def test_a_priority_among_the_first_loops_states_meaning(queue):
    knl = tr.make_kernel(SQUARE, "a[i + 1, j] = a[i, j + 1] + 1", [ints("a", "n+1, n+1"), ...])
    want = np.zeros((5, 5), np.int32)
    want[1:, :-1] = 1
    _, (got,) = tr.prioritize_loops(knl, "j,i")(queue, a=np.zeros((5, 5), np.int32))
    assert_array_equal(got, want)


def test_a_split_nests_outer_around_inner(queue):
    plain = tr.make_kernel(LINE, "a[i + 1] = a[i] + 1", [ints("a", "n + 1"), ...])
    agree(queue, tr.split_iname(plain, "i", 4, inner_tag="vec"), plain, a=numbers(12))


def test_an_input_read_above_its_writer_is_ambiguous():
    knl = tr.make_kernel(LINE, ["old[i] = a[i]", "a[i] = 0"], [ints("a", "n"), ...])
    refusal(knl, "unordered")


def test_a_private_value_cannot_pass_between_work_items():
    knl = tr.make_kernel(
        LINE,
        """
        <int32> total = 0  {id=start}
        total = total + a[i]  {id=add, dep=start}
        out[i] = total  {dep=add}
        """,
        [ints("a", "n"), ...],
    )
    assert "total" in refusal(spread(knl), "race")


def test_a_private_array_with_a_recurrence_is_each_work_items_own(queue):
    plain = tr.make_kernel(
        "{[i, j, k]: 0 <= i < n and 1 <= j < 6 and 0 <= k < 6}",
        """
        for i
            t[0] = a[i, 0]  {id=first}
            t[j] = t[j - 1] + a[i, j]  {id=rest, dep=first}
            out[i, k] = t[5 - k]  {dep=rest}
        end
        """,
        [ints("a", "n, 6"), tr.TemporaryVariable("t", np.int32, shape=(6,)), ...],
    )
    agree(queue, spread(plain), plain, a=numbers(11, 6))


def test_a_statement_that_lacks_an_axis_takes_effect_once(queue):
    plain = tr.make_kernel(
        LINE, ["count[0] = count[0] + 1", "out[i] = a[i]"], [ints("a", "n"), ints("count", 1), ...]
    )
    for n in (0, 11):
        agree(queue, spread(plain), plain, a=numbers(n), count=numbers(1))


@pytest.mark.parametrize("tags", ["", "i:l.0, p:l.0"])
@pytest.mark.parametrize("tiles", [3, "n"])
def test_a_statement_inside_a_reductions_loop_runs_in_step_with_it(queue, tags, tiles):
    knl = tr.make_kernel(
        f"{{[i, k, j, p]: 0 <= i < 8 and 0 <= k < {tiles} and 0 <= j, p < 4}}",
        ["<> t[p] = x[k, p]", "y[i] = sum((k, j), a[i, k, j]*t[j])"],
    )
    a, x = numbers(8, 3, 4), numbers(3, 4)
    _, (y,) = tr.tag_inames(knl, tags)(queue, a=a, x=x)
    assert_array_equal(y, (a * x).sum(axis=(1, 2)))


def test_a_stale_prefetch_is_refused():
    knl = tr.make_kernel(LINE, "a[i + 1] = a[i] + 1", [ints("a", "n + 1"), ...])
    with pytest.raises(tr.Error, match=r"a\b"):
        tr.generate_code_v2(tr.add_prefetch(tr.split_iname(knl, "i", 4), "a", "i_inner"))


def test_barriers_stand_only_where_work_items_meet(queue):
    def exchange(read):
        knl = tr.make_kernel(
            "{[k, i, j]: 0 <= k < n and 0 <= i, j < 8}",
            ["<> t[i] = a[k, i]  {id=fill}", f"out[k, j] = t[{read}]  {{dep=fill}}"],
            [ints("a", "n, 8"), ...],
        )
        return tr.tag_inames(knl, "i:l.0, j:l.0"), knl

    assert barriers(exchange("j")[0]) == 0
    assert barriers(exchange("7 - j")[0]) == 2
    assert barriers(tr.tag_inames(exchange("7 - j")[0], "k:g.0")) == 1
    agree(queue, *exchange("7 - j"), a=numbers(5, 8))


def test_a_global_barrier_is_asked_for_or_inserted(queue):
    plain = tr.make_kernel(
        ["{[i]: 0 <= i < n}", "{[j]: 0 <= j < n}"],
        ["t[i] = 2*a[i]  {id=fill}", "out[j] = t[n - 1 - j]  {id=use}"],
        [ints("a", "n"), tr.TemporaryVariable("t", np.int32, shape="n"), ...],
    )
    knl = spread(spread(plain), "j")
    assert 'add_barrier(knl, "id:fill", "id:use")' in refusal(knl, "missing_barrier")
    agree(queue, tr.set_options(knl, insert_gbarriers=True), plain, a=numbers(13))


def test_a_subscript_that_is_always_outside_is_refused_with_a_witness():
    knl = tr.make_kernel(LINE, "out[i] = a[i + 1]", [ints("a", "n"), ...])
    assert "with " in refusal(knl, "bounds")


def test_a_bound_that_depends_on_sizes_is_checked_at_the_call(queue):
    knl = tr.make_kernel(LINE, "out[i] = a[i]", [ints("a", 10), ints("out", "n"), ...])
    assert_array_equal(knl(queue, a=numbers(10), out=numbers(10) * 0)[1][0], numbers(10))
    with pytest.raises(tr.Error, match=r"a\[i\]"):
        knl(queue, a=numbers(10), out=numbers(11))


@pytest.mark.parametrize("bad", [-1, 10, 2**32 + 1])
def test_a_subscript_from_data_is_checked_in_the_kernel(queue, bad):
    knl = spread(tr.make_kernel(LINE, "out[i] = a[pick[i]]", [ints("a", 10), ...]))
    with pytest.raises(tr.Error, match=r"a\[pick"):
        knl(queue, a=numbers(10), pick=np.array([0, 9, bad, 3, 1]))
        queue.finish()


def test_loop_bounds_from_data_are_checked_in_the_kernel(queue):
    knl = tr.make_kernel(
        [LINE, "{[k]: lo <= k < hi}"],
        ["<> lo = starts[i]", "<> hi = starts[i + 1]", "out[i] = sum(k, a[k])"],
        [ints("a", 10), ints("starts", "n + 1"), ...],
    )
    agree(queue, spread(knl), knl, a=numbers(10), starts=np.array([0, 4, 4, 10], np.int32))
    with pytest.raises(tr.Error, match="outside the array 'a'"):
        knl(queue, a=numbers(10), starts=np.array([0, 4, 11], np.int32))
        queue.finish()


def test_flat_subscripts_with_a_size_as_stride_are_proved_apart(queue):
    plain = tr.make_kernel(
        SQUARE, "out[n*i + j] = a[i, j]", [ints("a", "n, n"), ints("out", "n*n"), ...]
    )
    agree(queue, tr.tag_inames(spread(plain, "j"), "i:g.1"), plain, a=numbers(6, 6))


def test_unrolling_past_the_limit_is_refused():
    knl = tr.make_kernel("{[i, j]: 0 <= i, j < 1000}", "a[i, j] = 0", [ints("a", "1000, 1000")])
    refusal(tr.tag_inames(knl, "i:unr, j:unr"), "limit")


def test_nesting_past_the_limit_is_refused():
    inames = [f"i{k}" for k in range(65)]
    with pytest.raises(tr.Error, match=r"error\[limit\]"):
        domains = [f"{{[{iname}]: 0 <= {iname} < 2}}" for iname in inames]
        knl = tr.make_kernel(domains, f"a[0] = a[0] + {' + '.join(inames)}", [ints("a", 1)])
        tr.generate_code_v2(knl)


def test_an_output_written_in_tiles_before_it_is_read_need_not_be_passed(queue):
    knl = tr.make_kernel(
        "{[i, j, p, q]: 0 <= i, j, p, q < n}",
        ["out[j, i] = a[i, j]  {id=flip}", "out[p, q] = 2*out[p, q]  {id=scale}"],
    )
    knl = tr.split_iname(tr.add_barrier(knl, "id:flip", "id:scale"), "i", 8, outer_tag="g.0")
    knl = tr.split_iname(knl, "i_inner", 2, outer_tag="l.0")
    _, (out,) = tr.split_iname(knl, "j", 3)(queue, a=numbers(11, 11))
    assert_array_equal(out, 2 * numbers(11, 11).T)


def test_aliased_local_arrays_share_their_memory_behind_barriers(queue):
    plain = tr.make_kernel(
        "{[k, i, j, p, q]: 0 <= k < n and 0 <= i, j, p, q < 8}",
        """
        for k
            <> s[i] = a[k, i]
            x[k, j] = s[7 - j]
            <> t[p] = 2*a[k, p]
            y[k, q] = t[7 - q]
        end
        """,
        [ints("a", "n, 8"), ...],
    )
    knl = tr.alias_temporaries(tr.tag_inames(plain, "i:l.0, j:l.0, p:l.0, q:l.0"), ["s", "t"])
    assert tr.generate_code_v2(knl).device_code().count("__local") == 1
    assert barriers(knl) == 4
    agree(queue, knl, plain, a=numbers(5, 8))


@pytest.mark.parametrize(
    "text", ["1/(n*n)", "i*(i + 1)//2 + 0.0", "float64(i*i < n)", "x[i*n*n % 7]", "0.5*(i << 16)"]
)
def test_arithmetic_on_loops_and_sizes_is_exact(queue, text):
    x = np.arange(7.0)
    knl = tr.make_kernel(LINE, f"out[i] = {text}", [tr.GlobalArg("x", np.float64, (7,)), ...])
    for n in (5, 70_001):
        want = eval(text, {"i": np.arange(n), "n": n, "x": x, "float64": np.float64})
        assert_array_equal(knl(queue, x=x, n=n)[1][0], want)
        assert_array_equal(tr.interpret(knl, x=x, n=n)["out"], want)


def test_signed_lanes_wrap_around(queue):
    a = np.array([-(2**31), 2**31 - 1, 5, -5] * 8, np.int32)
    knl = spread(tr.make_kernel(LINE, "out[i] = -a[i] % 3 + (a[i] + 1 > a[i])"), width=16)
    assert_array_equal(knl(queue, a=a)[1][0], -a % 3 + (a + 1 > a))


@pytest.mark.parametrize(
    "lines",
    [
        ["<> t[i] = i", "out[i] = t[7 - i]"],
        ["<> t[2*i] = i", "out[j] = t[j]"],
        ["<int32> t = t + i", "out[i] = t"],
        ["if i > 0", "<> t[i] = i", "end", "out[j] = t[j]"],
    ],
)
def test_a_temporary_that_is_read_before_it_is_written_is_refused(lines):
    knl = tr.make_kernel(["{[i]: 0 <= i < 8}", "{[j]: 0 <= j < 8}"], lines)
    assert "is read before it is written" in refusal(knl, "uninitialized")


def test_a_temporary_that_some_sizes_leave_unwritten_is_checked_at_the_call(queue):
    domains = [LINE, "{[j]: 0 <= j < m}"]
    declared = [tr.TemporaryVariable("t", np.int32, (9,)), ...]
    knl = tr.make_kernel(domains, ["t[i] = 2*i", "out[j] = t[j]"], declared)
    knl = tr.tag_inames(tr.split_iname(knl, "j", 2), "j_inner:unr")
    assert_array_equal(knl(queue, n=5, m=3, out_host=True)[1][0], [0, 2, 4])
    with pytest.raises(tr.Error, match=r"t\[j\] is read before it is written"):
        knl(queue, n=3, m=5)


def test_a_written_view_may_have_an_axis_of_length_one(queue):
    knl = spread(tr.make_kernel("{[i, j]: 0 <= i < n and 0 <= j < m}", "out[i, j] = x[i, j]"))
    x, whole = numbers(1, 5), np.zeros((3, 10), np.int32)
    knl(queue, x=x, out=whole[1:2, ::2])
    assert_array_equal(whole[1:2, ::2], x)


def test_a_prefetch_leaves_a_gather_alone(queue):
    plain = tr.make_kernel(LINE, "out[i] = x[i] + x[at[i]]", [ints("x, at, out", "n"), ...])
    knl = tr.add_prefetch(spread(plain), "x", "i_inner", default_tag="l.auto")
    agree(queue, knl, plain, x=numbers(11), at=numbers(11) % 11)


def test_a_precomputed_index_still_takes_the_type_of_the_other_operand(cpu_queue):
    knl = tr.split_iname(tr.make_kernel(LINE, ["f(j) := j // 2", "out[i] = f(i)*x[i]"]), "i", 4)
    _, (out,) = tr.precompute(knl, "f", "i_inner")(cpu_queue, x=np.ones(6, np.float32))
    assert out.dtype == np.float32 and list(out) == [0, 0, 1, 1, 2, 2]


def test_rows_with_a_leading_dimension_run_in_parallel_where_they_do_not_overlap(queue):
    declared = [ints("x", "n, m"), ints("out", 50), tr.ValueArg("ld", np.int32), ...]
    lines = ["<> at = i*ld + j", "out[at] = x[i, j]"]
    plain = tr.make_kernel("{[i, j]: 0 <= i < n and 0 <= j < m}", lines, declared)
    inputs = {"x": numbers(9, 4), "out": numbers(50)}
    agree(queue, spread(plain), plain, ld=5, **inputs)
    agree(queue, plain, plain, ld=3, **inputs)
    with pytest.raises(tr.Error, match=r"error\[race\]"):
        spread(plain)(queue, ld=3, **inputs)


@pytest.mark.parametrize(
    "lines",
    [["out[(i + 3) % n] = x[i]"], ["if x[i] > 7", "out[0] = 1", "end"], ["out[x[i] % n] = 1"]],
)
def test_rotations_and_flags_are_no_races(queue, lines):
    plain = tr.make_kernel(LINE, lines, [ints("x, out", "n"), ...])
    agree(queue, spread(plain), plain, x=numbers(37), out=numbers(37))


@pytest.mark.parametrize(
    ("width", "is_legal"), [("8 >> s", True), ("2**(3 - s)", True), ("1", False)]
)
def test_a_tree_in_local_memory(queue, width, is_legal):
    guard = "i < w" if is_legal else "i < 8 >> s"
    tree = ["for s, i", f"<> w = {width}", f"if {guard}", "t[i] = t[i] + t[i + w]", "end", "end"]
    plain = tr.make_kernel(
        ["{[g]: 0 <= g < n}", "{[s, i, j]: 0 <= s < 4 and 0 <= i, j < 16}"],
        ["for g", "t[j] = x[g, j]", *tree, "out[g] = t[0]", "end"],
        [ints("x", "n, 16"), tr.TemporaryVariable("t", np.int32, (16,)), ...],
        seq_dependencies=True,
    )
    knl = tr.tag_inames(plain, "g:g.0, i:l.0, j:l.0")
    if is_legal:
        agree(queue, knl, plain, x=numbers(3, 16))
    else:
        assert "t[" in refusal(knl, "race")


def test_work_items_gather_from_a_local_array(queue):
    lines = ["for g, i", "<> t[i] = x[g, i]", "<> k = at[i]", "out[g, i] = t[k]", "end"]
    knl = tr.make_kernel("{[g, i]: 0 <= g < n and 0 <= i < 16}", lines)
    knl, x, at = tr.tag_inames(knl, "g:g.0, i:l.0"), numbers(3, 16), numbers(16) % 16
    assert_array_equal(knl(queue, x=x, at=at)[1][0], x[:, at])
    assert_array_equal(tr.interpret(knl, x=x, at=at)["out"], x[:, at])


def test_a_buffer_may_not_store_over_another_work_items_result():
    line, declared = "x[i] = x[i] + x[n - i]", [ints("x", "n + 1"), ...]
    knl = tr.make_kernel("{[i]: 0 <= i < 5}", line, declared, assumptions="n >= 15")
    knl = tr.tag_inames(tr.buffer_array(knl, "x", [], default_tag=None), "i:l.0")
    assert "two accesses to x[" in refusal(knl, "reordered")


def test_the_loop_of_a_fill_cannot_be_skewed():
    knl = tr.make_kernel(LINE, "out[i] = x[i] + x[i + 1]", [ints("x", "n + 1"), ...])
    knl = tr.add_prefetch(knl, "x", [], dim_arg_names=["k"])
    with pytest.raises(tr.Error, match="loop of a fill"):
        tr.affine_map_inames(knl, "k", "s", "s = i - k")


@pytest.mark.parametrize("n", [1, 7, 9])
def test_a_prefetch_of_the_last_chunk_ends_with_the_array(queue, n):
    plain = tr.make_kernel(LINE, "out[i] = 2*a[i]")
    knl = tr.chunk_iname(plain, "i", 4)
    knl = tr.add_prefetch(knl, "a", "i_inner", temporary_address_space="global")
    agree(queue, knl, plain, a=np.arange(n, dtype=np.int32))


@pytest.mark.parametrize("is_fixed_later", [False, True])
def test_a_loop_with_a_constant_bound_past_32_bits_is_wide(queue, is_fixed_later):
    first = "n" if is_fixed_later else 2**32
    knl = tr.make_kernel(f"{{[i]: {first} <= i < {first} + 3}}", f"out[i - {first}] = i")
    knl = tr.fix_parameters(knl, n=2**32) if is_fixed_later else knl
    assert_array_equal(knl(queue, out_host=True)[1][0], 2**32 + np.arange(3))


def test_a_skewed_buffer_is_not_shared_between_work_items():
    knl = tr.make_kernel("{[i, j]: 0 <= i < 8 and 0 <= j < 3}", "x[i, j] = i + j")
    knl = tr.buffer_array(tr.tag_inames(knl, "i:l.0"), "x", "j", default_tag=None)
    assert "x_buf" in refusal(tr.affine_map_inames(knl, "j", "d", "d = i - j"), "reordered")


def test_groups_with_no_chunk_to_sum_leave_the_identity(queue):
    plain = tr.make_kernel(LINE, "out[0] = product(i, a[i])")
    knl = tr.split_iname(tr.chunk_iname(plain, "i", 3), "i_inner", 4)
    knl = tr.split_iname(knl, "i_inner_outer", 2, inner_tag="g.0")
    agree(queue, knl, plain, a=np.zeros(0, np.int32))


def test_a_copy_stays_stale_when_its_array_is_renamed():
    knl = tr.make_kernel("{[i]: 0 <= i < 8}", "b[i] = a[i] {id=get}\na[i + 1] = i {dep=get}")
    knl = tr.add_prefetch(tr.add_dtypes(knl, {"a": "int32"}), "a", "i", default_tag=None)
    assert "stale" in refusal(tr.rename_argument(knl, "a", "c"), "reordered")


def test_a_temporary_gains_an_axis_after_it_was_prefetched(queue):
    plain = tr.make_kernel("{[i, j]: 0 <= i, j < 4}", "<> t[i] = i + j\nout[i, j] = t[i]")
    knl = tr.add_prefetch(plain, "t", default_tag=None)
    agree(queue, tr.privatize_temporaries_with_inames(knl, "j"), plain)


def test_an_empty_slab_has_no_subscript_outside(queue):
    plain = tr.make_kernel("{[i]: 0 <= i < 8}", "out[i] = a[i] {if=i % 2 == 0}")
    knl = tr.split_iname(plain, "i", 4, slabs=(0, 1), outer_tag="g.1")
    knl = tr.split_iname(knl, "i_inner", 4, slabs=(1, 1))
    knl = tr.split_iname(knl, "i_inner_inner", 4, outer_tag="g.0", inner_tag="l.0")
    knl = tr.add_prefetch(knl, "a", "i_inner_inner_inner", default_tag="l.auto")
    agree(queue, knl, plain, a=np.arange(8, dtype=np.int32), out=np.zeros(8, np.int32))


def test_a_fill_keeps_the_bounds_of_a_triangular_loop_around_it(queue):
    lines = "x[i, j] = a[i, 2*j] + a[i // 2, 2*j] + a[j, i]"
    plain = tr.make_kernel("{[i, j]: 0 <= j <= i < n}", lines, [ints("a", "2*n, 2*n"), ...])
    knl = tr.add_prefetch(plain, "a", "i", temporary_address_space="global")
    a = np.arange(14 * 14, dtype=np.int32).reshape(14, 14)
    agree(queue, knl, plain, a=a, x=np.zeros((7, 7), np.int32), n=7)


def test_a_part_of_a_fill_cannot_share_the_loop_that_reads_it():
    knl = tr.make_kernel("{[i, j]: 0 <= i < 4 and 0 <= j < 4}", "out[i, j] = a[i + 4] + a[7 - j]")
    knl = tr.add_prefetch(tr.add_dtypes(knl, {"a": "int32"}), "a", "i, j", default_tag=None)
    knl = tr.split_iname(knl, "a_dim_0", 1)
    refusal(tr.rename_iname(knl, "a_dim_0_outer", "j", existing_ok=True), "reordered")


def test_a_buffer_cannot_be_stored_in_the_loop_that_writes_it_backwards():
    knl = tr.make_kernel("{[i]: 0 <= i < 4}", "x[3 - i] = i")
    knl = tr.buffer_array(knl, "x", "i", default_tag=None)
    with pytest.raises(tr.Error, match="cannot share loop 'i'"):
        tr.rename_iname(knl, "x_store_0", "i", existing_ok=True)


def test_the_loop_of_a_realised_reduction_stays_whole():
    knl = tr.make_kernel("{[i, j]: 0 <= i, j < 3}", "out[0] = sum(i, sum(j, i + j))  {id=s}")
    with pytest.raises(tr.Error, match="would no longer share loop 'i'"):
        tr.distribute_loops(tr.realize_reduction(knl), "i", "writes:acc_j and not reads:acc_j")


def test_a_private_buffer_does_not_outlive_the_launch_that_fills_it():
    lines = "y[i] = y[i] + 1 if i % 2 == 0 else 7"
    knl = tr.make_kernel("{[i]: 1 <= i < 5}", lines, [ints("y", 5)])
    knl = tr.separate_launches(tr.buffer_array(knl, "y", []), ["id:init_y", "not id:init_y"])
    refusal(knl, "uninitialized")


def test_a_cache_request_for_a_temporary_survives_its_new_axes(queue):
    plain = tr.make_kernel(SQUARE, "<> t = i + j\nout[i, j] = t")
    knl = tr.privatize_temporaries_with_inames(plain, "i")
    knl = tr.privatize_temporaries_with_inames(tr.add_cache_prefetch(knl, "t", "i", 4), "j")
    agree(queue, knl, plain, n=5)
