"""Runs a PyFR simulation on OpenCL twice, with GiMMiK and with `treadle.gimmik` in its place.

A vortex drifts through a periodic box of quadrilaterals. Needs the packages pyfr and gimmik.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

CELLS = 8

CONFIGURATION = """
[backend]
precision = double
[backend-opencl]
platform-id = 0
device-id = 0
gimmik-nkerns = 1
[constants]
gamma = 1.4
[solver]
system = euler
order = 3
[solver-time-integrator]
scheme = rk4
controller = none
tstart = 0
tend = 1
dt = 0.01
[solver-interfaces]
riemann-solver = rusanov
[solver-interfaces-line]
flux-pts = gauss-legendre
[solver-elements-quad]
soln-pts = gauss-legendre
[soln-plugin-writer]
dt-out = 1
basedir = .
basename = vortex-{n}
[soln-ics]
rho = pow(1 - 0.09*exp(1 - x*x - y*y), 2.5)
u = 1 - 0.8*y*exp(0.5*(1 - x*x - y*y))
v = 0.8*x*exp(0.5*(1 - x*x - y*y))
p = pow(1 - 0.09*exp(1 - x*x - y*y), 3.5)
"""

# All that a user of PyFR changes is the assignment to sys.modules.
WITH_TREADLE = "import sys, treadle.gimmik; sys.modules['gimmik'] = treadle.gimmik; "
PYFR = "from pyfr.__main__ import main; main()"


def mesh() -> str:
    """The box in Gmsh's format."""
    points = np.arange((CELLS + 1) ** 2).reshape(CELLS + 1, CELLS + 1) + 1
    axis = np.linspace(-5, 5, CELLS + 1)
    nodes = [f"{points[j, i]} {axis[i]} {axis[j]} 0" for j, i in np.ndindex(points.shape)]
    sides = {"0-l": points[:, 0], "0-r": points[:, -1], "1-l": points[0], "1-r": points[-1]}
    names = ['2 1 "fluid"', *(f'1 {k} "periodic-{side}"' for k, side in enumerate(sides, 2))]
    elements = [
        f"1 2 {k} {k} {side[i]} {side[i + 1]}"
        for k, side in enumerate(sides.values(), 2)
        for i in range(CELLS)
    ]
    elements += [
        f"3 2 1 1 {points[j, i]} {points[j, i + 1]} {points[j + 1, i + 1]} {points[j + 1, i]}"
        for j, i in np.ndindex(CELLS, CELLS)
    ]
    numbered = [f"{k} {element}" for k, element in enumerate(elements, 1)]
    text = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n"
    for title, lines in {"PhysicalNames": names, "Nodes": nodes, "Elements": numbered}.items():
        text += "\n".join([f"${title}", str(len(lines)), *lines, f"$End{title}\n"])
    return text


def pyfr(folder: Path, prelude: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-c", prelude + PYFR, *arguments], cwd=folder, check=True)


def solution(file: Path) -> np.ndarray:
    with h5py.File(file) as stored:
        return stored["soln/p3-quad"][()]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "box.msh").write_text(mesh())
        (folder / "vortex.ini").write_text(CONFIGURATION)
        pyfr(folder, "", "import", "box.msh", "box.pyfrm")
        ends = []
        for prelude in ("", WITH_TREADLE):
            pyfr(folder, prelude, "run", "-b", "opencl", "box.pyfrm", "vortex.ini")
            ends.append(solution(folder / "vortex-1.pyfrs"))
            (folder / "vortex-1.pyfrs").unlink()
        change = np.abs(ends[0] - solution(folder / "vortex-0.pyfrs")).max()
    difference = np.abs(ends[1] - ends[0]).max()
    print(f"100 steps changed the flow by {change:.2g}; the two runs differ by {difference:.1e}")
    assert difference < 1e-11 < change


if __name__ == "__main__":
    main()
