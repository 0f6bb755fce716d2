"""Contractions on the cpu device: `pack_panels`, and the automatic schedule that uses it."""

import numpy as np
import pytest
import treadle as tr

DOMAIN = "{[i,j,k]: 0<=i<m and 0<=j<n and 0<=k<p}"
SMALL = dict(lanes=4, vectors=2, rows=3, panels=2, row_tiles=4, depth=5)
RNG = np.random.default_rng(0)


def product(body="c[i, j] = sum(k, a[i, k]*b[k, j])", domain=DOMAIN):
    return tr.set_options(tr.make_kernel(domain, body), return_dict=True)


@pytest.mark.parametrize("options", [{}, dict(pack_right=False), dict(pack_left=3)])
def test_every_edge_of_tiles_blocks_and_passes(cpu_queue, options):
    knl = tr.pack_panels(product(), **SMALL, **options)
    for m, n, p in [(1, 1, 1), (12, 16, 5), (13, 21, 10), (26, 35, 14), (5, 9, 0), (0, 3, 2)]:
        a, b = RNG.random((m, p)), RNG.random((p, n))
        np.testing.assert_allclose(knl(cpu_queue, a=a, b=b)[1]["c"], a @ b)


def test_fused_work_on_transposed_operands(cpu_queue):
    body = """
        <> t = sum(k, 2*a[k, i] * (b[j, k] + 1)) + bias[j]
        c[i, j] = max(t, 0) + 3*c[i, j]
    """
    knl = tr.pack_panels(product(f"for i, j\n{body}\nend"), **SMALL, pack_left=2)
    a, b, c, bias = (RNG.normal(size=shape) for shape in [(11, 14), (19, 11), (14, 19), 19])
    want = np.maximum(2 * a.T @ (b.T + 1) + bias, 0) + 3 * c
    np.testing.assert_allclose(knl(cpu_queue, a=a, b=b, c=c, bias=bias)[1]["c"], want)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int32])
def test_the_automatic_schedule_packs_panels(cpu_queue, dtype):
    knl = tr.add_dtypes(product(), {"a,b": dtype})
    assert "right_panels" in str(tr.auto_schedule(knl, cpu_queue, m=300, n=300, p=300))
    a, b = (RNG.integers(-9, 9, shape).astype(dtype) for shape in [(131, 140), (140, 150)])
    a = a * (1 + 2j) if dtype is np.complex128 else a
    np.testing.assert_array_equal(knl(cpu_queue, a=a, b=b)[1]["c"], a @ b)


@pytest.mark.parametrize("pack_left", [0, 2])
def test_several_loops_of_each_kind(cpu_queue, pack_left):
    spec = "zacbd,zdfce->zabef"
    blocks = dict(outer_rows=2, outer_columns=3, outer_depth=2, pack_left=pack_left)
    knl = tr.pack_panels(tr.make_einsum(spec, ("x", "y")), **SMALL, **blocks)
    for c, d in [(1, 1), (4, 7), (5, 10), (0, 3)]:
        x, y = RNG.random((2, 3, c, 14, d)), RNG.random((2, d, 19, c, 4))
        np.testing.assert_allclose(knl(cpu_queue, x=x, y=y)[1][0], np.einsum(spec, x, y))


def test_batches_with_shifted_loops(cpu_queue):
    knl = product(
        "c[e, i - 1, j] = sum(k, a[e, i, k - 2]*b[e, k - 2, j])",
        "{[e,i,j,k]: 0<=e<count and 1<=i<8 and 0<=j<12 and 2<=k<11}",
    )
    knl = tr.stream_stores(tr.pack_panels(knl, lanes=8, pack_right=False, prefetch=2), "c")
    a, b = RNG.random((5, 8, 9)), RNG.random((5, 9, 12))
    np.testing.assert_allclose(knl(cpu_queue, a=a, b=b)[1]["c"], a[:, 1:] @ b)


@pytest.mark.parametrize(
    ("body", "domain"),
    [
        ("c[i] = sum(k, a[i, k]*b[k])", "{[i,k]: 0<=i,k<n}"),
        ("c[i, j] = sum(k, c[i, k]*b[k, j])", "{[i,j,k]: 0<=i,j,k<n}"),
        ("c[i, j] = sum(k, a[i, k]*b[k, j])", "{[i,j,k]: 0<=i,j<n and 0<=k<=i}"),
        ("c[i + j] = sum(k, a[i, k]*b[k, j])", DOMAIN),
    ],
)
def test_other_kernels_are_refused(body, domain):
    with pytest.raises(tr.Error, match="not one contraction"):
        tr.pack_panels(product(body, domain))


def test_parts_of_a_long_sum(cpu_queue):
    body = "<> t = sum(k, a[i, k]*b[k, j])\nc[i, j] = max(t, 0) + c[i, j]"
    knl = tr.pack_panels(product(body), **SMALL, parts=3)
    for p in (0, 4, 15, 47):
        a, b, c = (RNG.normal(size=shape) for shape in [(7, p), (p, 19), (7, 19)])
        want = np.maximum(a @ b, 0) + c
        np.testing.assert_allclose(knl(cpu_queue, a=a, b=b, c=c)[1]["c"], want)


def test_a_convolution_layer_with_any_channels(cpu_queue):
    knl = product(
        "y[o, i, j] = sum((c, r, s), w[o, c, r, s]*x[c, i + r, j + s])",
        "{[o,i,j,c,r,s]: 0<=o<maps and 0<=i,j<n and 0<=c<channels and 0<=r,s<3}",
    )
    knl = tr.pack_panels(knl, **SMALL, third_depth=4)
    w, x = RNG.random((5, 9, 3, 3)), RNG.random((9, 13, 13))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
    want = np.einsum("ocrs,cijrs->oij", w, windows)
    np.testing.assert_allclose(knl(cpu_queue, w=w, x=x)[1]["y"], want)


def test_sums_of_halves_are_kept_in_float32(cpu_queue):
    a, b = np.ones((9, 3000), np.float16), np.ones((3000, 20), np.float16)
    np.testing.assert_array_equal(product()(cpu_queue, a=a, b=b)[1]["c"], 3000)
