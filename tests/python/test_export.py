"""Exported kernels and the installed package, used from outside with no Treadle at run time."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose
from test_workloads import SIZES

from bench import workloads

EXAMPLES = Path(__file__).parents[2] / "examples"


def two_launches():
    """Has a global temporary, an assumption, a complex value and a name that C reserves."""
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i, j < n}",
        """
        scaled[i] = factor*register[i]  {id=scale}
        ... gbarrier  {id=wait, dep=scale}
        out[j] = real(scaled[n - 1 - j])  {dep=wait}
        """,
        [
            tr.GlobalArg("register, out", np.float32, shape="n"),
            tr.ValueArg("factor", np.complex64),
            tr.ValueArg("n", np.int32),
            tr.TemporaryVariable("scaled", np.complex64, "n", address_space=tr.AddressSpace.GLOBAL),
        ],
        name="mirror",
        assumptions="n mod 2 = 0",
    )
    for iname in "ij":
        knl = tr.split_iname(knl, iname, 32, outer_tag="g.0", inner_tag="l.0")
    return knl


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, target, name, *command):
    exported = tr.export_kernel(two_launches(), target)
    (folder / "mirror.h").write_text(exported.header)
    # With the header first, the compiler checks that the two files agree.
    (folder / name).write_text('#include "mirror.h"\n' + exported.source)
    run(command[0], name, "-shared", "-o", "mirror.so", *command[1:], cwd=folder)
    library = ctypes.CDLL(str(folder / "mirror.so"))
    library.launch_mirror_error.restype = ctypes.c_char_p
    return library


def check(library, queue, *leading):
    host, factor = np.arange(100, dtype=np.float32), np.array(2 + 1j, np.complex64)
    x, out = tr.array.to_device(queue, host), tr.array.empty(queue, 100, np.float32)
    pointers = [*leading, x.data.int_ptr, out.data.int_ptr, factor.ctypes.data]
    arguments = [ctypes.c_void_p(pointer) for pointer in pointers]
    assert library.launch_mirror(*arguments, 100) == 0
    assert_allclose(out.get(), 2 * host[::-1])
    assert b"assumption" in library.launch_mirror_error(library.launch_mirror(*arguments, 99))


@pytest.mark.parametrize("target, flags", [("c", []), ("cpu", ["-march=native", "-fopenmp"])])
def test_c(tmp_path, cpu_queue, target, flags):
    check(build(tmp_path, target, "mirror.c", "cc", "-fPIC", "-O1", *flags), cpu_queue)


def test_a_schedule_for_a_queue_is_exported_for_it(queue):
    knl = tr.make_kernel("{[i, j, k]: 0 <= i, j, k < n}", "c[i, j] = sum(k, a[i, k]*b[k, j])")
    knl = tr.auto_schedule(tr.add_dtypes(knl, {"a, b": np.float32}), queue, n=2000)
    word = {"cpu": "void", "opencl": "__kernel", "cuda": "__global__"}[queue.device.backend]
    assert f"{word} " in tr.generate_code_v2(knl, queue).device_code()
    assert ("vector_size" if word == "void" else word) in tr.export_kernel(knl, queue).source


def test_opencl(tmp_path, opencl_queue):
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("no OpenCL headers")
    flags = ["-fPIC", "-Wall", "-Werror", "-l:libOpenCL.so.1"]
    library, program = build(tmp_path, "opencl", "mirror.c", "cc", *flags), ctypes.c_void_p()
    handles = [ctypes.c_void_p(one.int_ptr) for one in (opencl_queue.context, opencl_queue.device)]
    assert library.launch_mirror_create(*handles, ctypes.byref(program)) == 0
    check(library, opencl_queue, program.value, opencl_queue.int_ptr)
    library.launch_mirror_destroy(program)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_cuda(tmp_path):
    library = build(tmp_path, "cuda", "mirror.cu", "nvcc", "-Xcompiler", "-fPIC")
    assert library.launch_mirror_error(0) == b"no error"
    if any(device.backend == "cuda" for device in tr.get_devices()):
        queue = tr.CommandQueue("cuda")
        check(library, queue, queue.int_ptr)


# For each target, the compiler and what runs its programs.
TOOLS = {
    "avx2": (["cc", "-march=x86-64-v3", "-fopenmp"], []),
    "neon": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
}


def run_exported(folder, target, knl, inputs, outputs):
    """Exports with the command, and calls the launcher from a C program that has no Treadle."""
    values = tr.random_arguments(knl, inputs) | {
        k: v for k, v in outputs.items() if k not in inputs
    }
    knl = tr.add_dtypes(knl, {k: v.dtype for k, v in values.items() if isinstance(v, np.ndarray)})
    tr.write_kernel_file(folder / "k.tr", knl)
    scalars = [f"--param={k}={v}" for k, v in values.items() if not isinstance(v, np.ndarray)]
    emit = ["treadle", "emit", "k.tr", "-t", target, "--auto-schedule", "-o", "k.c"]
    run(*emit, "--header", "k.h", *scalars, cwd=folder)
    reads, writes, passed = "", "", []
    for name in (argument.name for argument in knl.args):
        if not isinstance(value := values[name], np.ndarray):
            passed.append(str(value))
            continue
        value.tofile(folder / name)
        passed.append(f"(void*)_{name}")
        reads += f"char* _{name} = malloc({value.nbytes});\n"
        reads += f'fread(_{name}, 1, {value.nbytes}, fopen("{name}", "r"));\n'
        writes += f'fwrite(_{name}, 1, {value.nbytes}, fopen("{name}", "w"));\n' * (name in outputs)
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include <stdlib.h>\n#include "k.h"\n'
        f"int main() {{\n{reads}int status = launch_{knl.name}({', '.join(passed)});\n"
        f"{writes}return status != 0;\n}}\n"
    )
    compiler, emulator = TOOLS[target]
    run(*compiler, "-O2", "-fno-strict-aliasing", "main.c", "k.c", "-lm", cwd=folder)
    run(*emulator, "./a.out", cwd=folder)
    return {k: np.fromfile(folder / k, v.dtype).reshape(v.shape) for k, v in outputs.items()}


@pytest.mark.parametrize("target", TOOLS)
@pytest.mark.parametrize("name", ["matmul", "nbody", "spmv_csr"])
def test_code_for_other_processors_runs(tmp_path, name, target):
    compiler, emulator = TOOLS[target]
    if platform.machine() != "x86_64" or not all(map(shutil.which, [compiler[0], *emulator])):
        pytest.skip(f"no tools for {target}")
    knl, _, make_inputs, reference = workloads.WORKLOADS[name](tr, **SIZES[name])
    inputs = make_inputs(np.random.default_rng(0))
    expected = reference(inputs)
    interpreted = tr.interpret(knl, **inputs)
    zeros = {key: np.zeros_like(value) for key, value in interpreted.items()}
    workloads.check(run_exported(tmp_path, target, knl, inputs, zeros), expected)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = Path(shutil.which("treadle") or ".").parent
    if not (folder / "cmake_install.cmake").exists():
        pytest.skip("the command on the PATH is not in a build folder")
    prefix = tmp_path_factory.mktemp("installed here")
    run("cmake", "--install", folder, "--prefix", prefix)
    return prefix


def build_project(source, folder, prefix):
    run("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder)


@pytest.mark.skipif(not shutil.which("gfortran"), reason="no gfortran")
def test_fortran_example(tmp_path, prefix):
    build_project(EXAMPLES / "fortran", tmp_path, prefix)
    assert run(tmp_path / "heat") == "correct\n"
    assert "libtreadle" not in run("ldd", tmp_path / "heat")


def test_find_package(tmp_path, prefix):
    tutorial = (EXAMPLES.parent / "docs" / "tutorial.md").read_text()
    (tmp_path / "solver.cpp").write_text(tutorial.split("```cpp")[1].split("```")[0])
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(solver LANGUAGES CXX)\n"
        "find_package(treadle 0.1 REQUIRED)\n"
        "add_executable(solver solver.cpp)\n"
        "target_link_libraries(solver PRIVATE treadle::treadle)\n"
    )
    build_project(tmp_path, tmp_path / "build", prefix)
    assert run(tmp_path / "build" / "solver") == "2\n"
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.hpp"))
    assert "<fmt/" not in headers and "<isl/" not in headers
