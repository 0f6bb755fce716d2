"""An automatic schedule, printed as Python or as a kernel file, gives the same kernel."""

import numpy as np
import pytest
import treadle as tr

from bench.topics.unscheduled import GROUPS, cases_of

CASES = [case for module in GROUPS.values() for case in cases_of(module)]


def run_script(text):
    names = {}
    exec(text, names)
    return names["knl"]


def assert_prints(knl):
    assert run_script(tr.to_python_text(knl)) == knl
    assert tr.parse_kernel_file(tr.to_file_text(knl)) == knl


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_automatic_schedules_print(case, target):
    knl = case.kernel(tr)
    for size in (5, 300, 5000):
        assert_prints(tr.auto_schedule(knl, target, n=size))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_products_and_fixed_arrays_print(target):
    product = tr.make_kernel("{[i, j, k]: 0 <= i, j, k < n}", "c[i, j] = sum(k, a[i, k]*b[k, j])")
    assert_prints(tr.auto_schedule(tr.add_dtypes(product, {"a, b": np.float32}), target))
    operator = tr.make_constant_matmul(np.random.default_rng(0).random((9, 7)))
    assert_prints(tr.auto_schedule(operator, target))


def test_a_script_can_be_edited(cpu_queue):
    knl = tr.make_kernel("{[i]: 0 <= i < n}", "y[i] = 2*x[i]")
    text = tr.to_python_text(tr.split_iname(knl, "i", 16, inner_tag="l.0"))
    assert text.endswith('knl = tr.split_iname(knl, "i", 16, inner_tag="l.0")\n')
    assert run_script(text.replace("16", "64")) == tr.split_iname(knl, "i", 64, inner_tag="l.0")


def test_quotes_and_reserved_words_stay_text():
    knl = tr.make_kernel(
        "{[i]: 0 <= i < lambda}", "y[i] = 1", preambles=[("note", '// """ \\n \\"""\n')]
    )
    assert_prints(tr.fix_parameters(knl, **{"lambda": 4}))
