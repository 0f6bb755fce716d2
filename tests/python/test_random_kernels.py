"""A short run of the random kernels; random_kernels.py itself makes long ones."""

import collections

import pytest
import random_kernels
from randomized import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_random_kernels_are_right_or_rightly_refused(device, family):
    cases = (16 if device == "cpu" else 4) * (8 if family == "nests" else 1)
    results = list(random_kernels.run_cases(range(cases), [device], family))
    assert not [report for _, outcome, report in results if outcome in ("wrong", "failed")]
    counts = collections.Counter(outcome for _, outcome, _ in results)
    assert counts["right"] > cases / 3
    assert counts["legal but refused"] <= 0.02 * counts["right"]


@pytest.mark.parametrize(
    ("family", "seed"),
    [("exchanges", seed) for seed in (1, 10, 123, 252)]
    + [("indices", seed) for seed in (24000935, 24005849)]
    + [("arithmetic", seed) for seed in (218245, 705695, 14014397, 14015141, 31000104)]
    + [("nests", 600240)],
)
def test_cases_that_gcc_pocl_and_nvrtc_have_miscompiled(device, family, seed):
    ((_, outcome, report),) = random_kernels.run_cases([seed], [device], family)
    assert outcome == "right", report
