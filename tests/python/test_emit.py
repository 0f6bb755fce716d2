"""What generated source must get right on every target: names, types, atomics, images."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal
from test_arithmetic import compiles_as_cuda

LINE = "{[i]: 0<=i<n}"
AWKWARD_NAMES = """
    kernel local global new class this register restrict half float4 uint size_t linux unix I NULL
    M_PI_F_ FLT_RADIX CLK_sRGB cl_khr_fp64 threadIdx warpSize barrier sqrtf exp max printf memcpy
    atomicAdd get_local_id as_float _x __x tr_fault tr_group0 tr_modulo_int32 kernel_ x_ y1
"""


def spread(knl, width=32):
    return tr.split_iname(knl, "i", width, outer_tag="g.0", inner_tag="l.0")


def run(queue, knl, **arguments):
    """The kernel's only output. Its CUDA is compiled too, where NVRTC is present."""
    arrays = {name: x.dtype for name, x in arguments.items() if isinstance(x, np.ndarray)}
    if queue.device.name == tr.CommandQueue("cpu").device.name:
        compiles_as_cuda(tr.add_dtypes(knl, arrays))
    return knl(queue, **arguments)[1][0]


def test_any_name_works(queue):
    terms = " + ".join(f"{name}[i]" for name in AWKWARD_NAMES.split())
    body = f"out[i] = sqrt({terms}) + table[keys[i] % 3]"
    knl = spread(tr.make_kernel(LINE, body, name="main"))
    inputs = {name: np.full(5, k, np.float32) for k, name in enumerate(AWKWARD_NAMES.split())}
    got = run(queue, knl, keys=np.arange(5, dtype=np.int32), table=np.zeros(3), **inputs)
    assert_allclose(got, np.sqrt(sum(inputs.values())), rtol=1e-6)


def test_ordinary_names_stay():
    knl = tr.make_kernel(LINE, "flux[i] = rho[i] * U[i] + new[i]", name="step_2")
    source = tr.generate_code_v2(tr.add_dtypes(knl, {"rho, U, new": np.float32})).device_code()
    assert "flux[i] = rho[i] * U[i] + new_[i];" in source
    assert "step_2(" in source


def test_launches_that_differ_in_names_share_a_function():
    count = 20
    knl = tr.make_kernel(
        [f"{{[i{k}]: 0<=i{k}<n}}" for k in range(count)],
        [f"v{k + 1}[i{k}] = 2*v{k}[n - 1 - i{k}] {{id=s{k}}}" for k in range(count)],
    )
    for k in range(count):
        knl = tr.split_iname(knl, f"i{k}", 64, outer_tag="g.0", inner_tag="l.0")
        knl = tr.add_barrier(knl, f"id:s{k - 1}", f"id:s{k}") if k else knl
    knl = tr.add_dtypes(knl, {"v0": np.float32})
    assert tr.runtime_source(knl, "opencl").count("__kernel") == 1
    assert tr.generate_code_v2(knl).device_code().count("__kernel") == count
    assert len(tr.generate_header(knl)) == count


UPDATES = {
    "total[i % 3] + x[i]": np.add,
    "total[i % 3] - x[i]": np.subtract,
    "max(x[i], total[i % 3])": np.maximum,
    "(total[i % 3] + x[i]) + 0*x[i]": np.add,
}


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "f2", "f4", "c16"])
def test_atomic_updates_of_every_width(queue, dtype):
    x = (np.arange(600) % 7 % 4).astype(dtype)
    updates = list(UPDATES.items())[: 2 if dtype[0] == "c" else None]
    body = [
        f"total[{k}, i % 3] = {text.replace('total[', f'total[{k}, ')} {{atomic, nosync=*}}"
        for k, (text, _) in enumerate(updates)
    ]
    total = tr.GlobalArg("total", np.dtype(dtype), shape=(len(updates), 3), for_atomic=True)
    want = np.ones((len(updates), 3), dtype)
    for row, (_, function) in zip(want, updates, strict=True):
        function.at(row, np.arange(600) % 3, x)
    knl = spread(tr.make_kernel(LINE, body, [total, ...]))
    assert_array_equal(run(queue, knl, x=x, total=np.ones_like(want)), want)


@pytest.mark.parametrize("name", ["float3", "double2", "uchar8"])
def test_vector_types(queue, name):
    dtype = getattr(tr.cltypes, name)
    lanes, element = int(name[-1]), dtype[0]
    plain = np.random.default_rng(0).integers(1, 9, (40, dtype.itemsize // element.itemsize))
    plain = plain.astype(element)
    knl = tr.make_kernel(LINE, "out[i] = max(x[i] * x[i] - 3, x[i].y) % 5 + x[i].s0 ** 2")
    got = run(queue, spread(knl), x=plain.view(dtype)[:, 0]).view(element).reshape(plain.shape)
    want = np.maximum(plain * plain - 3, plain[:, 1:2]) % 5 + plain[:, :1] ** 2
    assert_array_equal(got[:, :lanes], want[:, :lanes])


@pytest.mark.parametrize("align", [True, False])
def test_records(queue, align):
    dtype = np.dtype([("flag", "i1"), ("class", "f8"), ("weight", "f4")], align=align)
    x = np.array([(k % 2, k / 2, k + 1) for k in range(9)], dtype)
    knl = spread(tr.make_kernel(LINE, "out[i] = x[i].class * x[i].weight + x[i].flag"))
    assert_array_equal(run(queue, knl, x=x), x["class"] * x["weight"] + x["flag"])


@pytest.mark.parametrize("dtype", ["i1", "f2", "f8", "c8"])
def test_tables_keep_every_bit(queue, dtype):
    values = np.array([-128, 127, 0.1, 5e-324, np.inf, np.nan] if dtype[0] in "fc" else [-128, 5])
    values = values.astype(dtype)
    table = tr.TemporaryVariable("table", initializer=values, read_only=True, shape=tr.auto)
    knl = spread(tr.make_kernel(LINE, "out[i] = table[keys[i]]", [table, ...]))
    assert_array_equal(run(queue, knl, keys=np.arange(len(values), dtype=np.int32)), values)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("f4", (7,)), ("u1", (2, 3, 7)), ("f2", (3, 7)), ("f8", (3, 7))]
)
def test_images_are_read(queue, dtype, shape):
    pixels = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    index = ", ".join([*(str(extent - 1) for extent in shape[:-1]), "i"])
    image = tr.ImageArg("image", np.dtype(dtype), shape=shape)
    knl = spread(tr.make_kernel("{[i]: 0<=i<7}", f"out[i] = image[{index}]", [image, ...]))
    try:
        on_device = tr.image_from_array(queue.context, pixels)
    except tr.Error as error:
        if dtype in ("f2", "f8") and "has no image format" in str(error):
            pytest.skip("the device lacks this optional format")
        raise
    got = run(queue, knl, image=on_device)
    assert_array_equal(got.get(), pixels.reshape(-1, 7)[-1])


@pytest.mark.parametrize(
    ("generator", "form"),
    [("philox", "4x32"), ("philox", "2x64"), ("threefry", "2x32"), ("threefry", "4x64")],
)
def test_random_bits_equal_the_interpreter(queue, generator, form):
    lanes, word = int(form[0]), "uint" if form.endswith("32") else "ulong"
    keys = lanes // 2 if generator == "philox" else lanes
    counter = f"make_{word}{lanes}({', '.join(f'i + {k}' for k in range(lanes))})"
    key = f"make_{word}{keys}({', '.join('7' * keys)})" if keys > 1 else "7"
    body = f"<> bits, <> next = {generator}{form}({counter}, {key})\nout[i] = bits.s0 ^ bits.s1"
    knl = tr.make_kernel("{[i]: 0<=i<9}", body)
    assert_array_equal(run(queue, spread(knl)).get(), tr.interpret(knl)["out"])


def test_unrolled_neighbours_move_as_vectors_where_aligned(queue):
    knl = tr.make_kernel(LINE, "for i\n<> t = 2*x[i]\ny[i] = y[i] + t\nend")
    knl = tr.split_iname(knl, "i", 8, inner_tag="vec")
    knl = tr.split_iname(knl, "i_outer", 32, outer_tag="g.0", inner_tag="l.0")
    knl = tr.add_dtypes(knl, {"x, y": np.float32})
    assert "*(tr_float32x4*)&y[" in tr.runtime_source(knl, "sm_90")
    x = np.arange(1003, dtype=np.float32)
    assert_array_equal(run(queue, knl, x=x, y=x + 1), 3 * x + 1)


def test_an_output_is_never_read_through_the_read_only_cache(tmp_path):
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    if not Path(nvcc).exists():
        pytest.skip("no nvcc")
    body = "x[i] = a[i] + 1 {id=first}\nx[i] = (b[i] if i < m else x[i]) & 6 {dep=first}"
    knl = spread(tr.add_dtypes(tr.make_kernel(LINE, body), {"a, b, x, m": np.int32}))
    (tmp_path / "k.cu").write_text(tr.runtime_source(knl, "sm_90"))
    subprocess.run([nvcc, "-arch=sm_90", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    ptx = (tmp_path / "k.ptx").read_text()
    assert len(re.findall(r"ld\.global\.nc", ptx)) < len(re.findall(r"ld\.global", ptx))


def test_the_largest_negated_integer(queue):
    x = np.random.default_rng(0).integers(1, 1000, (32, 50), np.int32)
    knl = tr.make_kernel("{[i, j]: 0<=i<n and 0<=j<m}", "out[i] = max(j, -x[i, j])")
    assert_array_equal(run(queue, spread(knl), x=x), -x.min(axis=1))


@pytest.mark.parametrize("shifted", ["-i // 2", "-i >> 3", "-x[i] // 4", "-x[i] >> 31"])
def test_a_negated_integer_is_shifted_after_it_is_negated(queue, shifted):
    x = np.r_[-(2**31), 2**31 - 1, -19:19].astype(np.int32)
    knl = tr.make_kernel("{[i]: 0<=i<40}", f"out[i] = ({shifted}) + 8 + 0*x[i]")
    want = eval(shifted, {"x": x, "i": np.arange(40)}) + 8
    assert_array_equal(run(queue, tr.tag_inames(knl, {"i": "l.0"}), x=x), want)


@pytest.mark.parametrize(
    ("value", "is_hidden"), [("-i // 2", True), ("t >> 1", True), ("i // 2", False)]
)
def test_a_shift_of_what_may_be_a_negation_is_kept_from_fusing(value, is_hidden):
    knl = tr.make_kernel(LINE, f"<> t = -x[i]\nout[i] = ({value}) + t")
    source = tr.runtime_source(spread(tr.add_dtypes(knl, {"x": np.int32})), "sm_90")
    assert ("unfused_shift_right" in source) == is_hidden


def test_assignments_are_traced(cpu_queue, capfd):
    knl = tr.make_kernel("{[i]: 0<=i<2}", "printf[i] = i + 0.5", options="trace_assignment_values")
    knl(cpu_queue)
    ctypes.CDLL(None).fflush(None)
    assert "[1] = 1.5" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("value", "extreme"),
    [
        ("a[i] if a[i] > -b[i] else -b[i]", "max"),
        ("a[i] if a[i] <= -b[i] else -b[i]", "min"),
        ("-b[i] if a[i] < -b[i] else a[i]", "max"),
        ("-b[i] if a[i] >= -b[i] else a[i]", "min"),
    ],
)
def test_an_integer_extreme_written_as_a_choice_is_kept_from_fusing(value, extreme):
    knl = tr.add_dtypes(tr.make_kernel(LINE, f"out[i] = {value}"), {"a, b": np.int32})
    assert f"{extreme}.u32" in tr.runtime_source(spread(knl), "sm_90")


def test_source_for_a_range_of_cells_needs_no_assumption():
    knl = tr.make_kernel(
        "{[c]: start <= c < end}", "y[c] = 1", [tr.GlobalArg("y", np.float64, shape=(None,)), ...]
    )
    assert "start" in tr.generate_code_v2(knl, "c").device_code()
