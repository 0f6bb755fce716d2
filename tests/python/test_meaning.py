"""Schedules that are easy to get wrong: each gives the interpreter's value, or is refused."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

LINE = "{[i]: 0 <= i < n}"
TWO_LINES = [LINE, "{[j]: 0 <= j < n}"]
SQUARE = "{[i, j]: 0 <= i, j < n}"
STEPS = "{[t, i]: 0 <= t < 4 and 0 <= i < 16}"
SPREAD = 'split_iname("i", 4, outer_tag="g.0", inner_tag="l.0")'
SPREAD_J = 'split_iname("j", 4, outer_tag="g.0", inner_tag="l.0")'
N = 13

# Domains, statements and the schedule. `a`, `b` and `x` have one axis, `p` and `y` two; `pick`
# holds small subscripts. Statements depend on the one before.
RIGHT = {
    "negative_lower_bound": ("{[i]: -5 <= i < n}", "x[i + 5] = i // 3 + i % 4", SPREAD),
    "strided_domain": ("{[i]: 0 <= i < n and i mod 3 = 1}", "x[i] = a[i]", SPREAD),
    "triangle": (
        "{[i, j]: 0 <= j <= i < n}",
        "y[i, j] = p[j, i]",
        SPREAD_J + '; tag_inames("i:g.1")',
    ),
    "empty_reduction": ("{[i, j]: 0 <= i < n and 0 <= j < i}", "x[i] = sum(j, a[j]*b[i])", SPREAD),
    "upper_half_from_lower": (LINE, "x[i + n] = x[i]", SPREAD),
    "even_from_odd": (LINE, "x[2*i] = x[2*i + 1]", SPREAD),
    "named_index": (LINE, "<> k = 2*i + 1; x[k] = a[i]", SPREAD),
    "steps_in_one_group": (STEPS, "y[t + 1, i + 1] = y[t, i] + y[t, i + 2]", 'tag_inames("i:l.0")'),
    "steps_with_a_global_barrier": (
        STEPS,
        "for t; for i; y[t + 1, i + 1] = y[t, i] + y[t, i + 2]; end; ... gbarrier; end",
        SPREAD,
    ),
    "shrinking_grid": (
        "{[t, i]: 0 <= t < n and t < i < n}",
        "for t; for i; x[i] = x[i] - x[t]; end; ... gbarrier; end",
        SPREAD,
    ),
    "scalar_used_in_two_loops": (
        TWO_LINES,
        "<int32> s = a[i]; x[i] = s {inames=i}; s = b[j] {inames=j}; y[0, j] = s {inames=j}",
        SPREAD + "; " + SPREAD_J,
    ),
    "scalar_set_in_both_branches": (
        LINE,
        "for i; if a[i] > 0; <int32> s = a[i]; else; s = b[i]; end; x[i] = s; end",
        SPREAD,
    ),
    "uniform_scalar": (LINE, "<> s = a[0] + 1; x[i] = s*b[i]", SPREAD),
    "same_value_from_all": (LINE, "x[0] = a[1] {inames=i}", SPREAD),
    "ilp_around_a_reduction": (
        SQUARE,
        "x[i] = sum(j, p[i, j])",
        'split_iname("i", 4, inner_tag="ilp")',
    ),
    "vec_with_a_carried_value": (
        LINE,
        "<int32> s = 0; s = s + a[i]; x[i] = s",
        'split_iname("i", 4, inner_tag="vec")',
    ),
    "rows_of_different_lengths": (
        [LINE, "{[k]: 0 <= k < length}"],
        "for i; <> length = pick[i]; x[i] = sum(k, p[i, k]); end",
        'split_iname("i", 4, inner_tag="ilp", outer_tag="g.0")',
    ),
    "guarded_bounds_from_data": (
        [LINE, "{[k]: 0 <= k < length}"],
        "for i; if a[i] > 0; <> length = pick[i]; x[i] = sum(k, p[i, k]); end; end",
        SPREAD,
    ),
    "reduction_outermost": (
        "{[i, j]: 0 <= i < 8 and 0 <= j < n}",
        "x[i] = sum(j, p[j, i])",
        'reorder_loops("j,i")',
    ),
    "forward_substitution": (
        "{[i, j]: 0 <= i < n and 0 <= j < i}",
        "x[i] = b[i] - sum(j, p[i, j]*x[j])",
        'split_iname("j", 4, inner_tag="l.0")',
    ),
    "slabs_wider_than_the_loop": (LINE, "x[i] = x[i] + 1", 'split_iname("i", 8, slabs=(2, 2))'),
    "prefetch_of_an_updated_array": (
        LINE,
        "x[i] = x[i] + x[i + 1]",
        'split_iname("i", 4); add_prefetch("x", "i_inner")',
    ),
    "temporary_of_any_size": (
        "{[i, j, k]: 0 <= i, j, k < n}",
        "for i; <> t[j] = p[i, j]; y[i, k] = t[n - 1 - k]; end",
        SPREAD,
    ),
    "four_group_axes": (
        "{[i, j, k, m]: 0 <= i, j, k, m < 3}",
        "y[3*i + j, 3*k + m] = i - j + k*m",
        'tag_inames("i:g.0, j:g.1, k:g.2, m:g.3")',
    ),
    "chunks": (LINE, "x[i] = x[i] + a[i]", 'chunk_iname("i", 3, outer_tag="g.0")'),
    "joined": (SQUARE, "y[i + 1, j] = y[i, j + 1]", 'fix_parameters(n=6); join_inames("i,j", "k")'),
    "condition_changed_by_its_body": (
        LINE,
        "<> on = a[i] > 0; if on; x[i] = 1; end; on = b[i] > 0; if on; x[i] = 2; end",
        SPREAD,
    ),
}

REFUSED = {
    "sum_into_one_element": (LINE, "x[0] = x[0] + a[i]", SPREAD),
    "last_value_wins": (LINE, "x[0] = a[i]", SPREAD),
    "scatter": (LINE, "x[pick[i]] = a[i]", SPREAD),
    "gather_from_the_target": (LINE, "x[i] = x[pick[i]]", SPREAD),
    "reversal_in_place": (LINE, "x[i] = x[n - 1 - i]", SPREAD),
    "transpose_in_place": (SQUARE, "y[i, j] = y[j, i]", 'tag_inames("i:g.0")'),
    "halving": (LINE, "x[i // 2] = a[i]", SPREAD),
    "scale_by_own_first": (LINE, "<> s = x[0]; x[i] = x[i] - s", SPREAD),
    "last_private_value": (LINE, "<> s = a[i]; x[0] = s {inames=}", SPREAD),
    "value_kept_when_false": (
        LINE,
        "<int32> s = 0; for i; if a[i] > 0; s = a[i]; end; x[i] = s; end",
        SPREAD,
    ),
    "previous_element": (LINE, "for i; if i > 0; x[i] = s; end; <int32> s = a[i]; end", SPREAD),
    "ring_buffer": (
        "{[i]: 0 <= i < 8}",
        "for i; <> t[i % 2] = a[i]; if i > 0; x[i] = t[(i + 1) % 2]; end; end",
        'tag_inames("i:l.0")',
    ),
    "neighbour_not_yet_updated": (
        "{[i]: 0 <= i < 8}",
        "x[i] = a[i]; b[i] = x[i + 1]",
        'tag_inames("i:l.0")',
    ),
    "inner_part_outermost": (
        LINE,
        "x[i + 1] = x[i] + 1",
        'split_iname("i", 4); prioritize_loops("i_inner,i_outer")',
    ),
    "tiled_skewed_stencil": (
        SQUARE,
        "y[i + 1, j] = y[i, j + 1] + 1",
        'split_iname("i", 4); split_iname("j", 4); '
        'prioritize_loops("i_outer,j_outer,i_inner,j_inner")',
    ),
    "ilp_across_a_dependence": (
        SQUARE,
        "y[i + 1, j] = y[i, j + 1] + 1",
        'split_iname("i", 4, inner_tag="ilp")',
    ),
    "joined_the_other_way": (
        SQUARE,
        "y[i + 1, j] = y[i, j + 1]",
        'fix_parameters(n=6); join_inames("j,i", "k")',
    ),
    "fission": (LINE, "x[i] = b[i] {id=s}; b[i + 1] = x[i] + 1", 'duplicate_inames("i", "id:s")'),
    "fusion": (
        TWO_LINES,
        "x[i] = a[i]; b[j] = x[j + 1]",
        'rename_iname("j", "i", existing_ok=True)',
    ),
    "split_of_one_statement": (
        LINE,
        "x[i] = b[i] {id=s}; b[i + 1] = x[i] + 1",
        'split_iname("i", 4, within="id:s")',
    ),
    "stale_prefetch": (STEPS, "x[i] = x[i] + x[15 - i] + t", 'add_prefetch("x", "i")'),
    "prefetch_over_the_steps": (STEPS, "x[i] = a[i]; a[i] = x[i] + t", 'add_prefetch("a", "t,i")'),
    "private_across_launches": (LINE, "for i; <> s = a[i]; ... gbarrier; x[i] = s; end", SPREAD),
    "private_exchange": (
        ["{[i]: 0 <= i < 8}", "{[j]: 0 <= j < 8}"],
        "<> t[i] = a[i]; x[j] = t[7 - j]",
        'tag_inames("i:l.0, j:l.0"); set_temporary_address_space("t", "private")',
    ),
    "local_between_groups": (
        ["{[i]: 0 <= i < 8}", "{[j]: 0 <= j < 8}"],
        "<> t[i] = a[i]; x[j] = t[7 - j]",
        'tag_inames("i:g.0, j:g.0"); set_temporary_address_space("t", "local")',
    ),
}


def build(domains, statements, schedule):
    shapes = {"a": (64,), "b": (64,), "x": (64,), "pick": (64,), "p": (32, 32), "y": (32, 32)}
    arguments = [
        tr.GlobalArg(name, np.int32, shape=shape, is_input=True) for name, shape in shapes.items()
    ]
    plain = tr.make_kernel(
        domains, statements.replace("; ", "\n"), [*arguments, ...], seq_dependencies=True
    )
    knl = tr.set_options(plain, return_dict=True)
    rng = np.random.default_rng(0)
    inputs = {name: rng.integers(-9, 10, shape, np.int32) for name, shape in shapes.items()}
    inputs["pick"] %= 5
    for step in schedule.split("; "):
        knl = eval("tr." + step.replace("(", "(knl, ", 1))
    return knl, inputs | ({"n": N} if "n" in knl.default_entrypoint.arg_dict else {})


def copies(inputs):
    return {name: np.copy(value) if np.ndim(value) else value for name, value in inputs.items()}


@pytest.mark.parametrize("name", RIGHT)
def test_legal_schedule_gives_the_reference(queue, name):
    knl, inputs = build(*RIGHT[name])
    want = tr.interpret(knl, **copies(inputs))
    _, got = knl(queue, **copies(inputs))
    assert want
    for array, values in want.items():
        assert_array_equal(got[array], values)


@pytest.mark.parametrize("name", REFUSED)
def test_illegal_schedule_is_refused(cpu_queue, name):
    with pytest.raises(
        tr.Error, match=r"error\[(race|missing_barrier|reordered|uninitialized|transform)"
    ):
        knl, inputs = build(*REFUSED[name])
        knl(cpu_queue, **inputs)
