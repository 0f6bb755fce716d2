"""The kernel language: expressions, domains, blocks, inference, and what is refused."""

import itertools
import math

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose, assert_array_equal

LINE = "{[i]: 0 <= i < n}"


def results(knl, **arguments):
    return tr.interpret(knl, **arguments)


def type_of(expression, **dtypes):
    knl = tr.make_kernel(LINE, f"out[i] = {expression}")
    return tr.add_and_infer_dtypes(knl, dtypes).arg_dict["out"].dtype


def shapes(*arguments, **options):
    knl = tr.make_kernel(*arguments, **options)
    return {a.name: ", ".join(map(str, a.shape)) for a in knl.args if isinstance(a, tr.ArrayArg)}


@pytest.mark.parametrize(
    "text",
    [
        "3*x // 2 - x % 4",
        "-x**2 + 2**3**2",
        "0 < x < 3",
        "1 < x != 4 <= 5",
        "not x > 1 and x != -2 or x == 5",
        "x & 3 == 2",
        "x | 1 ^ 6 & x << 1",
        "1 if x < 0 else 2 if x < 3 else 3",
        "x - (3 - x) - -1",
        "x / 2 / 4",
        "x * 0.75 // 0.5 + x % 1.5",
        "~x + 0x10",
        "min(x, 2, -x) + max(x, 1)",
        "(x > 0) + (x > 2)",
        "x + 2**40",
    ],
)
def test_expressions_mean_what_they_do_in_python(text):
    xs = np.arange(-4, 7, dtype=np.int64)
    knl = tr.make_kernel(LINE, ["<> x = xs[i]", f"out[i] = {text}"])
    assert_array_equal(results(knl, xs=xs)["out"], [eval(text, {"x": int(x)}) for x in xs])
    assert tr.Expr(str(tr.Expr(text))) == tr.Expr(text)


def test_arrays_promote_as_in_numpy():
    dtypes = ["int8", "uint8", "int32", "uint32", "int64", "float32", "float64", "complex64"]
    for a, b in itertools.product(dtypes, repeat=2):
        assert type_of("a[i] * b[i]", a=a, b=b) == np.result_type(a, b)
    for a, literal in itertools.product(dtypes, ["2", "0.1", "2j"]):
        assert type_of(f"a[i] * {literal}", a=a) == (np.ones(1, a) * eval(literal)).dtype


@pytest.mark.parametrize(
    "expression, a, want",
    [
        ("a[i] + i", "int8", "int32"),
        ("a[i] + n", "uint32", "uint32"),
        ("a[i] * i / n", "float32", "float32"),
        ("a[i] + 1000", "int8", "int32"),
        ("a[i] * sqrt(2.0)", "float32", "float32"),
        ("a[i] * 2.0d", "float32", "float64"),
        ("a[i] * 2.0f", "int16", "float32"),
        ("a[i] / 2", "int32", "float64"),
        ("a[i] ** -1", "int32", "float64"),
        ("sqrt(a[i])", "int32", "float64"),
        ("abs(a[i])", "complex64", "float32"),
        ("a[i] < 2", "float32", "bool"),
        ("a[i] if i else 0", "uint8", "uint8"),
        ("int16(a[i])", "float64", "int16"),
        ("a[i].y", "float4", "float32"),
        ("dot(a[i], a[i])", "double2", "float64"),
    ],
)
def test_literals_loops_and_sizes_yield(expression, a, want):
    assert type_of(expression, a=a) == np.dtype(want)


def test_a_python_scalar_is_not_wrapped_before_it_is_compared_or_divided(cpu_queue):
    knl = tr.make_kernel(LINE, ["p[i] = min(a[i], c)", "q[i] = a[i] // c", "r[i] = a[i] < c"])
    p, q, r = knl(cpu_queue, a=np.uint8([200]), c=300)[1]
    assert (p[0], q[0], r[0]) == (200, 0, True)


def test_a_temporary_joins_its_writers():
    knl = tr.make_kernel(
        LINE,
        """
        <> total = 0  {id=start}
        <> count = 0  {id=none}
        total = total + a[i]  {id=add, dep=start}
        count = count + 1  {id=step, dep=none, inames=i}
        mean = total / count  {dep=add:step}
        """,
    )
    typed = tr.add_and_infer_dtypes(knl, {"a": np.float32})
    assert {name: t.dtype for name, t in typed.temporary_variables.items()} == {
        "total": np.float32,
        "count": np.int32,
    }
    assert results(knl, a=np.float32([1, 2, 6]))["mean"] == 3


def test_an_update_takes_its_type_from_the_call(cpu_queue):
    knl = tr.preprocess_kernel(tr.make_kernel(LINE, "a[i] = a[i] + 1"))
    assert_array_equal(knl(cpu_queue, a=np.array([0.5]))[1][0], [1.5])


def test_the_target_does_not_change_the_right_side():
    knl = tr.make_kernel(LINE, "o[i] = 0.5*a[i] + 0.75", [tr.GlobalArg("o", "int32", "n"), ...])
    assert_array_equal(results(knl, a=np.array([3.0, 9.0]))["o"], [2, 5])


def test_other_spellings_of_functions():
    x = np.linspace(0.1, 0.9, 5)
    wanted = {
        "clamp(x, 0.2, 0.6)": np.clip(x, 0.2, 0.6),
        "arctan2(x, 2)": np.arctan2(x, 2),
        "mix(1, 3, x)": 1 + 2 * x,
        "sinpi(x) * M_PI": np.sin(np.pi * x) * np.pi,
        "sign(x - 0.5) + step(0.4, x)": np.sign(x - 0.5) + (x >= 0.4),
        "exp10(x) + degrees(x)": 10**x + np.degrees(x),
        "if(x < 0.4, x, -INFINITY)": np.where(x < 0.4, x, -np.inf),
    }
    for text, want in wanted.items():
        knl = tr.make_kernel(LINE, ["<> x = xs[i]", f"out[i] = {text}"])
        assert_allclose(results(knl, xs=x)["out"], want, rtol=1e-14)


def test_random_values_lie_in_the_unit_interval(queue):
    knl = tr.make_kernel(
        LINE,
        """
        <> key = make_uint2(i, 7)
        <> first, <> next = philox4x32_f32(make_uint4(4294967295, 1, 2, 3), key)
        out[i] = first.s0
        carried[i] = next.s1
        """,
    )
    _, (carried, out) = knl(queue, n=1000, out_host=True)
    assert out.min() >= 0 and out.max() < 1 and abs(out.mean() - 0.5) < 0.05
    assert_array_equal(carried, 2)


@pytest.mark.parametrize(
    "conditions, holds",
    [
        ("0 <= i, j < n and j <= i", lambda i, j: j <= i < 7),
        ("0 <= i < n/2 and 0 <= 2j <= i", lambda i, j: i < 3.5 and 2 * j <= i),
        ("0 <= i < n and i mod 3 = 1 and j = floor(i/2)", lambda i, j: i in (1, 4) and j == i // 2),
        (
            "0 <= i, j < n and (exists k: i + j = 3k)",
            lambda i, j: max(i, j) < 7 and (i + j) % 3 == 0,
        ),
        ("max(1, j - 1) <= i < min(n, 5) && 0 <= j < 9", lambda i, j: max(1, j - 1) <= i < 5),
        (
            "n > i >= 0 and 0 <= j < ceil((i + 1)/3)",
            lambda i, j: i < 7 and j < math.ceil((i + 1) / 3),
        ),
        ("0 <= i, j < n and 1 = 0", lambda i, j: False),
    ],
)
def test_domains(conditions, holds):
    knl = tr.make_kernel(
        f"[n] -> {{[i, j]: {conditions}}}", "a[i, j] = 1", [tr.GlobalArg("a", shape=(9, 9)), "n"]
    )
    got = results(knl, a=np.zeros((9, 9), int), n=7)["a"]
    assert_array_equal(got, [[holds(i, j) for j in range(9)] for i in range(9)])


def test_inferred_shapes():
    assert shapes(LINE, "z[2*i] = a[i] + a[i + 2] + b[n - 1 - i, 3] + a[0]") == {
        "a": "n + 2",
        "b": "n, 4",
        "z": "2*n - 1",
    }
    assert shapes("{[i, j]: 0 <= j <= i < n}", "c[i + j] = a[b[i], j]") == {
        "a": "None, n",
        "b": "n",
        "c": "2*n - 1",
    }
    assert shapes(LINE, ["a[i] = 1 {id=all}", "a[4] = 2 {dep=all}"]) == {"a": "max(n, 5)"}
    assert shapes(LINE, "total = sum(i, a[i])", fixed_parameters={"n": 6}) == {
        "a": "6",
        "total": "",
    }


def test_a_remainder_gives_its_divisor_as_the_extent():
    assert shapes(LINE, "b[(i + 1) % n] = a[(i + 2) % n]") == {"a": "n", "b": "n"}


def test_an_initializer_keeps_its_values_in_any_layout(cpu_queue):
    values = np.arange(6.0).reshape(2, 3)
    table = tr.TemporaryVariable("t", initializer=values, read_only=True, order="F")
    knl = tr.make_kernel("{[i, j]: 0 <= i < 2 and 0 <= j < 3}", "b[i, j] = t[i, j]", [table, ...])
    for variant in (knl, tr.tag_array_axes(knl, "t", "f,f")):
        assert_array_equal(variant(cpu_queue, out_host=True)[1][0], values)


def test_several_results_are_computed_before_any_is_stored(cpu_queue):
    knl = tr.make_kernel(LINE, "(a[i], b[i]) = make_tuple(b[i], a[i])")
    assert_array_equal(knl(cpu_queue, a=np.zeros(2), b=np.ones(2))[1], [[1, 1], [0, 0]])


def test_arguments_come_declared_then_by_name():
    knl = tr.make_kernel(LINE, "z[i] = B*x[i] + a", [tr.GlobalArg("z", shape=tr.auto), "n", ...])
    assert [a.name for a in knl.args] == ["z", "n", "B", "a", "x"]
    assert list(tr.make_kernel("[n, spare] -> " + LINE, "a[i] = 1").arg_dict) == ["a", "n", "spare"]


def test_blocks_and_attributes():
    knl = tr.make_kernel(
        "{[i, j]: 0 <= i, j < 6}",
        """
        for i  # a comment, with é
            with {id_prefix=set, tags=first}
                if i < 2
                    a[i] = 1
                elif i < 4
                    a[i] = (2 +
                            0)
                else
                    a[i] = 3
                end
            end
        end
        end = sum(j, a[j])  {dep=set*}
        b[i] = a[5 - i]  {dep_query=tag:first, dup=i->k}
        """,
    )
    assert [s.id for s in knl.instructions] == ["set", "set_0", "set_1", "insn", "insn_0"]
    assert knl.id_to_insn["insn_0"].within_inames == {"k"}
    got = results(knl)
    assert got["end"] == 12
    assert_array_equal(got["b"], [3, 3, 2, 2, 1, 1])


def test_a_statement_inherits_the_loops_of_what_it_reads():
    knl = tr.make_kernel(
        [LINE, "{[j]: 0 <= j < m}"], ["<> m = count[i]", "<> t = 2*j", "last[0] = t"]
    )
    assert [s.within_inames for s in knl.instructions] == [{"i"}, {"i", "j"}, {"i", "j"}]
    assert [s.depends_on for s in knl.instructions] == [set(), {"insn"}, {"insn", "insn_0"}]


def test_min_of_a_loop_reduces_unless_the_statement_runs_in_it():
    a = np.array([5, 0, 7, 1])
    assert results(tr.make_kernel(LINE, "out = max(i, a[i]) - min(i, a[i])"), a=a)["out"] == 7
    assert_array_equal(
        results(tr.make_kernel(LINE, "out[i] = min(i, a[i])"), a=a)["out"], [0, 0, 2, 1]
    )


def test_an_input_read_above_its_writer_is_ambiguous(cpu_queue):
    knl = tr.make_kernel(LINE, ["old[i] = a[i] {id=keep}", "a[i] = 0 {id=clear}"])
    with pytest.raises(tr.diagnostic.VariableAccessNotOrdered):
        knl(cpu_queue, a=np.ones(3))
    assert_array_equal(
        results(tr.add_dependency(knl, "id:clear", "id:keep"), a=np.ones(3))["old"], 1
    )


@pytest.mark.parametrize(
    "domain, text, message",
    [
        (LINE, "a[i] = 1\nb[i] = 2 * * 3", r"line 2 \| b\[i\] = 2 \* \* 3\n +\| +\^"),
        (LINE, "a[i] += 1", r"no '\+='"),
        (LINE, "a[i] = (1 +\nb[i] = 2", "still open"),
        (LINE, "a[i] = b[i][0]", "one bracket"),
        (LINE, "a[i] = 2x", "not a number"),
        (LINE, "a[i] = 1 − 2", "ASCII"),
        (LINE, "a[i] = 1 {depp=x}", "did you mean 'dep'"),
        (LINE, "a[i] = 1 {id=first}\nb[i] = 1 {dep=frist}", "did you mean 'first'"),
        (LINE, "a[i] = 1 {id=x}\nb[i] = 1 {id=x}", "two statements"),
        (LINE, "for ii\na[i] = 1\nend", "did you mean 'i'"),
        (LINE, "for i\na[i] = 1", "never closed"),
        (LINE, "else", "no 'if'"),
        (LINE, "<flaot32> t = 1", "did you mean 'float32'"),
        (LINE, "<> t = 1\n<> t = 2", "exists"),
        (LINE, "i = 1", "is a loop"),
        (LINE, "a[i] = " + "(0 < " * 40 + "i" + " < 2)" * 40, "temporaries"),
        (LINE, "a[i] = " + "smoothstep(0, 1, " * 40 + "i" + ")" * 40, "temporaries"),
        (LINE, "a[i] = sum(i, 1)", "also runs in that loop"),
        (LINE, "a[i] = sqtr(2.0)", "did you mean 'sqrt'"),
        (LINE, "a[i] = reduce(summ, i, 1)", "did you mean 'sum'"),
        (LINE, "a[i/2] = 1", "not an integer"),
        (LINE, "a[i] = 2.0^2", r"write '\*\*'"),
        (LINE, "a[i] = 1j < 2j", "cannot be compared"),
        (LINE, "a[i] = b[i]", "type of 'b'"),
        (LINE, "a[i] = b[:]", "callee"),
        (LINE, "f(x) := f(x)\na[i] = f(i)", "'f'"),
        (LINE, "<> t = 1\nif t > 0\nt = 0\na[i] = 1\nend", "condition reads it"),
        (LINE, "a[i] = " + "(" * 5000 + "1" + ")" * 5000, "nested"),
        ("{[i]: i < 0 or i > 4}", "a[i] = 1", "union"),
        ("{[i]: 0 <= i < n*m}", "a[i] = 1", "not affine"),
        ("{[i]: 0 <= i < ends[0]}", "a[i] = 1", "temporary"),
        ("[i]: 0 <= i < n", "a[i] = 1", "expected"),
        ("{[i]: 0 <= i}", "a[i] = 1", "no upper bound"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_are_named(domain, text, message):
    with pytest.raises(tr.Error, match=message):
        tr.generate_code_v2(tr.make_kernel(domain, text))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: tr.make_kernel(LINE, "a[i] = bb", [tr.GlobalArg("a"), tr.ValueArg("b")]), "'b'"),
        (lambda: tr.make_kernel(LINE, "a[i] = 1", asumptions="n > 0"), "'assumptions'"),
        (lambda: tr.make_kernel(LINE, "a[i] = 1", assumptions="nn > 0"), "'n'"),
        (lambda: tr.make_kernel(LINE, "a[i] = 1", symbol_manglers=[print]), "fixed_parameters"),
        (lambda: tr.GlobalArg("a", shap=3), "'shape'"),
        (lambda: tr.GlobalArg("a", "flot32"), "flot32"),
        (lambda: tr.Options(return_dic=True), "'return_dict'"),
        (lambda: tr.split_iname("kernel", "i", 2), "takes a kernel"),
        (lambda: tr.Options(allow_fp_reordering=False), "multiply-adds"),
        (lambda: tr.ISPCTarget(), "no ISPC"),
    ],
)
def test_mistaken_arguments_are_named(make, message):
    with pytest.raises(tr.Error, match=message):
        make()


@pytest.mark.parametrize(
    "text", ["a[i] = sqtr(2.0)", "a[i/2] = 1", "a[i, 0] = 1", "a[i] = sin(1, 2)"]
)
def test_a_mistake_in_a_typed_kernel_has_its_line(text):
    knl = tr.make_kernel(LINE, ["b[i] = 1", text], [tr.GlobalArg("a, b", np.float32, "n")])
    with pytest.raises(tr.Error, match="line 2"):
        tr.generate_code_v2(knl)


def test_an_absent_part_of_loopy_says_so():
    with pytest.raises(AttributeError, match="register_function"):
        _ = tr.CInstruction


def test_match_strings():
    knl = tr.make_kernel(
        LINE, ["<> t = a[i] {id=load, tags=io}", "b[i] = t {id=store, tags=io}", "c = 1 {id=lone}"]
    )
    wanted = {
        "": "load store lone",
        "id:lo*": "load lone",
        "tag:io and not (reads:t or iname:j)": "load",
        "writes:[bc]": "store lone",
        "iname:i and in_kernel:loopy_*": "load store",
        ~tr.match.Id("load") & tr.match.Tagged("io"): "store",
    }
    for match, ids in wanted.items():
        assert [s.id for s in tr.find_instructions(knl, match)] == ids.split()
    with pytest.raises(tr.Error, match="did you mean 'writes'"):
        tr.find_instructions(knl, "write:a")


def test_names_in_any_alphabet(queue):
    knl = tr.make_kernel(
        "{[ξ]: 0 <= ξ < größe}",
        "<> β_2 = 2*α[ξ] {id=熱}\ntempérature[ξ] = β_2 + x₁",
        name="wärme",
    )
    knl = tr.split_iname(knl, "ξ", 2, outer_tag="g.0", inner_iname="η", within="id:熱 or reads:β*")
    knl = tr.parse_kernel_file(tr.to_file_text(knl))
    assert knl(queue, α=np.ones(3), **{"x₁": 1})[1][0].tolist() == [3, 3, 3]
    typed = tr.add_dtypes(knl, {"α, x₁": np.float64})
    for target in ("c", "opencl", "cuda"):
        code = tr.generate_code_v2(typed, target).device_code()
        assert code.isascii()
    for text in ("a[i] = 1 \u2212 b", "a[i] = b\u00b2", "a[i] = b \u00d7 c", "a[i] = b\u2019"):
        with pytest.raises(tr.Error, match="retype"):
            tr.make_kernel("{[i]: 0 <= i < n}", text)


@pytest.mark.parametrize("name", ["float", "int", "uint", "complex", "double", "half"])
def test_the_name_of_a_type_means_what_it_does_to_numpy(name):
    knl = tr.make_kernel(LINE, f"<{name}> t = x[i]\ny[i] = t + z[i]")
    knl = tr.add_dtypes(knl, {"x": name, "z": np.dtype(name).str})
    typed = [knl.temporary_variables["t"], knl.arg_dict["x"], knl.arg_dict["z"]]
    assert [each.dtype.numpy_dtype for each in typed] == [np.dtype(name)] * 3
