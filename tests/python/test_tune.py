"""The measured search, and the explanation of a kernel's speed."""

import shutil
import signal
import subprocess
import xml.etree.ElementTree as xml

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

LINE = "{[i]: 0 <= i < n}"
UPDATE = tr.make_kernel(LINE, "y[i] = y[i] + a*x[i]", name="update")


def test_tuning_leaves_the_arguments_and_is_remembered(queue):
    x, y = np.random.default_rng(0).random((2, 300_001))
    on_device = tr.array.to_device(queue, y)
    tuned = tr.tune(UPDATE, queue, budget=0.5, a=2.0, x=x, y=on_device)
    assert_array_equal(on_device.get(), y)
    assert_allclose(tuned(queue, a=2.0, x=x, y=y.copy())[1][0], y + 2 * x)
    # With no time to search, only the remembered result can be the same for certain.
    assert tr.tune(UPDATE, queue, budget=0, a=3.0, x=x[:290_000], y=y[:290_000]) == tuned


def test_tuning_replaces_a_schedule_that_is_clearly_slow(cpu_queue):
    knl = tr.make_kernel("{[i, j]: 0 <= i, j < n}", "y[i, j] = 2*x[i, j]")
    slow = tr.reorder_loops(tr.split_iname(knl, "j", 1, outer_tag="g.0"), "j_inner,i")
    x = np.random.default_rng(0).random((512, 512))
    tuned = tr.tune(slow, cpu_queue, budget=1, x=x)
    assert tuned != slow
    assert_array_equal(tuned(cpu_queue, x=x)[1][0], 2 * x)


def test_an_interrupt_keeps_the_best_so_far(cpu_queue):
    knl = tr.make_kernel("{[i, j]: 0 <= i, j < n}", "y[j, i] = x[i, j] + 0.125")
    x = np.random.default_rng(0).random((600, 600))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        tuned = tr.tune(knl, cpu_queue, budget=600, remember=False, x=x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert_array_equal(tuned(cpu_queue, x=x)[1][0], x.T + 0.125)


def test_a_wrong_call_or_budget_is_refused(cpu_queue):
    with pytest.raises(tr.Error, match="'y' is missing"):
        tr.tune(UPDATE, cpu_queue, a=1.0, x=np.ones(3))
    with pytest.raises(ValueError, match="budget"):
        tr.tune(UPDATE, cpu_queue, budget=-1, a=1.0, x=np.ones(3), y=np.ones(3))


def test_an_explanation_counts_the_work(queue):
    n = 1 << 16
    y = np.ones(n)
    report = tr.explain(UPDATE, queue, a=2.0, x=np.ones(n), y=y)
    assert (report.operations, report.bytes, report.launches) == (2 * n, 24 * n, 1)
    assert report.is_automatic
    assert report.bound_by in ("memory", "launches")
    assert report.limits.operations_per_second > 0
    assert f"bound by: {report.bound_by}" in str(report)
    assert_array_equal(y, 1)
    assert any("update on" in (text.text or "") for text in xml.fromstring(report.svg()).iter())


def test_an_explanation_names_the_dependence(cpu_queue):
    knl = tr.make_kernel(LINE, "x[i + 1] = sqrt(x[i] + 1)")
    report = tr.explain(knl, cpu_queue, x=np.ones(8192))
    assert report.bound_by == "dependence"
    assert "'i' is sequential" in report.notes[0]
    assert "through 'x'" in report.notes[0]


@pytest.mark.skipif(not shutil.which("treadle"), reason="the command is not on PATH")
def test_the_commands_take_a_kernel_file(tmp_path):
    source, tuned, picture = (tmp_path / name for name in ("in.knl", "out.knl", "roof.svg"))
    source.write_text(tr.to_file_text(UPDATE))

    def treadle(*words):
        command = ["treadle", *map(str, words)]
        sizes = ["--device", "cpu", "--param", "n=65536"]
        return subprocess.run([*command, *sizes], check=True, capture_output=True, text=True).stdout

    treadle("tune", source, "--budget", 0.2, "-o", tuned)
    assert "bound by:" in treadle("explain", tuned, "--svg", picture)
    assert xml.parse(picture).getroot().tag.endswith("svg")


def test_a_schedule_found_for_a_call_applies_to_the_untyped_kernel(cpu_queue):
    knl = tr.make_kernel(LINE, ["<> twice = 2*a", "y[i] = twice*x[i]"])
    x = np.ones(1 << 20, np.float32)
    (want,) = knl(cpu_queue, a=0.1, x=x)[1]
    (got,) = tr.auto_schedule(knl, cpu_queue, a=0.1, x=x)(cpu_queue, a=0.1, x=x)[1]
    assert_array_equal(got, want, strict=True)


def test_a_larger_budget_searches_again(cpu_queue, capfd):
    knl = tr.make_kernel(LINE, "y[i] = 3*x[i] - 0.375")
    for budget, searches in [(0, True), (0, False), (0.05, True), (0.01, False)]:
        tr.tune(knl, cpu_queue, budget=budget, progress=True, x=np.ones(100_000))
        assert ("a call (from" in capfd.readouterr().err) == searches


def test_the_automatic_schedule_is_tried_whatever_the_budget(cpu_queue, capfd):
    serial = tr.tag_inames(UPDATE, "i:for")
    tr.tune(serial, cpu_queue, budget=0, progress=True, a=1.0, x=np.ones(9999), y=np.ones(9999))
    assert "] 1/" in capfd.readouterr().err


def test_a_constant_operator_is_tuned(queue):
    rng = np.random.default_rng(0)
    matrix, b = rng.random((6, 5)), rng.random((5, 3001))
    tuned = tr.tune(tr.make_constant_matmul(matrix), queue, budget=0.3, b=b)
    assert_allclose(tuned(queue, b=b)[1][0], matrix @ b)


def test_a_tuned_sparse_matrix_is_the_same_matrix(queue):
    rng = np.random.default_rng(0)
    rowptr = 3 + np.r_[0, np.r_[1500, rng.integers(0, 9, 299)].cumsum()]
    colidx, values = rng.integers(0, 2000, rowptr[-1]), rng.random(rowptr[-1])
    matrix = tr.sparse.Matrix(queue, (values, colidx, rowptr), shape=(300, 2000))
    x = rng.random(2000)
    y = matrix @ x
    tuned = tr.tune(matrix, queue, budget=0.3, x=x)
    assert_allclose(tuned @ x, y)
    tuned.set_values(2 * values)
    assert_allclose(tuned @ x, 2 * y)
    assert_array_equal(matrix @ x, y)
    report = tr.explain(tuned)
    assert report.operations == 2 * matrix.nnz
    assert tuned.format in report.notes[0]


def test_sizes_can_stand_for_the_inputs(cpu_queue):
    assert tr.explain(UPDATE, queue=cpu_queue, n=1000).bytes == 24_000
    tuned = tr.tune(UPDATE, cpu_queue, budget=0, n=1 << 20, a=2.0)
    assert tuned == tr.auto_schedule(UPDATE, queue=cpu_queue, n=1 << 20)


def test_arrays_give_the_sizes_for_a_device_that_is_absent():
    x = np.ones(1 << 20)
    scheduled = tr.auto_schedule(UPDATE, "sm_90", a=1.0, x=x, y=x.copy())
    assert scheduled == tr.auto_schedule(UPDATE, "sm_90", n=x.size)
