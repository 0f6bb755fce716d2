"""Fixtures that all tests share.

TREADLE_TEST_DEVICES  the devices behind `queue`, such as "cpu,cuda". One that is named must be
                      present. Default: those present among cpu, opencl and cuda.
TREADLE_CACHE_DIR     a compile cache to keep. Default: an empty one, removed afterwards.
"""

import functools
import os
import tempfile

import numpy as np
import pytest

NAMED_DEVICES = os.environ.get("TREADLE_TEST_DEVICES", "").replace(",", " ").split()
DEVICES = NAMED_DEVICES or ["cpu", "opencl", "cuda"]


def pytest_configure(config):
    if "TREADLE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="treadle-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TREADLE_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def _same_data_in_any_order(request):
    """Rewinds the module's generators, so a test's data does not depend on earlier tests."""
    states = [
        (value.bit_generator, value.bit_generator.state)
        for value in vars(request.module).values()
        if isinstance(value, np.random.Generator)
    ]
    yield
    for generator, state in states:
        generator.state = state


@functools.cache
def _open(device):
    import treadle as tr

    try:
        return tr.CommandQueue(device)
    except tr.Error as error:
        if device == "cpu" or device in NAMED_DEVICES:
            raise
        return error


def _queue_or_skip(device):
    queue = _open(device)
    if isinstance(queue, Exception):
        pytest.skip(f"no {device} device")
    return queue


@pytest.fixture(params=DEVICES)
def device(request):
    """The name of each device that is present. `queue` is on the same one."""
    _queue_or_skip(request.param)
    return request.param


@pytest.fixture
def queue(device):
    """A queue on each device that is present."""
    return _open(device)


@pytest.fixture
def cpu_queue():
    return _open("cpu")


@pytest.fixture
def opencl_queue():
    return _queue_or_skip("opencl")


@pytest.fixture
def cuda_queue():
    return _queue_or_skip("cuda")
