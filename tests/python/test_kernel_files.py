"""Kernel files, and what rests on them: equality, hashes and pickles."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_allclose

from bench.workloads import WORKLOADS

AXPY = """\
# z = a·x + y
treadle 1
name: axpy
domains:
    {[i]: 0 <= i < n}
arguments:
    GlobalArg("x, y", float32, shape="n")
    ValueArg("a", np.float32), ...
statements:
    for i
        z[i] = a*x[i] + y[i]  # naïve
    end
assumptions: n >= 1
options: return_dict=True
defaults: n = 1000, a = 2.5
schedule:
    split_iname("i", 4, outer_tag="g.0",
                slabs=(0, 1))
    knl = lp.tag_inames(knl, {"i_inner": "unr"})
"""


def test_a_file_written_by_hand_runs(cpu_queue):
    knl = tr.parse_kernel_file(AXPY)
    x = np.arange(7, dtype=np.float32)
    assert_allclose(knl(cpu_queue, a=2, x=x, y=x)[1]["z"], 3 * x)
    assert knl.name == "axpy" and knl.iname_tags("i_inner") == {"unr"}


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + AXPY.replace("\n", "\r\n"),
        "\ufeff" + AXPY.partition("\n")[2],
        AXPY.replace("\n", "\r"),
        AXPY.replace("    ", "\t").replace("\n", "  \n\n"),
        AXPY.replace("    ", "").rstrip(),
        AXPY.replace(" + ", "\u00a0+ "),
    ],
    ids=["windows", "mark", "old mac", "tabs", "flush", "no-break spaces"],
)
def test_files_as_people_save_them(saved, tmp_path):
    path = tmp_path / "with spaces.knl"
    path.write_bytes(saved.encode())
    assert tr.read_kernel_file(path) == tr.parse_kernel_file(AXPY)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("treadle 1", "treadle 2", "version 2"),
        ("treadle 1", "", "starts with the line 'treadle 1'"),
        ("domains:", "domain:", "did you mean 'domains'"),
        ("split_iname", "split_name", r"(?s)line 17.*did you mean 'split_iname'"),
        ('"i", 4', '"j", 4', r"(?s)no loop 'j'.*line 17"),
        ("float32, shape", "float23, shape", "line 7"),
        ("a*x[i]", "a*x[i", "line 1[12]"),
        (", ...", "", "'z' is not declared"),
        ("return_dict", "return_dic", "did you mean 'return_dict'"),
    ],
)
def test_mistakes_name_their_line(old, new, message):
    with pytest.raises(tr.Error, match=message):
        tr.parse_kernel_file(AXPY.replace(old, new))


def test_a_file_in_utf_16_is_named(tmp_path):
    (tmp_path / "k").write_text(AXPY, encoding="utf-16")
    with pytest.raises(tr.Error, match="UTF-16"):
        tr.read_kernel_file(tmp_path / "k")


def assert_stored_whole(knl):
    for again in (pickle.loads(pickle.dumps(knl)), tr.parse_kernel_file(tr.canonical_text(knl))):
        assert tr.canonical_text(again) == tr.canonical_text(knl)
        assert again == knl and hash(again) == hash(knl)
        assert tr.generate_code_v2(again).device_code() == tr.generate_code_v2(knl).device_code()


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_is_stored_whole(name):
    unscheduled, scheduled, _, _ = WORKLOADS[name](tr)
    assert scheduled != unscheduled
    assert_stored_whole(scheduled)
    assert copy.deepcopy(scheduled).steps == scheduled.steps


def test_arrays_records_functions_and_callees_are_stored_whole():
    table = np.array([0.1, -0.0, np.nan, 5e-324])
    pair = np.dtype([("count", np.int32), ("mass", np.float64)], align=True)
    twice = tr.make_function("{[j]: 0 <= j < 4}", "y[j] = 2*x[j]", name="twice")
    knl = tr.make_kernel(
        "{[i]: 0 <= i < 4}",
        [
            "f(k) := minimum(i, k)",
            "u[i] = table[i] + p[i].mass + half_of(1e999) + f(2)",
            "v[:, 1] = twice(u)",
        ],
        [
            tr.TemporaryVariable("table", initializer=table, read_only=True),
            tr.GlobalArg("p", pair, shape=4, offset=1),
            tr.GlobalArg("u", np.float64, shape=4),
            tr.GlobalArg("v", shape=(4, 2), order="F", dim_names="row,column"),
        ],
        preambles=[("a", '/* "quoted" \\ */\n')],
        target=tr.CTarget(),
    )
    knl = tr.register_function(
        knl, "half_of", [float], float, "double half_of(double x) { return x/2; }"
    )
    knl = tr.merge([knl, tr.split_iname(twice, "j", 2)])
    assert_stored_whole(knl)
    assert copy.copy(knl).temporary_variables["table"].initializer.tobytes() == table.tobytes()


def test_an_array_may_be_written_by_rows():
    knl = tr.parse_kernel_file("""
        treadle 1
        domains: {[i]: 0 <= i < 2}
        temporaries: TemporaryVariable("w", initializer=array([[1, 2], [3, -4.5]], float32))
        statements: out[i] = w[i, 1]
    """)
    assert_allclose(tr.interpret(knl)["out"], [2, -4.5])


def test_the_hash_is_the_same_in_another_process_and_import_is_light():
    script = (
        "import sys, treadle as tr; assert 'numpy' not in sys.modules;"
        "print(hash(tr.parse_kernel_file(sys.stdin.read())))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=AXPY.encode(), capture_output=True, check=True
    )
    assert int(done.stdout) == hash(tr.parse_kernel_file(AXPY))
