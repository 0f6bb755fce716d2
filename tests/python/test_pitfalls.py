"""Pitfalls of loop-kernel compilers, one small case each.

A valid program must give the value numpy gives. An invalid program, schedule
or call must give the sequential result or raise an Error that names what
is at fault. A wrong answer without an error is never acceptable.
"""

import mmap
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

LINE = "{[i]: 0 <= i < n}"


@pytest.fixture
def run(queue):
    """run(knl, **args) returns {output name: NumPy array}."""

    def call(knl, /, **args):
        _, outs = tr.set_options(knl, return_dict=True)(queue, **args)
        return {name: out.get() if hasattr(out, "get") else out for name, out in outs.items()}

    return call


@contextmanager
def right_or_refused(*culprits):
    """The block passes, or raises an Error naming one of the culprits."""
    try:
        yield
    except tr.Error as error:
        named = any(name in str(error) for name in culprits)
        assert named, f"the error names none of {culprits}: {error}"


@contextmanager
def refused(*culprits):
    """The block raises an Error naming one of the culprits."""
    with right_or_refused(*culprits):
        yield
        raise AssertionError(f"no error, although {culprits[0]} is at fault")


def spread(knl, iname, width):
    """Map a loop onto work-groups of `width` work-items."""
    return tr.split_iname(knl, iname, width, outer_tag="g.0", inner_tag="l.0")


# Races


def test_time_steps_with_cells_spread_over_groups(run):
    # Each step reads cells that other groups wrote in the step before.
    start = np.zeros((6, 66))
    start[0] = np.arange(66)
    want = start.copy()
    for step in range(5):
        want[step + 1, 1:-1] = want[step, :-2] + want[step, 2:]
    knl = tr.make_kernel(
        "{[step, cell]: 0 <= step < 5 and 1 <= cell < 65}",
        "heat[step + 1, cell] = heat[step, cell - 1] + heat[step, cell + 1]",
        [tr.GlobalArg("heat", np.float64, shape=(6, 66))],
    )
    knl = tr.prioritize_loops(knl, "step,cell")
    with right_or_refused("heat", "cell"):
        knl = spread(knl, "cell", 8)
        assert_array_equal(run(knl, heat=start)["heat"], want)


def test_parallel_histogram_without_atomics(run):
    bins = (np.arange(4_000_000) % 5).astype(np.int32)
    knl = tr.make_kernel(
        "{[sample]: 0 <= sample < n}",
        "tally[bins[sample]] = tally[bins[sample]] + 1",
        [tr.GlobalArg("tally", np.int32, shape=(5,)), ...],
    )
    with right_or_refused("tally", "sample"):
        knl = spread(knl, "sample", 64)
        got = run(knl, bins=bins, tally=np.zeros(5, np.int32))["tally"]
        assert_array_equal(got, np.bincount(bins))


# Barriers


def test_global_barrier_between_parallel_and_serial_phases(run):
    # The second phase has no parallel loop: it must run once, not once per item.
    a = np.arange(15.0 * 15).reshape(15, 15)
    knl = tr.make_kernel(
        "{[i, j, p, q]: 0 <= i, j, p, q < n}",
        """
        out[j, i] = a[i, j]  {id=flip}
        out[p, q] = 3 * out[p, q]  {id=scale}
        """,
        [tr.GlobalArg("out", shape=tr.auto, is_input=False), ...],
    )
    knl = tr.add_barrier(knl, "id:flip", "id:scale")
    knl = spread(knl, "i", 4)
    knl = tr.split_iname(knl, "j", 2, outer_tag="g.1", inner_tag="l.1")
    assert_array_equal(run(knl, a=a)["out"], 3 * a.T)


def test_local_exchange_between_loops_with_different_lower_bounds(run):
    # Same subscript in both loops, yet a different work-item owns each slot.
    x = np.arange(10.0, 26.0)
    knl = tr.make_kernel(
        ["{[i]: 0 <= i < 16}", "{[j]: 3 <= j < 16}"],
        """
        stage[i] = 2 * x[i]  {id=fill}
        out[j - 3] = stage[j]  {dep=fill}
        """,
        [
            tr.TemporaryVariable(
                "stage", np.float64, shape=(16,), address_space=tr.AddressSpace.LOCAL
            ),
            ...,
        ],
    )
    knl = tr.tag_inames(knl, "i:l.0, j:l.0")
    assert_array_equal(run(knl, x=x)["out"], 2 * x[3:])


# Transformations keep the meaning


def test_inlining_a_temporary_whose_source_is_overwritten(run):
    x = np.arange(1.0, 10.0)
    knl = tr.make_kernel(
        LINE,
        """
        for i
            <> saved = north[i]  {id=save, dep=*}
            north[i] = south[i]  {id=move, dep=*save}
            south[i] = saved  {dep=move}
        end
        """,
    )
    assert_array_equal(run(knl, north=x.copy(), south=-x)["south"], x)
    with right_or_refused("saved", "north"):
        knl = tr.assignment_to_subst(knl, "saved")
        assert_array_equal(run(knl, north=x.copy(), south=-x)["south"], x)


# Index width


def test_array_with_more_than_two_to_the_31_elements(run, device):
    if device == "opencl":
        pytest.skip("OpenCL devices need not allow one buffer of this size")
    # Both extents fit in 32 bits; the flat offset does not. Spans 2.2 GB.
    shape = (2050, 2**20)
    pages = mmap.mmap(-1, shape[0] * shape[1], flags=mmap.MAP_PRIVATE)
    a = np.frombuffer(pages, np.int8).reshape(shape)
    rows = np.array([0, 2047, 2048, 2049], np.int32)
    a[rows, 7] = [11, 22, 33, 44]
    knl = tr.make_kernel(
        LINE,
        "out[i] = a[rows[i], 7]",
        [tr.GlobalArg("a", np.int8, shape=shape), ...],
    )
    assert_array_equal(run(knl, a=a, rows=rows)["out"], a[rows, 7])


# Integer arithmetic


def test_floor_division_and_remainder_with_negative_operands(run):
    a = np.array([-7, 7, -8, 5, 0, -1], np.int32)
    b = np.array([3, -3, -3, 2, 4, 5], np.int32)
    knl = tr.make_kernel(LINE, ["quot[i] = a[i] // b[i]", "rest[i] = a[i] % b[i]"])
    outs = run(knl, a=a, b=b)
    assert_array_equal(outs["quot"], a // b)
    assert_array_equal(outs["rest"], a % b)


def test_absolute_value_of_an_integer_stays_signed(run):
    a = np.array([-7, 7, 0, -12, 25], np.int32)
    knl = tr.make_kernel(LINE, "out[i] = abs(a[i]) - 10")
    assert_array_equal(run(knl, a=a)["out"], abs(a) - 10)


# Operator precedence


def test_product_then_floor_division_goes_left_to_right(run):
    a = np.arange(1, 9, dtype=np.int32)
    knl = tr.make_kernel(LINE, "out[i] = 3 * a[i] // 2")
    assert_array_equal(run(knl, a=a)["out"], 3 * a // 2)


def test_bit_mask_inside_a_comparison(run):
    a = np.arange(12, dtype=np.int32)
    knl = tr.make_kernel(LINE, "out[i] = 5 if (a[i] & 3) == 2 else 9")
    assert_array_equal(run(knl, a=a)["out"], np.where((a & 3) == 2, 5, 9))


# Floating point and complex numbers


def test_parentheses_in_a_floating_point_sum_are_kept(run):
    x, y, z = np.array([1.0, 2.5]), np.full(2, 1e20), np.full(2, 1e20)
    knl = tr.make_kernel(LINE, "out[i] = x[i] + (y[i] - z[i])")
    assert_array_equal(run(knl, x=x, y=y, z=z)["out"], x + (y - z))


def test_function_of_a_literal_keeps_double_precision(run):
    x = np.arange(1.0, 6.0)
    knl = tr.make_kernel(LINE, "out[i] = x[i] * sqrt(2.0)")
    assert_allclose(run(knl, x=x)["out"], x * np.sqrt(2.0), rtol=1e-14)


def test_unselected_nan_does_not_reach_the_result(run):
    # The usual beta == 0 rule: the old contents of c may be anything.
    a, b = np.arange(6.0).reshape(2, 3), np.arange(15.0).reshape(3, 5)
    knl = tr.make_kernel(
        "{[i, j, k]: 0 <= i < 2 and 0 <= j < 5 and 0 <= k < 3}",
        "c[i, j] = sum(k, a[i, k] * b[k, j]) + (beta * c[i, j] if beta != 0 else 0)",
    )
    got = run(knl, a=a, b=b, c=np.full((2, 5), np.nan), beta=np.float64(0))["c"]
    assert_array_equal(got, a @ b)


def test_complex_numbers_compare_for_equality(run):
    z = np.array([1 + 2j, 1 + 2j, 3j, -4])
    w = np.array([1 + 2j, 1 - 2j, 1 + 3j, -4])
    knl = tr.make_kernel(LINE, "out[i] = 1 if z[i] == w[i] else 0")
    assert_array_equal(run(knl, z=z, w=w)["out"], (z == w).astype(int))


# Vector lanes and loop tails


def test_vectorized_update_covers_every_tail_length_once(run):
    knl = tr.make_kernel(LINE, "c[i] = c[i] + a[i] + b[i]")
    knl = tr.split_iname(knl, "i", 4, inner_tag="vec", slabs=(0, 1))
    for n in range(1, 14):
        a = np.arange(1, n + 1, dtype=np.float32)
        padded = np.full(n + 4, 0.5, np.float32)
        got = run(knl, a=a, b=100 * a, c=padded[:n])["c"]
        assert_array_equal(got, 0.5 + 101 * a)
        assert_array_equal(padded[n:], 0.5)


def test_unrolled_update_with_a_trailing_slab_runs_once(run):
    knl = tr.make_kernel(LINE, "count[i] = count[i] + 1")
    knl = tr.split_iname(knl, "i", 4, inner_tag="unr", slabs=(0, 1))
    for n in (5, 6, 7, 8, 1, 13):
        assert_array_equal(run(knl, count=np.zeros(n))["count"], np.ones(n))


def test_loop_that_starts_at_the_largest_of_three_bounds_one_of_them_negated(run):
    knl = tr.make_kernel("{[i, j]: 1 <= i < n and 0 <= j < n}", "y[i, j] = y[i, j] + b[i // 2, j]")
    knl = tr.affine_map_inames(knl, "i", "diagonal", "diagonal = j - i")
    knl = tr.tag_inames(tr.chunk_iname(knl, "j", 3), {"diagonal": "g.0"})
    b = np.arange(1, 33, dtype=np.int32).reshape(4, 8)
    got = run(knl, b=b, y=np.zeros((8, 8), np.int32))["y"]
    assert_array_equal(got, np.vstack([0 * b[0], b.repeat(2, axis=0)[1:]]))


def test_condition_on_the_vector_lane(run):
    x = np.arange(20.0).reshape(5, 4)
    knl = tr.make_kernel(
        "{[i, lane]: 0 <= i < 5 and 0 <= lane < 4}",
        """
        for i, lane
            <> value = x[i, lane]  {id=load}
            if lane > 1
                value = -value  {id=negate, dep=load}
            end
            out[i, lane] = value  {dep=negate}
        end
        """,
    )
    knl = tr.tag_inames(knl, "lane:vec")
    assert_array_equal(run(knl, x=x)["out"], x * [1, 1, -1, -1])


# Names


def test_names_that_are_keywords_in_a_target_language(run):
    x = np.arange(6.0)
    knl = tr.make_kernel(LINE, "out[i] = kernel[i] + 2 * local[i] + 4 * new[i]")
    assert_array_equal(run(knl, kernel=x, local=x + 1, new=x + 2)["out"], 7 * x + 10)


# Arguments


def test_strided_view_as_input(run):
    view = np.arange(30.0)[1::3]
    knl = tr.make_kernel(LINE, "out[i] = 2 * samples[i]")
    with right_or_refused("samples"):
        assert_array_equal(run(knl, samples=view)["out"], 2 * view)


def test_one_numpy_array_as_both_input_and_output(run):
    # As in numpy, the input keeps the values it had when the call began.
    data = np.arange(64.0)
    want = data[::-1].copy()
    knl = tr.make_kernel(LINE, "mirrored[i] = original[n - 1 - i]")
    with right_or_refused("mirrored", "original"):
        assert_array_equal(run(knl, original=data, mirrored=data)["mirrored"], want)


def test_inputs_of_unequal_length(run):
    knl = tr.make_kernel(LINE, "out[i] = lengthy[i] + stubby[i]")
    with refused("stubby", "lengthy"):
        run(knl, lengthy=np.ones(40), stubby=np.ones(5))


def test_empty_arrays_in_a_parallel_kernel(run):
    knl = spread(tr.make_kernel(LINE, "out[i] = 2 * x[i]"), "i", 16)
    assert run(knl, x=np.zeros(0))["out"].shape == (0,)
    assert_array_equal(run(knl, x=np.ones(3))["out"], [2.0, 2.0, 2.0])


# Bounds and assumptions


def test_call_that_breaks_a_stated_assumption(run):
    x = np.arange(1.0, 12.0)
    knl = tr.make_kernel(
        "{[i]: 0 <= i < npoints}", "out[i] = x[i]", assumptions="npoints mod 4 = 0"
    )
    knl = tr.split_iname(knl, "i", 4, inner_tag="unr")
    with right_or_refused("npoints"):
        assert_array_equal(run(knl, x=x, out=np.zeros(11))["out"], x)


def test_quadratic_subscript_runs_past_the_end(run):
    with refused("lookup"):
        knl = tr.make_kernel(
            "{[i]: 0 <= i < 8}",
            "out[i] = lookup[i * i]",
            [tr.GlobalArg("lookup", np.float64, shape=(40,)), ...],
        )
        run(knl, lookup=np.ones(40))


# Caching


RANK = """
import sys
import numpy as np
import treadle as tr

queue = tr.CommandQueue(sys.argv[1])
knl = tr.make_kernel("{[i]: 0 <= i < n}", "out[i] = x[i] + 7")
print("ready", flush=True)
sys.stdin.read()
_, (out,) = knl(queue, x=np.arange(9.0))
assert (out == np.arange(9.0) + 7).all()
"""


def test_processes_compile_the_same_new_kernel_at_once(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", RANK, device]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen(command, **pipes) for _ in range(3)]
    try:
        assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
        for rank in ranks:
            rank.stdin.close()
        assert [rank.wait(timeout=120) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()


# Error messages


def test_array_used_with_two_different_ranks(run):
    with refused("weights"):
        knl = tr.make_kernel(LINE, "out[i] = weights[i] + weights[i, 0]")
        run(knl, weights=np.ones(4))
