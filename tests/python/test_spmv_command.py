"""`treadle spmv`, and through it the .npy reader and writer."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.skipif(not shutil.which("treadle"), reason="the command is not on PATH")

A = np.array([[2.5, -2.5], [0, 0], [0, 1]])
PRODUCT = "A.mtx --device cpu --input x=x.npy --output y=y.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    banner = "%%MatrixMarket matrix coordinate real general"
    Path("A.mtx").write_text(f"{banner}\n3 2 3\n1 1 2.5\n1 2 -2.5\n3 2 1\n")


def spmv(line):
    return subprocess.run(["treadle", "spmv", *line.split()], capture_output=True, text=True)


def test_it_checks_and_times(device):
    done = spmv(f"A.mtx --device {device}")
    assert done.returncode == 0, done.stderr
    assert all(words in done.stdout for words in ("3 x 2", "slices of", "correct", "GFlops/s"))


@pytest.mark.parametrize(
    "x",
    [
        np.array([1.0, 3]),
        np.array([1, 3], ">i2"),
        np.array([1 + 2j, 3], ">c8"),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    ],
)
def test_any_layout_gives_the_same_product(x):
    np.save("x.npy", x)
    assert spmv(PRODUCT).returncode == 0
    assert_array_equal(np.load("y.npy"), A @ x, strict=True)


@pytest.mark.parametrize(
    ("x", "cut", "message"),
    [
        (np.ones(3), 0, "x has shape (3)"),
        (np.ones(2), 1, "is cut off"),
        (np.ones(2), 60, "cut off in its header"),
        (np.ones(2), 140, "not a .npy file"),
        (np.array(["a", "b"]), 0, "not a number"),
    ],
)
def test_a_bad_vector_leaves_the_output_alone(x, cut, message):
    np.save("x.npy", x)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[: -cut or None])
    Path("y.npy").write_text("kept")
    done = spmv(PRODUCT)
    assert (done.returncode, Path("y.npy").read_text()) == (1, "kept")
    assert message in done.stderr
