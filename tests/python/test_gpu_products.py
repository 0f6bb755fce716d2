"""Tiles, buffers and matrix instructions: on every device, and as CUDA in the emulator."""

import subprocess

import cuda_emulator
import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose

BOX = "{[i, j, k]: 0<=i<m and 0<=j<n and 0<=k<l}"
LAYOUTS = {"nn": "a[i, k]*b[k, j]", "tt": "a[k, i]*b[j, k]"}
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13, "complex64": 1e-5}


def product(dtype, layout="nn", result="{}"):
    knl = tr.make_kernel(BOX, "c[i, j] = " + result.format(f"sum(k, {LAYOUTS[layout]})"))
    return tr.add_dtypes(knl, {"a, b": np.dtype(dtype)})


def operands(dtype, m, n, terms, layout="nn"):
    """The arguments a and b, and their exact product."""
    rng = np.random.default_rng(m + n)
    a, b = (rng.normal(size=shape).astype(dtype) for shape in [(m, terms), (terms, n)])
    exact = a.astype(np.result_type(dtype, float)) @ b
    return ({"a": a, "b": b} if layout == "nn" else {"a": a.T.copy(), "b": b.T.copy()}), exact


def assert_close(got, exact, tolerance=None):
    bound = (tolerance or TOLERANCES[got.dtype.name]) * np.abs(exact).max(initial=0)
    assert_allclose(got, exact, rtol=0, atol=bound)


def check_emulated(knl, dtype, sizes, layout="nn", target="sm_90", tolerance=None):
    run = cuda_emulator.compile_kernel(knl, target)
    for m, n, terms in sizes:
        inputs, exact = operands(dtype, m, n, terms, layout)
        c = np.full((m, n), np.nan, dtype)
        run(**inputs, c=c, m=np.int32(m), n=np.int32(n), l=np.int32(terms))
        assert_close(c, exact, tolerance)


def check_on(queue, knl, dtype, sizes, layout="nn", tolerance=None):
    for size in sizes:
        inputs, exact = operands(dtype, *size, layout)
        assert_close(knl(queue, **inputs)[1][0], exact, tolerance)


# Aligned with ragged tiles, odd, and with no terms.
SIZES = [(40, 72, 200), (37, 22, 45), (3, 8, 0)]
TILES = {
    "plain": ("float32", "nn", dict(rows=32, columns=64, depth=16, item_columns=8, stages=3)),
    "uneven": ("complex64", "tt", dict(rows=12, columns=20, depth=6, item_rows=3, stages=2)),
    "traded": ("float32", "nn", dict(rows=24, columns=32, item_rows=3, stores_vectors=False)),
    "mma.m16n8k4.f64 traded": (
        "float64",
        "nn",
        dict(rows=48, columns=64, item_rows=6, stages=4, stores_vectors=False),
    ),
    "mma.m16n8k8.f64": ("float64", "nn", dict(rows=32, columns=32, item_rows=2, stages=3)),
    "mma.m16n8k16.f64": ("float64", "tt", dict(rows=32, columns=16)),
    "mma.m8n8k4.f64": ("float64", "nn", dict(rows=24, columns=16, item_rows=3, stages=2)),
    "mma.m16n8k8.tf32": ("float32", "tt", dict(rows=32, columns=32, stages=2)),
    "mma.m16n8k16.f16": ("float16", "nn", dict(rows=32, columns=32, depth=32, stages=2)),
    "wgmma.m64k16.f16": (
        "float16",
        "nn",
        dict(rows=128, columns=128, depth=64, item_rows=2, item_columns=32, stages=4),
    ),
    "wgmma.m64k16.f16 transposed": (
        "float16",
        "tt",
        dict(rows=128, columns=64, depth=64, item_rows=4, item_columns=16, stages=2),
    ),
}


def tiled(name):
    dtype, layout, options = TILES[name]
    instruction = name.split()[0] if "mma" in name else ""
    knl = tr.tile_product(product(dtype, layout), instruction=instruction, **options)
    return dict(knl=knl, dtype=dtype, layout=layout, tolerance=2e-3 if "tf32" in name else None)


@pytest.mark.parametrize("name", TILES)
def test_tiles_in_the_emulator(name):
    check_emulated(sizes=SIZES, **tiled(name))


@pytest.mark.parametrize("name", TILES)
def test_tiles_on_a_gpu(cuda_queue, name):
    check_on(cuda_queue, sizes=[*SIZES, (520, 392, 1000)], **tiled(name))


@pytest.mark.parametrize("name", ["plain", "uneven", "traded"])
def test_tiles_run_on_every_device(queue, name):
    check_on(queue, sizes=SIZES, **tiled(name))


def brain_floats(instruction):
    text = "c[i, j] = sum(k, float32(bfloat16(a[i, k])) * float32(bfloat16(b[k, j])))"
    knl = tr.add_dtypes(tr.make_kernel(BOX, text, index_dtype=np.int64), {"a, b": np.float32})
    tile = dict(depth=64, item_rows=2, item_columns=16, stages=2)
    return tr.tile_product(knl, instruction=instruction, **tile)


@pytest.mark.parametrize("instruction", ["mma.m16n8k16.bf16", "wgmma.m64k16.bf16"])
def test_bfloat16_with_wide_offsets_on_a_gpu(cuda_queue, instruction):
    check_on(cuda_queue, brain_floats(instruction), "float32", SIZES, tolerance=1e-2)


def test_bands_of_groups_and_parts_of_the_sum(queue):
    knl = tr.tile_product(product("float64", result="2*{}"), 16, 16, 4, stages=2)
    knl = tr.split_k(tr.group_blocks(knl, "i_outer", 2), "k_outer", 3)
    for size in [(70, 33, 50), (5, 5, 3)]:
        inputs, exact = operands("float64", *size)
        assert_close(knl(queue, **inputs)[1][0], 2 * exact)


def test_batches_with_work_before_and_after(queue):
    knl = tr.make_kernel(
        "{[e, i, j, k]: 0<=e<count and 0<=i<7 and 1<=j<10 and 0<=k<5}",
        """
        <> t = sum(k, exp(a[e, i, k]) * b[k, j])
        c[e, i, j] = max(t + bias[j], 0) + c[e, i, j]
        """,
    )
    knl = tr.tile_product(knl, 8, 12, 4, item_rows=2, batch=4)
    rng = np.random.default_rng(0)
    a, b, bias, c = (rng.normal(size=shape) for shape in [(9, 7, 5), (5, 10), 10, (9, 7, 10)])
    want = c + np.maximum(np.exp(a) @ b + bias, 0) * (np.arange(10) > 0)
    assert_close(knl(queue, a=a, b=b, bias=bias, c=c)[1][0], want)


def test_a_summand_that_is_no_product(queue):
    knl = tr.make_kernel(BOX, "c[i, j] = sum(k, w[k]*(a[i, k] - b[k, j] + 1)**2)")
    knl = tr.tile_product(knl, 8, 8, 4, item_rows=2, item_columns=2, stages=2)
    inputs, _ = operands("float64", 11, 9, 7)
    w = np.arange(7.0)
    want = ((inputs["a"][:, :, None] - inputs["b"] + 1) ** 2 * w[:, None]).sum(axis=1)
    assert_close(knl(queue, w=w, **inputs)[1][0], want)


def by_hand(dtype, columns=2):
    knl = tr.split_iname(product(dtype), "i", 32, outer_tag="g.1")
    knl = tr.split_iname(knl, "j", 8 * columns, outer_tag="g.0")
    knl = tr.split_iname(knl, "i_inner", 8, outer_tag="ilp", inner_tag="l.1")
    knl = tr.split_iname(knl, "j_inner", columns, outer_tag="l.0", inner_tag="ilp")
    return tr.split_iname(knl, "k", 8)


def test_tensorize_a_schedule_written_by_hand():
    knl = tr.tensorize(by_hand("float64"), "k_inner")
    assert "mma.sync" in tr.runtime_source(knl, "sm_90")
    check_emulated(knl, "float64", SIZES)


def prefetched():
    knl = by_hand("float32")
    for array, sweep in [("a", "i_inner, k_inner"), ("b", "k_inner, j_inner")]:
        knl = tr.add_prefetch(knl, array, sweep, default_tag="l.auto")
    return tr.swizzle(tr.multi_buffer(knl, "a_fetch, b_fetch", 3), "a_fetch", 32)


def test_prefetches_become_asynchronous_copies():
    assert "cp.async" in tr.runtime_source(prefetched(), "sm_80")
    assert "cp.async" not in tr.runtime_source(prefetched(), "sm_75")
    check_emulated(prefetched(), "float32", SIZES)


def test_buffers_and_swizzles_on_every_device(queue):
    check_on(queue, prefetched(), "float32", SIZES)


@pytest.mark.parametrize(
    ("schedule", "target", "condition"),
    [
        (lambda: tr.tensorize(by_hand("float32"), "k_inner"), "sm_90", "float32"),
        (lambda: tr.tensorize(by_hand("float64"), "k_outer"), "sm_90", "constant multiple of 4"),
        (lambda: tr.tensorize(by_hand("float64", 3), "k_inner"), "sm_90", "2 columns"),
        (lambda: tr.tensorize(by_hand("float64"), "k_inner"), "sm_80", "needs sm_90"),
        (lambda: tr.tensorize(by_hand("float64"), "k_inner", "mma.m16n8k8.f46"), "sm_90", "k8.f64"),
        (lambda: tr.tile_product(product("float32"), rows=30), "sm_90", "cannot be cut"),
        (lambda: tr.tile_product(product("float64"), depth=128, stages=4), "sm_90", "local memory"),
        (lambda: tr.multi_buffer(product("float32"), "a"), "sm_90", "local memory"),
        (lambda: tr.split_k(product("float32"), "i", 2), "sm_90", "accumulator"),
    ],
)
def test_what_does_not_fit_is_named(schedule, target, condition):
    with pytest.raises(tr.Error, match=condition):
        tr.runtime_source(schedule(), target)


def split_cases(m, n, terms):
    """Operands that the tensor cores take, then some that they must leave to the plain path."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(m, terms)), rng.normal(size=(terms, n))
    along_sum = 10.0 ** rng.uniform(-12, 12, terms)
    yield "normal", a, b
    yield "rectified", np.maximum(a, 0) * (np.arange(m) > 0)[:, None], b
    yield "rows and columns scaled", a * 10.0 ** rng.uniform(-15, 15, (m, 1)), b * along_sum[:n]
    yield "cancelling", np.hstack([a, a]), np.vstack([b, -b])
    yield "tiny", a * 1e-25, b * 1e-10
    yield "huge", a * 1e30, b * 1e5
    yield "terms scaled", a * along_sum, b / along_sum[:, None]
    yield "subnormal", a * 1e-40, b * 1e30
    yield "diagonal", a, np.eye(terms, n) * b
    yield "not finite", np.where(a > 3, np.inf, a), np.where(b > 3.5, np.nan, b)


def check_split(multiply, size):
    for name, *pair in split_cases(*size):
        a, b = (np.ascontiguousarray(x, np.float32) for x in pair)
        with np.errstate(invalid="ignore"):
            exact, bound = a.astype(float) @ b, np.abs(a).astype(float) @ np.abs(b)
            plain = np.cumsum(a[:, :, None] * b, axis=1)[:, -1]
            got = multiply(a, b)
            errors = [np.nan_to_num(np.abs(c - exact) / bound).max() for c in (got, plain)]
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(got[~finite], exact[~finite], err_msg=name)
        assert np.isfinite(got[finite]).all(), name
        assert errors[0] <= (1 if name == "normal" else 4) * errors[1], name


def test_split_precision_on_every_device(queue):
    tile = dict(rows=16, columns=16, depth=8, item_rows=2, item_columns=2)
    knl = tr.split_precision(product("float32"), tile, tile)
    check_split(lambda a, b: knl(queue, a=a, b=b)[1][0], (70, 50, 330))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_split_precision_in_the_emulator(layout):
    halves = dict(depth=64, item_rows=2, item_columns=16, instruction="wgmma.m64k16.f16", stages=2)
    knl = tr.split_precision(product("float32", layout), halves, dict(rows=32, columns=32))
    assert "cp.async.bulk" in tr.runtime_source(knl, "sm_90")
    check_emulated(knl, "float32", [(40, 70, 260)], layout, tolerance=3e-7)


def test_split_precision_on_request(cuda_queue):
    knl = tr.set_options(product("float32"), matmul_precision="split")
    assert "split_precision" in tr.to_file_text(tr.auto_schedule(knl, "sm_90", m=256, n=256, l=704))
    check_split(lambda a, b: knl(cuda_queue, a=a, b=b)[1][0], (256, 256, 704))


@pytest.mark.parametrize("target", ["sm_70", "sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_automatic_schedule_uses_what_a_gpu_has(target, dtype):
    knl = tr.set_options(product(dtype), matmul_precision="split")
    source = tr.runtime_source(tr.auto_schedule(knl, target, m=4096, n=4096, l=4096), target)
    has_instruction = target != "sm_70" and (dtype != "float64" or target != "sm_75")
    assert ("mma" in source) == has_instruction
    assert ("wgmma" in source) == (target == "sm_90" and dtype != "float64")
    assert ("cp.async" in source) == (target in ("sm_80", "sm_90"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_automatic_schedule_for_an_opencl_gpu_has_no_cuda_instructions(dtype, tmp_path):
    # To auto_schedule, "opencl" is this machine's device; to the command, a typical GPU.
    path = tmp_path / "product.tr"
    tr.write_kernel_file(path, tr.set_options(product(dtype), matmul_precision="split"))
    emit = ["treadle", "emit", path, "--auto-schedule", "--target", "opencl"]
    source = subprocess.check_output(emit + [f"--param={size}=4096" for size in "mnl"], text=True)
    assert "__local" in source
    assert "mma" not in source and "cp.async" not in source


@pytest.mark.parametrize(
    ("dtype", "count", "m", "n", "terms"),
    [
        ("float32", 1000, 5, 7, 9),
        ("float64", 301, 19, 22, 45),
        ("float16", 77, 24, 17, 20),
        ("complex64", 50, 9, 30, 6),
        ("int32", 3, 100, 41, 333),
        ("float64", 1, 33, 70, 9001),
        ("float16", 2, 50, 90, 5000),
        ("float16", 1, 1530, 2100, 136),
        ("float32", 70000, 6, 40, 8),
    ],
)
def test_the_automatic_schedule_on_a_gpu(cuda_queue, dtype, count, m, n, terms):
    knl = tr.make_kernel(
        "{[e, i, j, k]: 0<=e<count and 0<=i<m and 0<=j<n and 0<=k<l}",
        "c[e, i, j] = sum(k, a[e, i, k]*b[e, k, j]) + bias[j]",
    )
    rng = np.random.default_rng(0)
    shapes = [(count, m, terms), (count, terms, n), n]
    a, b, bias = (rng.integers(-2, 3, shape).astype(dtype) for shape in shapes)
    want = a.astype(complex if dtype == "complex64" else float) @ b + bias
    np.testing.assert_array_equal(knl(cuda_queue, a=a, b=b, bias=bias)[1][0], want)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_packed_operands_in_the_emulator(layout):
    tile = dict(rows=64, columns=72, depth=64, item_rows=2, item_columns=18, stages=2)
    knl = tr.tile_product(
        product("float16", layout),
        instruction="wgmma.m64k16.f16",
        pack_left=True,
        pack_right=True,
        **tile,
    )
    check_emulated(knl, "float16", SIZES[1:], layout)


def test_only_treadles_own_launches_take_tensor_maps():
    knl = tiled("wgmma.m64k16.f16")["knl"]
    assert "cp.async.bulk.tensor" in tr.runtime_source(knl, "sm_90")
    assert "cp.async.bulk.tensor" not in tr.generate_code_v2(knl, "sm_90").device_code()


@pytest.mark.parametrize(
    "view",
    [np.s_[:, :], np.s_[3:, 8:-3], np.s_[::2, 1:], np.s_[::-1, :], np.s_[:, ::2]],
    ids=["whole", "inner", "unaligned", "reversed", "strided"],
)
def test_views_of_halves_on_a_gpu(cuda_queue, view):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (rows, 264)).astype(np.float16) for rows in (1400, 1100))
    x, y = (tr.array.to_device(cuda_queue, z)[view] for z in (a, b))
    knl = tr.make_kernel(BOX, "c[i, j] = sum(k, a[i, k]*b[j, k])")
    want = a[view].astype(np.float32) @ b[view].astype(np.float32).T
    np.testing.assert_array_equal(knl(cuda_queue, a=x, b=y)[1][0].get(), want)


def test_overlapping_rows_of_halves_on_a_gpu(cuda_queue):
    knl = tr.make_kernel(
        "{[i, j, k]: 0<=i<1500 and 0<=j<n and 0<=k<200}", "c[i, j] = sum(k, a[8*i + k]*b[k, j])"
    )
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [12192, (200, 1024)])
    rows = np.lib.stride_tricks.sliding_window_view(a.astype(np.float32), 200)[::8]
    np.testing.assert_array_equal(knl(cuda_queue, a=a, b=b)[1][0], rows @ b.astype(np.float32))


def test_an_update_on_tensor_cores_rounds_as_multiply_adds_do(cuda_queue):
    knl = tr.make_kernel(BOX, "c[i, j] = c[i, j] + a[i, k]*b[k, j]")
    knl = tr.add_dtypes(knl, {"a, b, c": np.float64})
    inputs, exact = operands("float64", 200, 150, 333)
    plain = tr.tile_product(knl)(cuda_queue, c=exact.copy(), **inputs)[1][0]
    np.testing.assert_array_equal(knl(cuda_queue, c=exact.copy(), **inputs)[1][0], plain)


def test_complex_parts_overflow_apart(queue):
    knl = tr.tile_product(product("complex64"), 4, 4, 4, 2, 2)
    a, b = np.array([[1e30]], np.complex64), np.array([[1 - 1e30j]], np.complex64)
    assert knl(queue, a=a, b=b)[1][0] == np.complex64(complex(1e30, -np.inf))


@pytest.mark.parametrize("precision", ["plain", "split"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("size", [(130, 131, 9001), (64, 64, 8192), (2049, 2051, 2047)])
def test_scratch_memory_stays_below_the_operands(precision, dtype, size):
    m, n, terms = size
    sizes = dict(m=m, n=n, l=terms)
    knl = tr.set_options(product(dtype), matmul_precision=precision)
    knl = tr.fix_parameters(tr.auto_schedule(knl, "sm_90", **sizes), **sizes)
    scratch = sum(
        np.prod(array.shape) * array.dtype.itemsize
        for array in knl.temporary_variables.values()
        if array.address_space == tr.AddressSpace.GLOBAL
    )
    assert scratch <= (m * terms + terms * n + m * n) * np.dtype(dtype).itemsize


def test_split_precision_of_a_batch_of_updates(queue):
    knl = tr.make_kernel(
        "{[e, i, j, k]: 0<=e<count and 0<=i<m and 0<=j<n and 0<=k<l}",
        "c[e, i, j] = c[e, i, j] - a[e, i, k]*b[k, j]",
    )
    tile = dict(rows=16, columns=16, depth=8, item_rows=2, item_columns=2)
    knl = tr.split_precision(tr.add_dtypes(knl, {"a, b, c": np.float32}), tile, tile)
    rng = np.random.default_rng(0)
    for terms in (20, 200):
        shapes = [(3, 20, terms), (terms, 9), (3, 20, 9)]
        a, b, c = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
        assert_close(knl(queue, a=a, b=b, c=c.copy())[1][0], c - a.astype(float) @ b, 1e-6)
