"""Hand-written OpenCL C and CUDA."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

OPENCL = """
kernel void reverse(global float *x, local float *stage, float scale) {
  stage[get_local_id(0)] = x[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  x[get_global_id(0)] = scale * stage[get_local_size(0) - 1 - get_local_id(0)];
}
"""
CUDA = """
#include <math.h>
#include <stdint.h>
__global__ void reverse(float *x, float scale) {
  extern __shared__ float stage[];
  stage[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
  __syncthreads();
  x[blockIdx.x * blockDim.x + threadIdx.x] = scale * stage[blockDim.x - 1 - threadIdx.x];
}
"""
BROKEN = "// one\n// two\nint f() { return undeclared; }"
HOST = np.arange(8, dtype=np.float32)
REVERSED = 2 * HOST.reshape(2, 4)[:, ::-1].ravel()


def test_opencl_launch_survives_bad_calls(opencl_queue):
    queue = opencl_queue
    program = tr.Program(queue.context, OPENCL).build()
    x = tr.array.to_device(queue, HOST)
    stage, two = tr.LocalMemory(16), np.float32(2)
    for arguments, text in [
        (((8,), (4,), x.data, stage), "takes 3 arguments, but 2"),
        (((8,), (4,), x.data, stage, np.float64(2)), "argument 3 .* 4 bytes"),
        (((8,), (4,), np.int64(1), stage, two), "argument 1 .* a buffer"),
        (((8,), (4,), HOST, stage, two), "argument 1"),
        (((4,), (4,), x[1:], stage, two), "starts at byte 4"),
        (((8,), (3,), x.data, stage, two), "do not divide"),
        (((1 << 20,), (1 << 20,), x.data, stage, two), "too large"),
        (((8,), (4,), x.data, tr.LocalMemory(1 << 40), two), "local memory"),
        (((8,), (4,), tr.array.zeros("cpu", 8, np.float32), stage, two), "device 'cpu'"),
    ]:
        with pytest.raises(tr.Error, match=text):
            program.reverse(queue, *arguments)
    program.reverse(queue, (8,), (4,), x.data, stage, two).wait()
    assert_array_equal(x.get(), REVERSED)
    assert not hasattr(program, "revers")


def test_opencl_program_from_the_cache(opencl_queue):
    for _ in range(3):
        kernel = tr.Program(opencl_queue.context, OPENCL + "// again").build("-DUNUSED=1").reverse
        x = tr.array.to_device(opencl_queue, HOST)
        kernel.set_scalar_arg_dtypes([None, None, np.float32])
        with pytest.raises(tr.Error, match="argument 1"):
            kernel(opencl_queue, (8,), (4,), np.int64(1), tr.LocalMemory(16), 2)
        kernel.set_args(x, tr.LocalMemory(16), 2)
        tr.enqueue_nd_range_kernel(opencl_queue, kernel, (8,), (4,))
        assert_array_equal(x.get(), REVERSED)


def test_opencl_program_with_a_kernel_that_has_no_parameters(opencl_queue):
    program = tr.Program(opencl_queue.context, OPENCL + "kernel void idle() {}").build()
    x = tr.array.to_device(opencl_queue, HOST)
    program.idle(opencl_queue, (1,), None)
    program.reverse(opencl_queue, (8,), (4,), x.data, tr.LocalMemory(16), np.float32(2))
    assert_array_equal(x.get(), REVERSED)


def test_opencl_build_log_has_the_users_line(opencl_queue):
    with pytest.raises(tr.Error, match=":3:.*undeclared"):
        tr.Program(opencl_queue.context, BROKEN).build()


def test_cpu_refuses_hand_written_programs(cpu_queue):
    with pytest.raises(tr.Error, match="OpenCL device"):
        tr.Program(cpu_queue.context, OPENCL).build()


def test_cuda_compiles_without_a_gpu():
    if not tr.cuda.has_cuda_compiler():
        pytest.skip("no NVRTC")
    assert tr.cuda.compile(CUDA, arch="sm_90a").startswith(b"\x7fELF")
    with pytest.raises(tr.Error, match=r"\(3\).*undeclared"):
        tr.cuda.compile(BROKEN)


def test_cuda_launch_survives_bad_calls(cuda_queue):
    reverse = tr.cuda.SourceModule(CUDA).get_function("reverse")
    x, two = tr.cuda.to_gpu(HOST), np.float32(2)
    for arguments, keywords, text in [
        ((x,), {}, "takes 2 arguments"),
        ((x, np.float64(2)), {}, "argument 2"),
        ((x, 2.0), {}, "no size"),
        ((x, two), {"block": (2048, 1, 1)}, "too large"),
        ((x, two), {"grid": (1, 70000)}, "along axis 1"),
        ((x, two), {"shared": 1 << 30}, "shared memory"),
    ]:
        with pytest.raises(tr.Error, match=text):
            reverse(*arguments, **{"block": (4, 1, 1)} | keywords)
    reverse(x, two, block=(4, 1, 1), grid=(2, 1), shared=60000)
    assert_array_equal(x.get(), REVERSED)
    with pytest.raises(tr.Error, match=r"\(3\).*undeclared"):
        tr.cuda.SourceModule(BROKEN)


def test_a_kernels_build_options_reach_the_preprocessor(queue):
    preamble = "#if WANTED != 3\n#error WANTED is not defined\n#endif"
    knl = tr.make_kernel("{[i]: 0 <= i < 4}", "out[i] = i", preambles=[("check", preamble)])
    _, (out,) = tr.set_options(knl, build_options=["-DWANTED=3"])(queue)
    assert out.get().tolist() == [0, 1, 2, 3]
