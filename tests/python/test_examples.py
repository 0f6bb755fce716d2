"""Each example checks its own results, and fails if they are wrong."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "name",
    [
        "main_job",
        "global_barrier",
        "vector_types",
        "image_products",
        "vector_sums",
        "sparse_solver",
    ],
)
def test_example(name, device, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](device)
    printed = capsys.readouterr().out
    assert "correct" in printed or "error 0.0" in printed


def test_ranks_give_the_one_rank_answer(tmp_path):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun.openmpi"):
        pytest.skip("no Open MPI")
    settings = {
        "TREADLE_CACHE_DIR": str(tmp_path),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_mpi_yield_when_idle": "1",
    }

    def solve(ranks):
        command = [
            "mpirun.openmpi",
            "--oversubscribe",
            "--host",
            f"localhost:{ranks}",
            "-n",
            str(ranks),
        ]
        command += [sys.executable, EXAMPLES / "conjugate_gradient.py", "cpu", "25"]
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return dict(line.split(": ") for line in done.stdout.splitlines())

    three, one = solve(3), solve(1)
    assert float(three["norm"]) == pytest.approx(float(one["norm"]), rel=1e-9)
    assert three["ranks"].count("cpu with") == 3
