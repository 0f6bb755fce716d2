"""Source with GiMMiK's signatures, built and launched as its users do."""

import ctypes
import subprocess

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal
from treadle import gimmik

rng = np.random.default_rng(2)
A = rng.choice([0, 0, 1, -1, 0.25, -0.25, 0.7], (13, 11))
WIDTH, LDB, LDC = 150, 153, 160


def operands(a, dtype):
    return rng.random((a.shape[1], LDB), dtype), rng.random((len(a), LDC), dtype)


def assert_applied(c, a, b, old, beta):
    expected = a @ b[:, :WIDTH] + beta * old[:, :WIDTH]
    assert_allclose(c[:, :WIDTH], expected, atol=500 * np.finfo(c.dtype).eps)
    assert_array_equal(c[:, WIDTH:], old[:, WIDTH:])


def run_c(folder, source, b, c, arguments):
    library = folder / f"{len(list(folder.iterdir()))}.so"
    command = ["cc", "-O1", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    c = c.copy()
    values = arguments(*(array.ctypes.data_as(ctypes.c_void_p) for array in (b, c)))
    ctypes.CDLL(str(library)).gimmik_mm(*values)
    return c


def run_opencl(queue, source, b, c, arguments, items, group):
    flags = tr.mem_flags.READ_WRITE | tr.mem_flags.COPY_HOST_PTR
    buffers = [tr.Buffer(queue.context, flags, hostbuf=array) for array in (b, c)]
    values = [np.int32(v) if isinstance(v, int) else v for v in arguments(*buffers)]
    tr.Program(queue.context, source).build().gimmik_mm(queue, items, group, *values)
    tr.enqueue_copy(queue, result := np.empty_like(c), buffers[1])
    return result


def run_cuda(source, b, c, arguments, grid, block):
    arrays = [tr.cuda.to_gpu(array) for array in (b, c)]
    values = [np.int32(v) if isinstance(v, int) else v for v in arguments(*arrays)]
    tr.cuda.SourceModule(source).get_function("gimmik_mm")(*values, block=block, grid=grid)
    return arrays[1].get()


@pytest.mark.parametrize(
    ("a", "beta", "double", "reduced"),
    [(A, 0, True, True), (A, 0.5, False, False), (0 * A, 1, True, True)],
)
def test_generate_kernel(queue, device, tmp_path, a, beta, double, reduced):
    platform = {"cpu": "c"}.get(device, device)
    source = gimmik.generateKernel(
        a, alpha=3, beta=beta, double=double, reduced=reduced, platform=platform
    )
    b, c = operands(a, np.float64 if double else np.float32)

    def arguments(b, c):
        return b, c, WIDTH, LDB, LDC

    if device == "cpu":
        got = run_c(tmp_path, source, b, c, arguments)
    elif device == "opencl":
        got = run_opencl(queue, source, b, c, arguments, (WIDTH + 5,), None)
    else:
        got = run_cuda(source, b, c, arguments, (2, 1), (99, 1, 1))
    assert_applied(got, 3 * a, b, c, beta)


def test_reduced_switches_the_factoring():
    reduced, plain = (gimmik.generateKernel(A, reduced=flag) for flag in (True, False))
    assert reduced.count("0.25") <= len(A) < plain.count("0.25")


@pytest.mark.parametrize("sizes", [{}, dict(n=WIDTH, ldb=LDB, ldc=LDC)], ids=["free", "baked"])
def test_every_kernel_of_a_class_runs_by_its_metadata(queue, device, tmp_path, sizes):
    kind = {"cpu": gimmik.CMatMul, "opencl": gimmik.OpenCLMatMul, "cuda": gimmik.CUDAMatMul}[device]
    product = kind(A, beta=-1, **sizes)
    b, c = operands(A, np.float32)
    kernels = list(product.kernels(np.float32))
    assert kernels
    for source, meta in kernels:
        launch = meta if sizes else product.launch_config(meta, WIDTH)

        def arguments(b, c, names=meta["args"]):
            return [dict(n=WIDTH, b=b, ldb=LDB, c=c, ldc=LDC)[name] for name in names]

        if device == "cpu":
            got = run_c(tmp_path, source, b, c, arguments)
        elif device == "opencl":
            grid = launch["global_work_size"], launch["local_work_size"]
            got = run_opencl(queue, source, b, c, arguments, *grid)
        else:
            got = run_cuda(source, b, c, arguments, launch["grid"], launch["block"])
        assert_applied(got, A, b, c, -1)


def test_refusals():
    with pytest.raises(ValueError, match="platform"):
        gimmik.generateKernel(A, platform="metal")
    with pytest.raises(ValueError, match="together"):
        gimmik.CUDAMatMul(A, n=5)
    with pytest.raises(tr.Error, match="A is complex"):
        gimmik.generateKernel(A * 1j)
