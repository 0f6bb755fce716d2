"""The `treadle` command, run as a user runs it."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.skipif(not shutil.which("treadle"), reason="the command is not on PATH")

AXPY = """treadle 1
name: axpy
domains:
  {[i]: 0 <= i < n}
statements:
  z[i] = a*x[i] + y[i]
defaults:
  n = 1000
"""

MATRIX = """%%MatrixMarket matrix coordinate real general
3 2 3
1 1 2.5
1 2 -2.5
3 2 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("axpy.tr").write_text(AXPY)
    Path("A.mtx").write_text(MATRIX)
    np.save("x.npy", np.arange(7, dtype=np.float32))
    np.save("y.npy", np.ones(7, np.float32))


def treadle(line, *words):
    done = subprocess.run(["treadle", *line.split(), *words], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def output_of(line, *words):
    status, output, errors = treadle(line, *words)
    assert status == 0, errors
    return output


def test_devices_lists_the_device_and_one_default(device):
    lines = output_of("devices").splitlines()
    assert any(line.startswith(device) for line in lines)
    assert sum("(default)" in line for line in lines) == 1


def test_devices_lists_them_when_the_default_is_missing(monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "cuda:99")
    assert output_of("devices").startswith("cpu")


def test_run_draws_inputs_checks_and_times(device):
    output = output_of(f"run axpy.tr --device {device} --param n=2**10+1 --output z=z.npy")
    assert all(word in output for word in ("correct", "GB/s", "GFLOP/s"))
    assert np.load("z.npy").shape == (1025,)


def test_run_takes_types_and_sizes_from_the_inputs(device):
    output_of(f"run axpy.tr -d {device} -p a=-0.5 -i x=x.npy -i y=y.npy -o", "z=my z.npy")
    z = np.load("my z.npy")
    assert z.dtype == np.float32
    assert_allclose(z, 1 - np.arange(7) / 2)


def test_a_file_saved_on_windows_gives_the_same_source():
    Path("saved.tr").write_bytes(b"\xef\xbb\xbf" + AXPY.replace("\n", " \r\n").encode())
    options = "--dtype a,x,y=float32 --target cuda"
    assert output_of(f"emit saved.tr {options}") == output_of(f"emit axpy.tr {options}")


@pytest.mark.parametrize(
    ("target", "word"), [("c", "void axpy"), ("opencl", "__kernel"), ("cuda", "__global__")]
)
def test_emit_writes_each_dialect(target, word):
    output_of(f"emit axpy.tr --dtype a,x,y=float64 --auto-schedule --target {target} -o source")
    assert word in Path("source").read_text()


def test_operator_is_checked_and_timed(device):
    assert "correct" in output_of(f"operator A.mtx -d {device} --beta 2 --alpha -1 --width 1001")


def test_operator_source_builds_alone():
    output_of("operator A.mtx --target c --name apply --dtype float32 -o apply.c")
    subprocess.run(["cc", "-c", "-Wall", "-Werror", "apply.c"], check=True)
    assert "void apply(" in Path("apply.c").read_text()
    assert "Launch ceil(n / " in output_of("operator A.mtx --target cuda")


INPUTS = "run axpy.tr -d cpu -p a=2 -i x=x.npy"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no command"),
        ("rnu", "did you mean 'run'"),
        ("run", "file"),
        ("run axpy.tr --speed 9", "--speed"),
        ("run absent.tr", "absent.tr"),
        ("run broken.tr", "line 6"),
        ("run axpy.tr -d abacus", "abacus"),
        ("run axpy.tr -p n", "NAME=VALUE"),
        ("run axpy.tr -p m=3", "'m'"),
        ("run axpy.tr -p n=many", "'n' cannot be many"),
        ("run axpy.tr -p n=2.5", "'n' cannot be 2.5"),
        ("run axpy.tr -p x=1", "--input"),
        ("run axpy.tr --dtype x=real", "'real'"),
        ("run axpy.tr -o w=kept", "no output 'w'"),
        ("run axpy.tr -o z=absent/z.npy", "absent/z.npy"),
        (f"{INPUTS} -o z=kept", "'y'"),
        (f"{INPUTS} -i y=short.npy -o z=kept", "'y'"),
        (f"{INPUTS} -i y=A.mtx -o z=kept", "A.mtx"),
        ("emit axpy.tr -o kept", "type"),
        ("emit axpy.tr --target fortran -o kept", "fortran"),
        ("operator axpy.tr", "axpy.tr"),
        ("operator x.npy", "A must be a matrix"),
        ("operator A.mtx --alpha one", "--alpha"),
        ("operator A.mtx -o kept", "--target"),
        ("operator huge.mtx", "limit"),
    ],
)
def test_a_mistake_gives_one_error_and_writes_nothing(line, words):
    Path("broken.tr").write_text(AXPY.replace("a*x[i]", "a**/x[i]"))
    Path("huge.mtx").write_text(MATRIX.replace("3 2 3", "3000000 2000000 3"))
    Path("kept").write_text("as it was")
    np.save("short.npy", np.ones(3, np.float32))
    before = set(Path().iterdir())
    status, output, errors = treadle(line)
    assert status in (1, 2)
    assert words in errors
    assert (output, errors.count("error[")) == ("", 1)
    assert (set(Path().iterdir()), Path("kept").read_text()) == (before, "as it was")
