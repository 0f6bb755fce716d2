"""Oclgrind, a simulator, finds no race, overrun or unset value in the workloads' OpenCL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Oclgrind is not installed")

PREAMBLE = """
import numpy as np
import treadle as tr

queue = tr.CommandQueue("opencl")
assert queue.device.platform.name == "Oclgrind"
"""


def findings(program, folder):
    """Oclgrind exits with 0 whatever it finds, and is reached only through the ICD loader."""
    (folder / "oclgrind.icd").write_text(f"{DRIVER}\n")
    log = folder / "findings.txt"
    checks = ("DATA_RACES", "UNIFORM_WRITES", "UNINITIALIZED")
    environment = os.environ | {f"OCLGRIND_{check}": "1" for check in checks}
    environment |= {
        "OCL_ICD_VENDORS": str(folder),
        "OCLGRIND_LOG": str(log),
        "OCLGRIND_MAX_ERRORS": "3",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    subprocess.run([sys.executable, "-c", PREAMBLE + program], env=environment, check=True)
    return log.read_text() if log.exists() else ""


def test_a_planted_race_is_found(tmp_path):
    program = """
source = "kernel void race(global int *x) { x[0] = get_global_id(0); }"
x = tr.array.empty(queue, 1, np.int32)
tr.Program(queue.context, source).build().race(queue, (4,), (2,), x.data).wait()
"""
    assert "race" in findings(program, tmp_path)


def test_the_workloads_are_clean(tmp_path):
    program = """
from bench.workloads import WORKLOADS, check
from test_workloads import SIZES

for name, workload in WORKLOADS.items():
    _, scheduled, make_inputs, reference = workload(tr, **SIZES[name])
    inputs = make_inputs(np.random.default_rng(0))
    expected = reference(inputs)
    check(scheduled(queue, **inputs)[1], expected)
"""
    assert findings(program, tmp_path) == ""
