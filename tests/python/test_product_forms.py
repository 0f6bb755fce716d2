"""The usual ways to write a product all get its tiles, and keep their meaning."""

import cuda_emulator
import numpy as np
import pytest
import treadle as tr

BOX = "{[i, j, k, l]: 0<=i<m and 0<=j<n and 0<=k<p and 0<=l<q}"
LARGE = dict(m=2048, n=2048, p=2048, q=2048)
SHAPES = dict(a="mp", b="pn", c="mn", d="mp", e="pn", f="nq", g="mq")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


# The statements, how many products they hold, and the last array that they write.
FORMS = {
    "update": ("c[i, j] = c[i, j] + a[i, k]*b[k, j]", 1, lambda a, b, c: c + a @ b),
    "scaled, then updated in another order": (
        """
        for i
            c[i, j] = 2*c[i, j]  {id=scale}
            for k
                c[i, j] = c[i, j] - 3*a[i, k]*b[k, j]  {dep=scale}
            end
        end
        """,
        1,
        lambda a, b, c: 2 * c - 3 * a @ b,
    ),
    "accumulator": (
        """
        for i, j
            <> total = c[i, j]  {id=start}
            for k
                total = a[i, k]*b[k, j] + total  {id=add, dep=start}
            end
            c[i, j] = max(total, 0)  {dep=add}
        end
        """,
        1,
        lambda a, b, c: np.maximum(c + a @ b, 0),
    ),
    "term in a scalar": (
        "<> t = a[i, k]*b[k, j]\nc[i, j] = sum(k, t)",
        1,
        lambda a, b: a @ b,
    ),
    "blas": (
        "c[i, j] = 2*sum(k, a[i, k]*b[k, j]) + 3*c[i, j]",
        1,
        lambda a, b, c: 2 * a @ b + 3 * c,
    ),
    "sum used twice": (
        "c[i, j] = sum(k, a[i, k]*b[k, j]) if sum(k, a[i, k]*b[k, j]) > 0 else 0",
        1,
        lambda a, b: np.maximum(a @ b, 0),
    ),
    "two terms": (
        "c[i, j] = sum(k, a[i, k]*b[k, j] - e[k, j]*d[i, k])",
        1,
        lambda a, b, d, e: a @ b - d @ e,
    ),
    "two sums": (
        "c[i, j] = sum(k, a[i, k]*b[k, j]) + sum(k, d[i, k]*e[k, j])",
        2,
        lambda a, b, d, e: a @ b + d @ e,
    ),
    "gated": (
        "<> u = sum(k, a[i, k]*b[k, j])\n<> v = sum(k, a[i, k]*e[k, j])\nc[i, j] = u*tanh(v)",
        2,
        lambda a, b, e: a @ b * np.tanh(a @ e),
    ),
    "chain": (
        "<> t[i, j] = sum(k, a[i, k]*b[k, j])\ng[i, l] = sum(j, t[i, j]*f[j, l])",
        2,
        lambda a, b, f: a @ b @ f,
    ),
    "nested": (
        "g[i, l] = sum(j, sum(k, a[i, k]*b[k, j])*f[j, l])",
        2,
        lambda a, b, f: a @ b @ f,
    ),
    "distances": (
        "c[i, j] = sum(k, a[i, k]**2) + sum(k, b[k, j]**2) - 2*sum(k, a[i, k]*b[k, j])",
        1,
        lambda a, b: ((a[:, :, None] - b) ** 2).sum(axis=1),
    ),
    "attention": (
        """
        <> s[i, j] = exp(sum(k, a[i, k]*b[k, j])/8)
        <> z[i] = sum(j, s[i, j])
        g[i, l] = sum(j, s[i, j]*f[j, l])/z[i]
        """,
        2,
        lambda a, b, f: softmax(a @ b / 8) @ f,
    ),
}


def kernel_of(name, dtype=np.float64):
    text, _, reference = FORMS[name]
    domain = BOX if "l]" in text else "{[i, j, k]: 0<=i<m and 0<=j<n and 0<=k<p}"
    code = reference.__code__
    return tr.add_dtypes(
        tr.make_kernel(domain, text), dict.fromkeys(code.co_varnames[: code.co_argcount], dtype)
    )


def scheduled(knl, target):
    return tr.auto_schedule(knl, target, **{k: v for k, v in LARGE.items() if k in knl.arg_dict})


def case_of(name, **sizes):
    reference = FORMS[name][2]
    rng = np.random.default_rng(0)
    inputs = {
        v: rng.normal(size=[sizes[letter] for letter in SHAPES[v]])
        for v in reference.__code__.co_varnames[: reference.__code__.co_argcount]
    }
    return inputs, reference(**inputs)


@pytest.mark.parametrize("name", FORMS)
def test_each_product_gets_tiles(name):
    for target, step in [("cpu", "pack_panels"), ("sm_90", "tile_product")]:
        text = tr.to_file_text(scheduled(kernel_of(name), target))
        assert text.count(step) == FORMS[name][1], target


@pytest.mark.parametrize("name", FORMS)
def test_results_on_a_gpu(cuda_queue, name):
    for sizes in [dict(m=300, n=200, p=170, q=150), dict(m=1100, n=1030, p=129, q=1024)]:
        inputs, want = case_of(name, **sizes)
        np.testing.assert_allclose(kernel_of(name)(cuda_queue, **inputs)[1][0], want, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["scaled, then updated in another order", "accumulator", "attention"]
)
def test_results_on_the_cpu(cpu_queue, name):
    knl = scheduled(kernel_of(name), cpu_queue)
    for terms in (0, 1500):
        inputs, want = case_of(name, m=13, n=41, p=terms, q=9)
        np.testing.assert_allclose(knl(cpu_queue, **inputs)[1][0], want, atol=1e-9)


@pytest.mark.parametrize(
    ("transform", "options"), [(tr.tile_product, {}), (tr.pack_panels, {"row_tiles": 8})]
)
def test_an_update_keeps_its_order_and_its_type(queue, transform, options):
    knl = tr.make_kernel(
        "{[i, j, k]: 0<=i<m and 0<=j<n and 0<=k<p}", "c[i, j] = c[i, j] + a[i, k]*b[k, j]"
    )
    knl = tr.add_dtypes(knl, {"a, b": np.float32, "c": np.int32})
    knl = transform(knl, rows=4, depth=8, **options)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) / 2 for shape in [(5, 21), (21, 7)])
    want = c = rng.integers(-9, 9, (5, 7), np.int32)
    for k in range(21):
        want = (want + a[:, k, None] * b[k]).astype(np.int32)
    np.testing.assert_array_equal(knl(queue, a=a, b=b, c=c.copy())[1][0], want)


def test_a_sum_of_a_sum_is_one_product():
    knl = tr.make_kernel(BOX, "c[i, j] = sum(k, sum(l, a[i, k, l]*b[k, l, j]))")
    text = tr.to_file_text(scheduled(tr.add_dtypes(knl, {"a, b": np.float32}), "sm_90"))
    assert "tile_product" in text
    assert "separate_products" not in text


def test_products_in_a_loop_over_time(cpu_queue):
    knl = tr.make_kernel(
        "{[t, i, j, k]: 0<=t<3 and 0<=i,j,k<n}",
        """
        for t
            <> y[i, j] = sum(k, x[i, k]*b[k, j])  {id=product, dep=*}
            x[i, j] = y[i, j]/8  {dep=product, dup=i:j}
        end
        """,
    )
    knl = tr.auto_schedule(tr.add_dtypes(knl, {"x, b": np.float64}), cpu_queue, n=512)
    assert "pack_panels" in tr.to_file_text(knl)
    x, b = np.random.default_rng(0).normal(size=(2, 37, 37))
    np.testing.assert_allclose(knl(cpu_queue, x=x.copy(), b=b)[1][0], x @ b @ b @ b / 512)


def test_a_product_that_feeds_its_next_row_is_not_tiled(cpu_queue):
    knl = tr.make_kernel(
        "{[i, j, k, l]: 0<=i<m and 0<=j,k,l<n}",
        """
        for i
            <> y[j] = sum(k, x[i, k]*b[k, j])  {id=product, dep=*}
            x[i + 1, l] = y[l]/8  {dep=product}
        end
        """,
    )
    knl = tr.auto_schedule(tr.add_dtypes(knl, {"x, b": np.float64}), cpu_queue, m=512, n=512)
    x, b = np.random.default_rng(0).normal(size=(2, 9, 9))
    want = [x[0] @ np.linalg.matrix_power(b / 8, i) for i in range(9)]
    np.testing.assert_allclose(knl(cpu_queue, x=x, b=b)[1][0], want)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_tiles_over_two_loops_of_each_kind(dtype):
    spec = "acbd,dfce->abef"
    knl = tr.add_dtypes(tr.make_einsum(spec, ("x", "y")), {"x, y": dtype})
    knl = tr.tile_product(
        knl,
        rows=32,
        columns=32,
        depth=8,
        item_rows=2,
        stages=3,
        instruction="" if dtype is np.float32 else "mma.m16n8k4.f64",
        loops="a, b, e, f, c, d",
        inner_rows=8,
        inner_columns=4,
        inner_depth=4,
        pack_right=True,
    )
    knl = tr.split_k(knl, "c_outer", 2)
    sizes = dict(a=5, b=9, c=7, d=4, e=10, f=3)
    rng = np.random.default_rng(0)
    x, y = (
        rng.integers(-9, 9, [sizes[v] for v in part]).astype(dtype) for part in ("acbd", "dfce")
    )
    if dtype is np.complex128:
        x, y = x + 1j * x[::-1], y - 2j * y[::-1]
    out = np.empty([sizes[v] for v in "abef"], dtype)
    cuda_emulator.compile_kernel(knl)(
        x=x, y=y, out=out, **{f"N{v}": np.int32(size) for v, size in sizes.items()}
    )
    np.testing.assert_array_equal(out, np.einsum(spec, x, y))
