"""A short run of random_transformations.py."""

import pytest
from random_transformations import fault_of


@pytest.mark.parametrize("seed", range(20))
def test_chain_keeps_the_results(cpu_queue, seed):
    assert fault_of(seed, cpu_queue, "cpu") is None
