"""A short run of the random kernels; random_kernels.py itself makes long ones."""

import collections

import random_kernels
import treadle as tr


def test_random_schedules_are_right_or_refused(device):
    cases = 150 if device == "cpu" else 40
    results = random_kernels.run_cases(range(cases), [device])
    assert not [report for outcome, report in results if outcome in ("wrong", "failed")]
    counts = collections.Counter(outcome for outcome, _ in results)
    assert counts["right"] > cases / 2
    assert counts["legal but refused"] <= 0.02 * counts["right"]


def test_masked_vectors_on_small_arrays_and_lanes_over_two_loops(cpu_queue):
    for seed in (20304, 21403, 27199):
        assert random_kernels.run_case(seed, {"cpu": cpu_queue}) == ("right", "")


def test_a_tile_that_loses_an_axis_does_not_stop_the_automatic_schedule():
    knl = tr.auto_schedule(random_kernels.kernel_of(random_kernels.make_case(20709)), "sm_90")
    assert "blockIdx" in tr.runtime_source(knl, "sm_90")
