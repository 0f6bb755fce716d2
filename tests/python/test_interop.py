"""Other libraries' queues and arrays, without copies."""

import gc
import mmap
from pathlib import Path

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

TWICE = tr.make_kernel("{[i]: 0 <= i < n}", "out[i] = 2*x[i]")


@pytest.fixture
def cl(opencl_queue):
    pytest.importorskip("pyopencl.array")
    return pytest.importorskip("pyopencl")


@pytest.fixture
def their_queue(cl):
    return cl.CommandQueue(cl.create_some_context(interactive=False))


def test_pyopencl_in_gives_pyopencl_out(cl, their_queue):
    x = cl.array.arange(their_queue, 100, dtype=np.float32)
    event, (first,) = TWICE(their_queue, x=x)
    _, (second,) = TWICE(their_queue, x=first[1:], wait_for=[event])
    assert isinstance(event, cl.Event) and isinstance(first, cl.array.Array)
    assert_array_equal(first.get(), 2 * np.arange(100))
    assert_array_equal((second + 1).get(), 4 * np.arange(1, 100) + 1)
    assert TWICE(their_queue, x=x[:0])[1][0].get().shape == (0,)


def test_pyopencl_array_of_another_queue_is_written_in_place(cl, their_queue):
    other = cl.CommandQueue(their_queue.context)
    x = cl.array.arange(other, 1 << 20, dtype=np.float32)
    out = cl.array.zeros_like(x)
    assert TWICE(their_queue, x=x, out=out)[1][0] is out
    assert_array_equal(out.get(), 2 * np.arange(1 << 20))


def test_pyopencl_context_buffer_and_image(cl, their_queue):
    context, host = their_queue.context, np.arange(6, dtype=np.float32).reshape(2, 3)
    source = """kernel void pixels(read_only image2d_t image, global float *out) {
      int k = get_global_id(0);
      out[k] = read_imagef(image, (int2)(k % 3, k / 3)).x;
    }"""
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes)
    queue = tr.CommandQueue(context)
    image = cl.image_from_array(context, host)
    tr.Program(context, source).build().pixels(queue, (6,), None, image, buffer)
    assert_array_equal(tr.Array(queue, (2, 3), np.float32, data=buffer).get(), host)


def test_large_buffer_lasts_as_long_as_pyopencl_holds_it(cl, their_queue):
    def mapped_bytes():
        return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

    queue, host = tr.CommandQueue(their_queue.context), np.arange(1 << 22, dtype=np.int32)
    for turn in range(40):
        if turn == 8:
            before = mapped_bytes()
        ours = tr.Buffer(queue.context, tr.mem_flags.COPY_HOST_PTR, hostbuf=host)
        theirs = cl.Buffer.from_int_ptr(ours.int_ptr)
        del ours
        back = cl.array.Array(their_queue, host.shape, host.dtype, data=theirs).get()
        assert np.array_equal(back, host)
    assert mapped_bytes() - before < 16 * host.nbytes


def test_dlpack_with_numpy_shares_memory(cpu_queue):
    host = np.arange(12.0).reshape(3, 4)
    ours = tr.from_dlpack(host[:, ::2])
    ours += 100
    back = np.from_dlpack(ours.T)
    del ours
    gc.collect()
    assert np.shares_memory(back, host)
    assert_array_equal(back, np.arange(12).reshape(3, 4)[:, ::2].T + 100)
    host.flags.writeable = False
    assert not np.from_dlpack(tr.from_dlpack(host)).flags.writeable
    with pytest.raises(tr.Error, match="read-only"):
        tr.from_dlpack(host).fill(1)


def test_dlpack_keeps_to_its_flags_and_versions(cpu_queue):
    fixed = np.arange(3.0)
    fixed.flags.writeable = False
    with pytest.raises(BufferError):
        tr.from_dlpack(fixed).__dlpack__()

    class Copying:
        def __dlpack__(self, **keywords):
            return tr.array.to_device(cpu_queue, fixed).__dlpack__(**keywords, copy=True)

        def __dlpack_device__(self):
            return 1, 0

    assert TWICE(cpu_queue, x=Copying())[1][0].get().tolist() == [0, 2, 4]
    with pytest.raises(tr.Error, match="read-only"):
        TWICE(cpu_queue, x=fixed, out=Copying())
    assert np.from_dlpack(tr.array.arange(cpu_queue, 4)[2:2]).shape == (0,)


def test_dlpack_copies_to_the_host_on_request(queue):
    ours = tr.array.to_device(queue, np.arange(5))
    assert_array_equal(np.from_dlpack(ours, device="cpu"), np.arange(5))
    assert_array_equal(np.asarray(ours), np.arange(5))


def test_cupy_takes_an_array_in_place(cuda_queue):
    ours = tr.array.arange(cuda_queue, 10)[::2]
    theirs = pytest.importorskip("cupy").asarray(ours)
    assert theirs.data.ptr == ours.ptr and theirs.tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("side_stream", [False, True])
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_gpu_libraries_keep_stream_order(cuda_queue, name, side_stream):
    library = pytest.importorskip(name)
    if name == "torch":
        stream = library.cuda.stream(library.cuda.Stream() if side_stream else None)
        place = {"device": "cuda"}
    else:
        stream = library.cuda.Stream(non_blocking=True) if side_stream else library.cuda.Stream.null
        place = {}
    with stream:
        x, out = (library.zeros(1 << 26, dtype=library.float32, **place) for _ in range(2))
        for turn in range(1, 6):
            x += 1
            TWICE(cuda_queue, x=x, out=out)
            assert float(out[-1]) == 2 * turn
            ours = tr.from_dlpack(x, cuda_queue) * 3
            theirs = library.from_dlpack(ours)
            assert ours.ptr == (theirs.data_ptr() if name == "torch" else theirs.data.ptr)
            del ours
            assert float(theirs[-1]) == 3 * turn
