"""Realistic kernels with realistic schedules, for the benchmark and the tests.

Every workload is a function of the module ``lp`` (treadle or loopy)
and returns ``(unscheduled, scheduled, make_inputs, reference)``:

    inputs = make_inputs(np.random.default_rng(0))    # keyword arguments
    _, outputs = scheduled(queue, **inputs)           # dict: name -> array
    check(outputs, reference(inputs))

Only the string-based API is used, and argument types are fixed, so code can be
generated without a call. ``reference`` leaves its inputs alone. No kernel
writes to an input except ``histogram``, which adds to ``hist``.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

f32, f64, i32 = np.float32, np.float64, np.int32

Arrays = dict[str, Any]
Workload = tuple[Any, Any, Callable[[Generator], Arrays], Callable[[Arrays], Arrays]]


def _kernel(
    lp: Any, name: str, domains: Any, body: Any, args: list[Any], dtypes: Any = None, **kwargs: Any
) -> Any:
    knl = lp.make_kernel(domains, body, args, name=name, lang_version=(2018, 2), **kwargs)
    if dtypes:
        knl = lp.add_dtypes(knl, dtypes)
    return lp.set_options(knl, return_dict=True)


def check(outputs: Mapping[str, Any], expected: Arrays) -> None:
    """Integers must be equal; floats close, relative to the largest entry."""
    for name, want in expected.items():
        got = np.asarray(outputs[name])
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        tol = {"float32": 1e-4, "float64": 1e-11}.get(want.dtype.name, 0)
        assert np.abs(got - want).max() <= tol * np.abs(want).max(), name


def axpy(lp: Any, variant: str, n: int = 3145182, prioritize: bool = True) -> Workload:
    """z = a x + b y. No block size divides n, so the last block is partial."""
    knl = _kernel(
        lp,
        "axpy",
        "[n] -> {[i]: 0<=i<n}",
        "z[i] = a*x[i] + b*y[i]",
        [
            lp.ValueArg("a", f32),
            lp.GlobalArg("x", f32, shape="n,"),
            lp.ValueArg("b", f32),
            lp.GlobalArg("y", f32, shape="n,"),
            lp.GlobalArg("z", f32, shape="n,"),
            lp.ValueArg("n", i32, approximately=n),
        ],
        assumptions="n>=1",
    )
    if variant == "cpu":
        s = lp.split_iname(knl, "i", 16 * 4096, outer_tag="g.0", slabs=(0, 1))
        s = lp.split_iname(s, "i_inner", 16, inner_tag="unr")
        if prioritize:  # without it loopy 2025.2 nests the unrolled loop outermost
            s = lp.prioritize_loops(s, "i_inner_outer,i_inner_inner")
    else:
        s = lp.split_iname(knl, "i", 4 * 256, outer_tag="g.0", slabs=(0, 1))
        s = lp.split_iname(s, "i_inner", 256, outer_tag="unr", inner_tag="l.0")

    def make_inputs(rng: Generator) -> Arrays:
        return dict(a=f32(5), x=rng.random(n, f32), b=f32(7), y=rng.random(n, f32))

    return knl, s, make_inputs, lambda d: {"z": d["a"] * d["x"] + d["b"] * d["y"]}


def transpose(lp: Any, n: int = 2000, m: int = 1500) -> Workload:
    """Rectangular transpose through a 16x16 tile of local memory."""
    knl = _kernel(
        lp,
        "transpose",
        "{[r,c]: 0<=r<n and 0<=c<m}",
        "at[c, r] = a[r, c]",
        ["..."],
        {"a": f32},
        assumptions="n,m>=1",
    )
    s = lp.split_iname(knl, "r", 16, outer_tag="g.0", inner_tag="l.0")
    s = lp.split_iname(s, "c", 16, outer_tag="g.1", inner_tag="l.1")
    s = lp.add_prefetch(s, "a", ["r_inner", "c_inner"], default_tag="l.auto")
    return (knl, s, lambda rng: {"a": rng.random((n, m), f32)}, lambda d: {"at": d["a"].T})


def matmul(lp: Any, prefetch: bool, n: int = 512) -> Workload:
    """MAGMA-style SGEMM: 64x64 per group, a 4x4 register tile per work item."""
    knl = _kernel(
        lp,
        "matmul",
        f"{{[i,j,k]: 0<=i,j,k<{n}}}",
        "c[i, j] = sum(k, a[i, k]*b[k, j])",
        [lp.GlobalArg(v, f32, shape=(n, n), order="C") for v in "abc"],
    )
    s = knl
    for axis, v in enumerate("ij"):
        s = lp.split_iname(s, v, 64, outer_tag=f"g.{axis}")
        s = lp.split_iname(s, f"{v}_inner", 4, outer_tag=f"l.{axis}", inner_tag="ilp")
    s = lp.split_iname(s, "k", 16)
    if prefetch:  # must come before k_inner is split away
        for array, v in ("ai", "bj"):
            s = lp.add_prefetch(
                s,
                array,
                ["k_inner", f"{v}_inner_inner", f"{v}_inner_outer"],
                fetch_outer_inames="i_outer,j_outer,k_outer",
                default_tag="l.auto",
            )
    s = lp.split_iname(s, "k_inner", 8, outer_tag="unr")
    return (
        knl,
        s,
        lambda rng: {v: rng.random((n, n), f32) for v in "ab"},
        lambda d: {"c": d["a"] @ d["b"]},
    )


def stencil3d(lp: Any, n: int = 150) -> Workload:
    """7-point Laplacian; each group stages a tile and its halo in local memory."""
    knl = _kernel(
        lp,
        "stencil3d",
        "{[i,j,k]: 0<=i,j,k<n}",
        """
        lap[i,j,k] = (u[i,j+1,k+1] + u[i+2,j+1,k+1] + u[i+1,j,k+1] + u[i+1,j+2,k+1]
                      + u[i+1,j+1,k] + u[i+1,j+1,k+2] - 6*u[i+1,j+1,k+1])
        """,
        ["..."],
        {"u": f64},
        assumptions="n>=1",
    )
    s = knl
    for axis, (v, size) in enumerate([("k", 16), ("j", 4), ("i", 4)]):
        s = lp.split_iname(s, v, size, outer_tag=f"g.{axis}", inner_tag=f"l.{axis}")
    s = lp.add_prefetch(
        s, "u", ["i_inner", "j_inner", "k_inner"], fetch_bounding_box=True, default_tag="l.auto"
    )

    def reference(d: Arrays) -> Arrays:
        u = d["u"]
        lap = sum(np.roll(u, by, axis) for by in (-1, 1) for axis in range(3)) - 6 * u
        return {"lap": lap[1:-1, 1:-1, 1:-1]}

    return knl, s, lambda rng: {"u": rng.random((n + 2,) * 3)}, reference


def nbody(lp: Any, n: int = 3000) -> Workload:
    """Softened all-pairs potential; sources are staged 128 at a time."""
    knl = _kernel(
        lp,
        "nbody",
        "{[t,s,d]: 0<=t,s<n and 0<=d<3}",
        """
        gap(p, q, axis) := tgt[p, axis] - src[q, axis]
        pot[t] = sum(s, mass[s] / sqrt(eps + sum(d, gap(t, s, d)**2)))
        """,
        ["..."],
        {"tgt,src,mass,eps": f32},
        assumptions="n>=1",
    )
    s = lp.expand_subst(knl)
    s = lp.split_iname(s, "t", 128, outer_tag="g.0", inner_tag="l.0")
    s = lp.split_iname(s, "s", 128)
    for array, sweep in [("src", ["s_inner", "d"]), ("mass", ["s_inner"])]:
        s = lp.add_prefetch(
            s, array, sweep, default_tag="l.auto", fetch_outer_inames="t_outer,s_outer"
        )
    s = lp.tag_inames(s, "d:unr")
    s = lp.prioritize_loops(s, "s_outer,s_inner")

    def make_inputs(rng: Generator) -> Arrays:
        return dict(
            tgt=rng.random((n, 3), f32),
            src=rng.random((n, 3), f32),
            mass=rng.random(n, f32),
            eps=f32(0.01),
        )

    def reference(d: Arrays) -> Arrays:
        r2 = sum((d["tgt"][:, None, a] - d["src"][:, a]) ** 2 for a in range(3))
        return {"pot": (d["mass"] / np.sqrt(d["eps"] + r2)).sum(axis=1)}

    return knl, s, make_inputs, reference


def dg_volume(lp: Any, nel: int = 20001, nodes: int = 20) -> Workload:
    """Nodal DG gradient on affine cubic tetrahedra, 8 elements per group."""
    knl = _kernel(
        lp,
        "dg_volume",
        "{[e,i,j,x]: 0<=e<nel and 0<=i,j<Np and 0<=x<3}",
        """
        for e, i
            <> ur = simul_reduce(sum, j, D[0, i, j]*u[e, j])
            <> us = simul_reduce(sum, j, D[1, i, j]*u[e, j])
            <> ut = simul_reduce(sum, j, D[2, i, j]*u[e, j])
            for x
                grad[x, e, i] = J[e, 0, x]*ur + J[e, 1, x]*us + J[e, 2, x]*ut
            end
        end
        """,
        ["..."],
        {"D,u,J": f64},
        assumptions="nel>=1",
    )
    knl = lp.fix_parameters(knl, Np=nodes)
    s = lp.split_iname(knl, "e", 8, outer_tag="g.0", inner_tag="l.1")
    s = lp.tag_inames(s, "i:l.0, x:unr")
    s = lp.add_prefetch(
        s, "u", ["e_inner", "j"], default_tag="l.auto", fetch_outer_inames="e_outer"
    )

    def make_inputs(rng: Generator) -> Arrays:
        return dict(
            D=rng.normal(size=(3, nodes, nodes)),
            u=rng.random((nel, nodes)),
            J=rng.normal(size=(nel, 3, 3)),
        )

    return (
        knl,
        s,
        make_inputs,
        lambda d: {"grad": np.einsum("erx,rij,ej->xei", d["J"], d["D"], d["u"], optimize=True)},
    )


def sem_laplacian(lp: Any, nel: int = 4000, p: int = 8) -> Workload:
    """2D spectral-element stiffness action; fluxes are computed once per element."""
    knl = _kernel(
        lp,
        "sem_laplacian",
        f"{{[e,i,j,m,o,q,r]: 0<=e<nel and 0<=i,j,m,o,q,r<{p}}}",
        """
        mix(g, a, b, c) := G[g, e, a, b]*D[a, c]*u[e, c, b] + G[g+1, e, a, b]*D[b, c]*u[e, a, c]
        flux_r(a, b) := sum(q, mix(0, a, b, q))
        flux_s(a, b) := sum(r, mix(1, a, b, r))
        Au[e, i, j] = sum(m, D[m, i]*flux_r(m, j)) + sum(o, D[o, j]*flux_s(i, o))
        """,
        ["..."],
        {"D,u,G": f64},
        assumptions="nel>=1",
    )
    s = lp.tag_inames(knl, "e:g.0, i:l.1, j:l.0")
    for rule, sweep in [("flux_r", "m,j"), ("flux_s", "i,o")]:
        s = lp.precompute(
            s,
            rule,
            sweep,
            precompute_inames="pa,pb",
            default_tag=None,
            temporary_address_space=lp.AddressSpace.LOCAL,
        )
    s = lp.tag_inames(s, "pa:l.1, pb:l.0")

    def make_inputs(rng: Generator) -> Arrays:
        return dict(
            D=rng.normal(size=(p, p)), u=rng.random((nel, p, p)), G=rng.random((3, nel, p, p))
        )

    def reference(d: Arrays) -> Arrays:
        D, u, G = d["D"], d["u"], d["G"]
        ur, us = D @ u, u @ D.T
        return {"Au": D.T @ (G[0] * ur + G[1] * us) + (G[1] * ur + G[2] * us) @ D}

    return knl, s, make_inputs, reference


def spmv_csr(lp: Any, n: int = 200000) -> Workload:
    """CSR matrix times vector. Loop bounds come from data; some rows are empty."""
    knl = _kernel(
        lp,
        "spmv_csr",
        ["{[row]: 0<=row<n}", "{[nz]: lo<=nz<hi}"],
        """
        for row
            <> lo = rowptr[row]
            <> hi = rowptr[row + 1]
            y[row] = sum(nz, val[nz]*x[col[nz]])
        end
        """,
        [
            lp.GlobalArg("val", f64, shape="nnz"),
            lp.GlobalArg("col", i32, shape="nnz"),
            lp.GlobalArg("x", f64, shape="n"),
            lp.ValueArg("nnz", i32),
            "...",
        ],
        {"rowptr": i32},
        assumptions="n>=1",
    )
    s = lp.split_iname(knl, "row", 128, outer_tag="g.0", inner_tag="l.0")

    def make_inputs(rng: Generator) -> Arrays:
        rowptr = np.r_[0, rng.integers(0, 21, n).cumsum()].astype(i32)
        return dict(
            rowptr=rowptr,
            col=rng.integers(0, n, rowptr[-1], i32),
            val=rng.normal(size=rowptr[-1]),
            x=rng.random(n),
        )

    def reference(d: Arrays) -> Arrays:
        rows = np.repeat(np.arange(n), np.diff(d["rowptr"]))
        return {"y": np.bincount(rows, d["val"] * d["x"][d["col"]], minlength=n)}

    return knl, s, make_inputs, reference


def histogram(lp: Any, n: int = 1000003, bins: int = 256) -> Workload:
    """Atomic increments at data-dependent addresses."""
    knl = _kernel(
        lp,
        "histogram",
        "{[i]: 0<=i<n}",
        "hist[key[i]] = hist[key[i]] + 1  {atomic}",
        [lp.GlobalArg("hist", i32, shape=(bins,), for_atomic=True), "..."],
        {"key": i32},
        assumptions="n>=1",
    )
    s = lp.split_iname(knl, "i", 256, outer_tag="g.0", inner_tag="l.0")

    def make_inputs(rng: Generator) -> Arrays:
        return dict(key=rng.integers(0, bins, n, i32), hist=np.zeros(bins, i32))

    return (
        knl,
        s,
        make_inputs,
        lambda d: {"hist": d["hist"] + np.bincount(d["key"], minlength=bins).astype(i32)},
    )


def two_stage_reduction(
    lp: Any, n: int = 4000037, groups: int = 64, chunk: int = 65536
) -> Workload:
    """Dot product: a tree reduction per group, a global barrier, a final sum."""
    assert n <= groups * chunk
    knl = _kernel(
        lp,
        "two_stage_reduction",
        [f"{{[g,i]: 0<=g<{groups} and 0<=i<{chunk}}}", f"{{[h]: 0<=h<{groups}}}"],
        f"""
        at(p, q) := {chunk}*p + q
        part[g] = sum(i, x[at(g, i)]*y[at(g, i)] if at(g, i) < n else 0)  {{id=stage1}}
        ... gbarrier  {{id=sync, dep=stage1}}
        total[0] = sum(h, part[h])  {{dep=sync}}
        """,
        [
            lp.GlobalArg("x,y", f64, shape="n"),
            lp.ValueArg("n", i32),
            lp.TemporaryVariable(
                "part", f64, shape=(groups,), address_space=lp.AddressSpace.GLOBAL
            ),
            "...",
        ],
    )
    s = lp.split_iname(knl, "i", 64, inner_tag="l.0")
    s = lp.split_reduction_outward(s, "i_inner")
    s = lp.tag_inames(s, "g:g.0")
    return (
        knl,
        s,
        lambda rng: {v: rng.random(n) for v in "xy"},
        lambda d: {"total": np.array([d["x"] @ d["y"]])},
    )


def scan(lp: Any, rows: int = 2000, width: int = 256) -> Workload:
    """Row-wise prefix sums: quadratic as written, a parallel scan once scheduled."""
    knl = _kernel(
        lp,
        "scan",
        f"{{[r,i,j]: 0<=r<rows and 0<=i<{width} and 0<=j<=i}}",
        "out[r, i] = sum(j, a[r, j])",
        ["..."],
        {"a": i32},
        assumptions="rows>=1",
    )
    s = lp.tag_inames(knl, "r:g.0, i:l.0")
    s = lp.realize_reduction(s, force_scan=True, force_outer_iname_for_scan="i")
    return (
        knl,
        s,
        lambda rng: {"a": rng.integers(-9, 10, (rows, width), i32)},
        lambda d: {"out": d["a"].cumsum(axis=1, dtype=i32)},
    )


def fem_like(
    lp: Any, statements: int = 500, nel: int = 2000, nq: int = 6, nb: int = 10
) -> Workload:
    """What a form compiler emits: a long run of scalars in a quadrature loop."""
    pick = np.random.default_rng(1)
    exprs = [f"coef[e, {k}]*w[q]" for k in range(8)]
    for k in range(8, statements - 2):  # averages and products stay inside [0, 1]
        a, b = pick.integers(0, k, 2)
        exprs.append(
            [f"0.5*(t{k - 1} + t{a})", f"0.75*t{k - 1} + 0.25*t{a}*t{b}", f"1 - t{k - 1}*t{a}"][
                k % 3
            ]
        )
    last = f"t{len(exprs) - 1}"
    body = [
        "for e",
        "A[e, i0, j0] = 0  {id=zero}",
        "for q",
        *(f"<> t{k} = {expr}" for k, expr in enumerate(exprs)),
        "for i, j",
        f"A[e, i, j] = A[e, i, j] + {last}*phi[q, i]*phi[q, j]  {{dep=zero}}",
        "end",
        "end",
        "end",
    ]
    knl = _kernel(
        lp,
        "fem_like",
        [
            "{[e]: 0<=e<nel}",
            f"{{[q]: 0<=q<{nq}}}",
            f"{{[i,j]: 0<=i,j<{nb}}}",
            f"{{[i0,j0]: 0<=i0,j0<{nb}}}",
        ],
        "\n".join(body),
        [lp.GlobalArg("A", f64, shape=lp.auto, is_input=False), "..."],
        {"coef,w,phi": f64},
        assumptions="nel>=1",
    )
    knl = lp.prioritize_loops(lp.prioritize_loops(knl, "e,q,i,j"), "e,i0,j0")
    s = lp.split_iname(knl, "e", 32, outer_tag="g.0", inner_tag="l.0")

    def make_inputs(rng: Generator) -> Arrays:
        return dict(coef=rng.random((nel, 8)), w=rng.random(nq), phi=rng.random((nq, nb)))

    def reference(d: Arrays) -> Arrays:
        env = dict(d, e=np.arange(nel)[:, None], q=np.arange(nq))
        for k, expr in enumerate(exprs):
            env[f"t{k}"] = eval(expr, {}, env)
        return {"A": np.einsum("eq,qi,qj->eij", env[last], d["phi"], d["phi"])}

    return knl, s, make_inputs, reference


def array_chain(lp: Any, statements: int = 200, n: int = 10000) -> Workload:
    """What a lazy array front end emits: a loop domain and an array per operation.

    Each step reads a neighbour, so the parallel version needs global barriers.
    """
    names = ["x", *(f"v{k}" for k in range(1, statements)), "out"]
    body = [
        f"{dst}[i{k}] = 0.5*({src}[i{k}] + {src}[(i{k} + 1) % {n}]) + 0.01*x[i{k}]  {{id=s{k}}}"
        for k, (src, dst) in enumerate(pairwise(names))
    ]
    knl = _kernel(
        lp,
        "array_chain",
        [f"{{[i{k}]: 0<=i{k}<{n}}}" for k in range(statements)],
        body,
        [
            lp.GlobalArg("x,out", f64, shape=(n,)),
            *(
                lp.TemporaryVariable(v, f64, shape=(n,), address_space=lp.AddressSpace.GLOBAL)
                for v in names[1:-1]
            ),
        ],
    )
    s = knl
    for k in range(statements):
        s = lp.split_iname(s, f"i{k}", 128, outer_tag="g.0", inner_tag="l.0")
        if k:
            s = lp.add_barrier(s, f"id:s{k - 1}", f"id:s{k}")

    def reference(d: Arrays) -> Arrays:
        v = d["x"]
        for _ in range(statements):
            v = 0.5 * (v + np.roll(v, -1)) + 0.01 * d["x"]
        return {"out": v}

    return knl, s, lambda rng: {"x": rng.random(n)}, reference


WORKLOADS: dict[str, Callable[..., Workload]] = {
    "axpy_cpu": partial(axpy, variant="cpu"),
    "axpy_gpu": partial(axpy, variant="gpu"),
    "transpose": transpose,
    "matmul": partial(matmul, prefetch=False),
    "matmul_prefetch": partial(matmul, prefetch=True),
    **{
        f.__name__: f
        for f in (
            stencil3d,
            nbody,
            dg_volume,
            sem_laplacian,
            spmv_csr,
            histogram,
            two_stage_reduction,
            scan,
            fem_like,
            array_chain,
        )
    },
}
