"""A kernel, its inputs and a schedule, run on devices and compared with the interpreter."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import treadle as tr

SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33]
LONG_SIZES = [47, 63, 64, 65, 67, 127, 128, 129, 131]
GUARD = 77  # Fills the memory around and between the elements of a view.


@dataclass
class Trial:
    plain: tr.Kernel
    inputs: dict
    schedule: Callable  # (kernel, device) -> kernel
    is_legal: Callable = lambda: True  # asked only after a refusal
    tolerance: float = 0  # for floats, as a share of the largest expected value
    notes: list = field(default_factory=list)


def applying(steps):
    """The schedule that applies (transformation, arguments, keywords) in turn."""

    def schedule(knl, device=None):
        for name, arguments, keywords in steps:
            knl = getattr(tr, name)(knl, *arguments, **keywords)
        return knl

    return schedule


def automatic(pick, *sizes):
    """The schedule of the call itself, or one made for other sizes, perhaps for another device."""
    if pick.random() < 0.25:
        return lambda knl, device: knl
    imagined = {size: pick.choice([40, 300, 700, 5000]) for size in sizes}
    other = pick.choice([None, None, None, "sm_70"])
    return lambda knl, device: tr.auto_schedule(knl, other or device, **imagined)


def small_numbers(rng, shape, dtype, reach=3):
    """Whole numbers, so that sums of floats are exact in any order."""
    values = rng.integers(-reach, reach + 1, shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * rng.integers(-reach, reach + 1, shape)
    return values.astype(dtype)


def _laid_out(pick, values):
    """A copy of `values` in a random layout, and the array that holds it."""
    kind = pick.choice(["plain"] * 6 + ["padded", "padded", "columns", "spaced", "reversed"])
    margin, step = {"padded": (3, 1), "spaced": (1, 2), "reversed": (0, -1)}.get(kind, (0, 1))
    shape = [abs(step) * length + 2 * margin for length in values.shape]
    whole = np.full(shape, GUARD, values.dtype, order="F" if kind == "columns" else "C")
    view = whole[(*(slice(margin, length - margin) for length in shape), ...)]
    view = view[(*[slice(None, None, step)] * values.ndim, ...)]
    view[...] = values
    return view, whole


def _differs(got, expected, tolerance):
    if expected.dtype.kind not in "fc" or not tolerance:
        return not np.array_equal(got, expected, equal_nan=expected.dtype.kind in "fc")
    scale = 1 + np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return not np.allclose(got, expected, 0, tolerance * scale, equal_nan=True)


def _fault(trial, scheduled, queue, expected, pick):
    arrays = {k: _laid_out(pick, v) for k, v in trial.inputs.items() if isinstance(v, np.ndarray)}
    arguments = trial.inputs | {name: view for name, (view, _) in arrays.items()}
    _, got = scheduled(queue, **arguments, out_host=True)
    queue.finish()
    for name, values in expected.items():
        if got[name].dtype != values.dtype or _differs(got[name], values, trial.tolerance):
            return f"'{name}' differs"
    for name, (view, whole) in arrays.items():
        if name not in expected and _differs(view, trial.inputs[name], 0):
            return f"the input '{name}' has changed"
        view[...] = GUARD
        if (whole != whole.dtype.type(GUARD)).any():
            return f"memory beside '{name}' has changed"
    return None


def run(trial, queues, seed):
    """Returns the outcome and, unless all went well, a report."""
    plain = scheduled = tr.set_options(trial.plain, return_dict=True)

    def report(headline):
        sizes = {k: v for k, v in trial.inputs.items() if not isinstance(v, np.ndarray)}
        return "\n".join([headline, *trial.notes, str(sizes), tr.to_file_text(scheduled)])

    device = "the interpreter"
    try:
        expected = tr.interpret(plain, **trial.inputs)
        for device, queue in queues.items():
            scheduled = trial.schedule(plain, device)
            if fault := _fault(trial, scheduled, queue, expected, random.Random(seed)):
                return "wrong", report(f"on {device}, {fault}")
    except tr.Error as error:
        codes = ("internal", "compile", "device", "bounds")
        if device == "the interpreter" or any(f"error[{code}]" in str(error) for code in codes):
            return "failed", report(f"on {device}, {error}")
        if trial.is_legal():
            return "legal but refused", report(f"on {device}, {error}")
        return "illegal and refused", report(str(error))
    return "right", ""
