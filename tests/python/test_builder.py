"""Kernels from objects: the builder, inspection and copies, user functions, and loopy's own."""

import inspect
import warnings

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal
from treadle import builder as expr

from bench.workloads import WORKLOADS, check

LINE = "{[i]: 0 <= i < n}"


def test_the_builder_makes_what_the_text_does():
    builder = tr.KernelBuilder(name="rows")
    n, a, y = map(tr.variable, "nay")
    i, j = builder.add_loop("i", 0, n), builder.add_loop("j", 0, 3)
    x = builder.declare(tr.GlobalArg("x", np.float32, shape=3))
    square = builder.add_rule("square", ["v"], tr.variable("v") ** 2)
    with builder.begin_for(i):
        t = builder.define(tr.variable("t"), expr.sum(j, square(a[i, j]) * x[j]))
        with builder.begin_if((t > 1).and_(i.ne(0))), builder.begin_with(tags=["out"]):
            builder.assign(y[i], np.float32(2) * expr.call("sqrt", t) - 1, id="root")
    text = """
        square(v) := v**2
        for i
            <> t = sum(j, square(a[i, j])*x[j])
            y[i] = 2.0f*sqrt(t) - 1  {id=root, tags=out, if=t > 1 and i != 0}
        end
    """
    declared = [tr.GlobalArg("x", np.float32, shape=3), ...]
    assert builder.build() == tr.make_kernel(
        [LINE, "{[j]: 0 <= j < 3}"], text, declared, name="rows"
    )


def test_the_builder_refuses_what_python_would_get_wrong():
    i = tr.variable("i")
    with pytest.raises(tr.Error, match="and_"):
        _ = 0 < i < 4
    builder = tr.KernelBuilder()
    builder.add_loop("i", 0, tr.variable("n") * tr.variable("m"))
    with pytest.raises(tr.Error, match="affine"):
        builder.build()


def test_inspection():
    knl = tr.make_kernel(LINE, ["<float32> t = a[i + 1] {id=load}", "b[i] = t"], name="shift")
    knl = tr.split_iname(knl, "i", 4, inner_tag="l.0")
    assert knl["shift"] == knl.default_entrypoint == knl
    assert knl.all_inames() == {"i_outer", "i_inner"} and knl.iname_tags("i_inner") == {"l.0"}
    assert knl.arg_dict["a"].shape == (tr.variable("n") + 1,) and knl.arg_dict["a"].dtype is None
    assert knl.temporary_variables["t"].dtype == tr.to_loopy_type(np.float32)
    assert [(a.is_input, a.is_output) for a in knl.args[:2]] == [(True, False), (False, True)]
    assert knl.instructions[1].depends_on == {"load"}
    assert knl.get_written_variables() == {"t", "b"} and knl.all_params() == {"n"}
    assert "i_inner: l.0" in str(knl) and "b[4*i_outer + i_inner] = t" in str(knl)
    assert '"load" -> "insn"' in tr.get_dot_dependency_graph(knl)
    assert "inner_length" in inspect.signature(tr.split_iname).parameters


def test_copies_keep_the_schedule(cpu_queue):
    knl = tr.split_iname(tr.make_kernel(LINE, "b[i] = a[i]"), "i", 4, outer_tag="g.0")
    assert knl.copy(instructions=knl.instructions, args=knl.args, domains=knl.domains) == knl
    changed = tr.map_instructions(knl, "writes:b", lambda s: s.copy(expression=3 * s.expression))
    changed = changed.copy(name="thrice", args=[a.copy(dtype=np.int32) for a in changed.args])
    assert changed.name == "thrice" and changed.iname_tags("i_outer") == {"g.0"}
    assert_array_equal(changed(cpu_queue, a=np.arange(6, dtype=np.int32))[1][0], 3 * np.arange(6))
    assert "__global__" in tr.generate_code_v2(changed.copy(target=tr.CudaTarget())).device_code()


def test_global_barriers_are_listed_in_order():
    text = ["a = 1 {id=a}", "... gbarrier {id=one}", "... gbarrier {id=two}", "b = 2 {id=b}"]
    knl = tr.make_kernel([], text, seq_dependencies=True)
    assert tr.get_global_barrier_order(knl) == ("one", "two")
    assert [tr.find_most_recent_global_barrier(knl, name) for name in ("a", "two", "b")] == [
        None,
        "one",
        "two",
    ]


def test_loopys_module_names_are_found():
    from treadle.kernel.data import GlobalArg
    from treadle.target.c import CTarget
    from treadle.transform.iname import split_iname

    assert (GlobalArg, CTarget, split_iname) == (tr.GlobalArg, tr.CTarget, tr.split_iname)


def test_a_function_of_the_users(queue):
    knl = tr.make_kernel(LINE, "out[i] = cube(x[i]) + cube(i)")
    knl = tr.register_function(
        knl, "cube", [np.float32], np.float32, "float cube(float x) { return x*x*x; }"
    )
    x = np.linspace(0, 1, 37, dtype=np.float32)
    assert_allclose(knl(queue, x=x)[1][0], x**3 + np.arange(37) ** 3, rtol=1e-6)


@pytest.fixture
def lp():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield pytest.importorskip("loopy")


@pytest.mark.parametrize(
    "name, sizes",
    [
        ("axpy_gpu", {"n": 3000}),
        ("matmul_prefetch", {"n": 128}),
        ("sem_laplacian", {"nel": 5}),
        ("spmv_csr", {"n": 300}),
        ("histogram", {"n": 1000}),
        ("two_stage_reduction", {"n": 5000}),
    ],
)
def test_from_loopy_keeps_a_schedule(lp, cpu_queue, name, sizes):
    _, scheduled, make_inputs, reference = WORKLOADS[name](lp, **sizes)
    knl = tr.from_loopy(scheduled)
    inputs = make_inputs(np.random.default_rng(0))
    expected = reference(inputs)
    check(knl(cpu_queue, **inputs)[1], expected)
    assert {"g.0"} in [loop.tags for loop in knl.inames.values()]


def test_from_loopy_takes_objects_layouts_and_callees(lp, cpu_queue):
    import islpy
    from loopy.symbolic import Reduction, TypeCast
    from pymbolic import primitives as p

    a, i, j = map(p.Variable, "aij")
    largest = Reduction("max", ("j",), p.If(p.Comparison(j, "<", 2), a[i, j], -a[i, j]))
    twice = lp.make_function("{[k]: 0 <= k < 3}", "y[k] = 2*x[k]", name="twice")
    t_unit = lp.make_kernel(
        [islpy.BasicSet("{[i, j]: 0 <= i < 3 and 0 <= j < 4}")],
        [lp.Assignment(p.Variable("t")[i], TypeCast(np.float32, largest)), "out[:] = twice(t[:])"],
        [
            lp.GlobalArg("a", np.float64, shape=(3, 4), order="F"),
            lp.GlobalArg("out", np.float32, shape=(3,)),
            lp.TemporaryVariable("t", shape=(3,)),
        ],
        lang_version=(2018, 2),
    )
    values = np.asfortranarray(np.random.default_rng(0).normal(size=(3, 4)))
    for given in (lp.merge([t_unit, twice]), lp.infer_unknown_types(lp.merge([t_unit, twice]))):
        knl = tr.from_loopy(given)
        assert knl.arg_dict["a"].dim_tags == "N0, N1"
        want = 2 * (values * [1, 1, -1, -1]).max(axis=1).astype(np.float32)
        assert_array_equal(knl(cpu_queue, a=values)[1][0], want)


def test_from_loopy_names_what_it_cannot_carry(lp):
    t_unit = lp.make_kernel(
        LINE,
        [lp.CInstruction("i", 'printf("%d", i);', id="trace"), "a[i] = i"],
        preamble_generators=[lambda info: []],
        lang_version=(2018, 2),
    )
    with pytest.raises(tr.Error, match=r"(?s)'preamble_generators'.*'trace'.*CInstruction"):
        tr.from_loopy(t_unit)
    knl = tr.from_loopy(t_unit, ignore=["trace", "preamble_generators"])
    assert_array_equal(tr.interpret(knl, n=3)["a"], [0, 1, 2])


def test_from_loopy_subtracts_unsigned_integers_exactly(lp, cpu_queue):
    knl = tr.from_loopy(lp.make_kernel(LINE, "y[i] = a[i] - b[i]", lang_version=(2018, 2)))
    a, b = np.array([[2**63 + 5], [2]], np.uint64)
    assert_array_equal(knl(cpu_queue, a=a, b=b)[1][0], a - b, strict=True)
