"""What the tests of transformations share."""

from contextlib import contextmanager

import numpy as np
import pytest
import treadle as tr

LINE = "{[i]: 0 <= i < n}"


def kernel(domains, text, doubles="", declared=(), **options):
    """A kernel whose arguments named in `doubles` are float64."""
    made = tr.make_kernel(domains, text, [*declared, ...], **options)
    return tr.add_dtypes(made, {doubles: np.float64}) if doubles else made


def run(queue, knl, /, **arguments):
    """The outputs by name, as NumPy arrays. The arguments are left as they are."""
    copies = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
    _, outputs = tr.set_options(knl, return_dict=True)(queue, **copies)
    return {k: v if isinstance(v, np.ndarray) else v.get() for k, v in outputs.items()}


def agree(queue, plain, scheduled, /, *cases):
    """`scheduled` gives what the interpreter does for `plain`, at each dictionary of sizes."""
    for parameters in cases or [{}]:
        arguments = tr.random_arguments(plain, parameters)
        expected = tr.interpret(plain, **arguments)
        zeros = {name: np.zeros_like(value) for name, value in expected.items()}
        got = run(queue, scheduled, **{**zeros, **arguments})
        for name, value in expected.items():
            np.testing.assert_allclose(got[name], value, rtol=1e-11, atol=1e-12, err_msg=name)


@contextmanager
def refused(*words):
    """The block raises an Error that has each of `words`."""
    with pytest.raises(tr.Error) as caught:
        yield
    assert all(word in str(caught.value) for word in words), caught.value


def source(knl):
    return tr.generate_code_v2(knl).device_code()


def spread(knl, iname, width, axis=0):
    return tr.split_iname(knl, iname, width, outer_tag=f"g.{axis}", inner_tag=f"l.{axis}")


def sizes(*values):
    return [{"n": value} for value in values]
