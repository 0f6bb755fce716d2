"""Devices, queues, buffers, pools and images."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

COPY = tr.mem_flags.READ_WRITE | tr.mem_flags.COPY_HOST_PTR


def python(code, **environment):
    command = [sys.executable, "-c", f"import treadle as tr, numpy as np\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_device_properties(queue):
    device = queue.device
    assert device == queue.context.devices[0] == tr.find_device(device.id)
    assert device in tr.get_devices() and device in device.platform.get_devices()
    assert device.name and device.platform.vendor and device.max_compute_units > 0
    assert device.get_info(tr.device_info.GLOBAL_MEM_SIZE) == device.global_mem_size > 0


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "opencl:9:9", "cpu:7", "opencl:x"])
def test_missing_device(name):
    with pytest.raises(tr.Error, match="there is no device"):
        tr.CommandQueue(name)


def test_some_context_is_the_cpu_without_opencl(tmp_path):
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = python("print(tr.create_some_context().device.id)", **no_drivers)
    assert done.stdout == "cpu\n", done.stderr


def test_ranks_share_the_cores():
    cores = len(os.sched_getaffinity(0))
    rank = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "4096"}
    assert python("print(tr.thread_count())", **rank).stdout == "1\n"
    chosen = python("print(tr.thread_count())", TREADLE_NUM_THREADS=str(cores), **rank)
    assert chosen.stdout == f"{cores}\n"


def test_copies_with_offsets(queue):
    host = np.arange(16, dtype=np.int32)
    first = tr.Buffer(queue.context, COPY, hostbuf=host)
    second = tr.Buffer(queue.context, tr.mem_flags.READ_WRITE, host.nbytes)
    tr.enqueue_fill_buffer(queue, second, np.array([7, 8], np.int32), 0, host.nbytes)
    tr.enqueue_copy(queue, second, first, src_offset=8, dst_offset=4, byte_count=12)
    tr.enqueue_copy(queue, second, np.array([-1], np.int32), dst_offset=60)
    tr.enqueue_copy(queue, host, second).wait()
    assert host.tolist() == [7, 2, 3, 4, *[7, 8] * 5, 7, -1]


def test_buffer_over_host_memory(queue):
    host = np.arange(1024, dtype=np.int32)
    buffer = tr.Buffer(queue.context, tr.mem_flags.USE_HOST_PTR, hostbuf=host)
    array = tr.Array(queue, 1024, np.int32, data=buffer)
    array += 1
    assert_array_equal(array.get(), np.arange(1, 1025))
    assert host[0] == 1 or queue.device.is_gpu


def test_memory_stays_flat(queue):
    def resident_bytes_after(calls):
        for call in range(calls):
            x + tr.array.empty(queue, 16, np.float32)
            if call % 100 == 0:
                queue.finish()
        queue.finish()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    x = tr.array.zeros(queue, 16, np.float32)
    before = resident_bytes_after(2000)
    assert resident_bytes_after(30000) - before < 900_000


def test_bad_copies_leave_the_queue_working(queue):
    buffer = tr.Buffer(queue.context, COPY, hostbuf=np.ones(4))
    for destination, source, keywords, text in [
        (np.empty(5), buffer, {}, "past the end"),
        (buffer, np.empty(4), {"dst_offset": 8}, "past the end"),
        (buffer, buffer, {"dst_offset": 8, "byte_count": 16}, "overlap"),
        (np.empty(8)[::2], buffer, {}, "contiguous"),
        (np.empty(4), buffer, {"size": 3}, "does not take"),
    ]:
        with pytest.raises(tr.Error, match=text):
            tr.enqueue_copy(queue, destination, source, **keywords)
    back = np.empty(4)
    tr.enqueue_copy(queue, back, buffer)
    assert_array_equal(back, 1)


@pytest.mark.parametrize("shape", [2**45, (2**40, 2**40)])
def test_exhausted_memory(queue, shape):
    with pytest.raises(MemoryError, match="memory"):
        tr.array.empty(queue, shape, np.float64)
    assert_array_equal(tr.array.zeros(queue, 3, np.int8).get(), 0)


def test_memory_of_another_device(queue, cpu_queue):
    if queue.device.backend == "cpu":
        pytest.skip("needs two devices")
    with pytest.raises(tr.Error, match="belongs to device 'cpu'"):
        tr.array.zeros(queue, 3, np.float32) + tr.array.zeros(cpu_queue, 3, np.float32)


def test_pool_reuses_blocks(queue):
    pool = tr.tools.MemoryPool(tr.tools.ImmediateAllocator(queue))
    first = tr.array.zeros(queue, 1000, np.float32, allocator=pool)
    address = first.data.int_ptr
    assert (pool.active_blocks, pool.held_blocks) == (1, 0)
    del first
    assert (pool.active_blocks, pool.held_blocks) == (0, 1)
    assert pool(3990).int_ptr == address
    pool.free_held()
    assert pool.managed_bytes == 0


def test_events_have_times_only_when_asked(queue):
    timed = tr.CommandQueue(queue.context, properties=tr.command_queue_properties.PROFILING_ENABLE)
    buffer = tr.Buffer(queue.context, size=1 << 20)
    event = tr.enqueue_copy(timed, buffer, np.zeros(1 << 17))
    assert 0 < event.profile.end - event.profile.start < 10e9
    assert event.command_execution_status == tr.command_execution_status.COMPLETE
    with pytest.raises(tr.Error, match="PROFILING_ENABLE"):
        _ = tr.enqueue_marker(queue, wait_for=[event]).profile


def test_memory_orders_two_queues(queue):
    other = tr.CommandQueue(queue.context)
    x = tr.array.zeros(queue, 1 << 20, np.int32)
    for turn in range(20):
        x = x.with_queue([queue, other][turn % 2])
        x += 1
    assert_array_equal(x.get(queue=queue), 20)


def test_dropped_arrays_outlive_their_kernels(queue):
    results = []
    for k in range(10):
        results.append(tr.array.to_device(queue, np.full(1 << 18, k, np.int32)) + 1)
        gc.collect(0)
    for k, result in enumerate(results):
        assert_array_equal(result.get(), k + 1)


def test_threads_compile_and_run_at_once(device):
    results = {}

    def work(k):
        x = tr.array.to_device(tr.CommandQueue(device), np.arange(1 << 18))
        for _ in range(20):
            x = tr.array.elementwise(f"a + {k}", x)
        results[k] = x.get()

    threads = [threading.Thread(target=work, args=(k,)) for k in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in (1, 2):
        assert_array_equal(results[k], np.arange(1 << 18) + 20 * k)


def test_kernels_run_in_a_forked_child():
    done = python(
        "import os, sys\n"
        "x = tr.array.to_device('cpu', np.ones(1 << 22, np.int32)) + 1\n"
        "if os.fork() == 0:\n"
        "    sys.exit(int(((x + 1) * x).get().sum() != 6 << 22))\n"
        "print(os.wait()[1], (x + 1).get()[-1])"
    )
    assert done.stdout == "0 3\n", done.stderr


def test_driver_from_before_a_fork_is_refused(device):
    if device.startswith("cpu"):
        pytest.skip("has no driver")
    done = python(
        f"import os\nx = tr.array.zeros('{device}', 4, np.int32)\n"
        "if os.fork() == 0:\n    x.get()\nos.wait()"
    )
    assert "before this process was forked" in done.stderr


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 5)])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_image_round_trip(queue, shape, dtype):
    host = np.arange(4 * np.prod(shape)).reshape(*shape, 4).astype(dtype)
    image = tr.image_from_array(queue.context, host, 4)
    assert image.shape == shape[::-1] and image.format.channel_order == tr.channel_order.RGBA
    back = np.empty_like(host)
    tr.enqueue_copy(queue, back, image, origin=(0, 0), region=image.shape)
    assert_array_equal(back, host)


def test_kernel_reads_an_image(queue):
    host = np.arange(15, dtype=np.float32).reshape(3, 5)
    form = tr.ImageFormat(tr.channel_order.R, tr.channel_type.FLOAT)
    read_only = tr.mem_flags.READ_ONLY
    assert form in tr.get_supported_image_formats(
        queue.context, read_only, tr.mem_object_type.IMAGE2D
    )
    flags = read_only | tr.mem_flags.COPY_HOST_PTR
    image = tr.Image(queue.context, flags, form, shape=(5, 3), pitches=(20,), hostbuf=host)
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i < 3 and 0 <= j < 5}",
        "out[j, i] = a[i, j]",
        [tr.ImageArg("a", np.float32, shape=(3, 5)), ...],
    )
    assert_array_equal(knl(queue, a=image)[1][0].get(), host.T)
    with pytest.raises(tr.Error, match="does not fit"):
        tr.Image(queue.context, read_only, form, shape=(2**50, 2))


def test_fault_is_reported_once_at_the_next_wait(queue):
    knl = tr.make_kernel(
        "{[i]: 0 <= i < n}", "out[i] = table[at[i]]", [tr.GlobalArg("table", shape=(4,)), ...]
    )
    table = tr.array.to_device(queue, np.arange(4.0))
    event, _ = knl(queue, table=table, at=tr.array.to_device(queue, np.array([1, 4])))
    with pytest.raises(IndexError, match="table"):
        event.wait()
    _, (out,) = knl(queue, table=table, at=tr.array.to_device(queue, np.array([3, 0])))
    assert out.get().tolist() == [3, 0]
