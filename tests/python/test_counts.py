"""Counts of operations, memory accesses and barriers."""

import itertools

import numpy as np
import pytest
import treadle as tr
from schedule_checks import LINE, kernel, refused, spread


def tiled_product():
    knl = kernel("{[i, j, k]: 0 <= i, j, k < n}", "c[i, j] = sum(k, a[i, k] * b[k, j])", "a, b")
    knl = tr.split_iname(spread(spread(knl, "j", 16), "i", 16, axis=1), "k", 16)
    return tr.add_prefetch(knl, "a", "i_inner, k_inner", default_tag="l.auto")


def test_operations_by_type_and_kind():
    knl = kernel(LINE, "y[i] = sqrt(a[i]) - a[i + 1] / 3\nz[i] = k[i] // 2 << 1", "a")
    knl = tr.add_dtypes(knl, {"k": np.int32})
    counts = tr.get_op_map(knl, count_within_subscripts=False)
    assert {(key.dtype.name, key.name, str(count)) for key, count in counts.items()} == {
        ("float64", "func:sqrt", "n"),
        ("float64", "add", "n"),
        ("float64", "div", "n"),
        ("int32", "div", "n"),
        ("int32", "shift", "n"),
    }
    assert counts.group_by("name")[tr.Op(name="div")].eval_with_dict({"n": 7}) == 14
    assert tr.get_op_map(knl).filter_by(dtype=[np.int32], name="add").eval_and_sum({"n": 7}) == 7
    assert tr.get_op_map(knl, within="writes:z").eval_and_sum({"n": 7}) == 14
    with refused("'n'"):
        counts.eval_and_sum({})


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ("j <= i and k <= j", lambda i, j, k: k <= j <= i),
        ("i + j + 2*k < n", lambda i, j, k: i + j + 2 * k < 11),
        ("(i + j) mod 3 = 1 and k = i", lambda i, j, k: (i + j) % 3 == 1 and k == i),
    ],
)
def test_counts_are_exact_and_survive_splits(conditions, holds):
    knl = kernel(
        f"{{[i, j, k]: 0 <= i, j, k < n and {conditions}}}",
        "y[i, j, k] = 2 * s",
        "s",
        [tr.GlobalArg("y", shape="n, n, n")],
    )
    expected = sum(itertools.starmap(holds, itertools.product(range(11), repeat=3)))
    for each in (knl, tr.split_iname(tr.split_iname(knl, "i", 4), "j", 3)):
        counts = tr.get_op_map(each, count_within_subscripts=False)
        assert [counts.eval_and_sum({"n": n}) for n in (0, 11)] == [0, expected]


def test_tiled_product():
    knl, n = tiled_product(), 10**5 + 1
    tiles = -(-n // 16)
    operations = tr.get_op_map(knl).filter_by(dtype=np.float64)
    assert str(operations[tr.Op(np.float64, "mul")]) == "n*n*n"
    assert operations.eval_and_sum({"n": n}) == 2 * n**3

    memory = tr.get_mem_access_map(knl)
    loads = memory.filter_by(mtype="global", direction="load").group_by("variable")
    assert loads[tr.MemAccess(variable="a")].eval_with_dict({"n": n}) == tiles * n**2
    store = tr.MemAccess("global", np.float64, {0: 1, 1: "n"}, {0: 16, 1: "16*n"}, "store", "c")
    assert memory.to_bytes()[store].eval_with_dict({"n": n}) == 8 * n**2
    assert memory.filter_by(mtype="local", direction="load").eval_and_sum({"n": 32}) == 32**3
    by_warp = tr.get_op_map(knl, subgroup_size=32).filter_by(dtype=np.float64, name="mul")
    assert by_warp.eval_and_sum({"n": 32}) == 32**3 // 32

    barriers = tr.get_synchronization_map(knl)
    assert barriers["barrier_local"].eval_with_dict({"n": n}) == 2 * tiles
    assert barriers[tr.Sync("kernel_launch")].eval_with_dict({"n": n}) == 1


def test_launches():
    knl = kernel("{[i, j]: 0 <= i, j < n}", "b[i] = a[i] {id=p}\nc[j] = b[j] {id=q}", "a")
    counts = tr.get_synchronization_map(tr.add_barrier(knl, "id:p", "id:q"))
    assert {key.kind: count.eval_with_dict({"n": 3}) for key, count in counts.items()} == {
        "kernel_launch": 2,
        "barrier_global": 1,
    }
