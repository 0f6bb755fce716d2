"""Products, convolutions, permutations and reductions of any rank, scheduled automatically."""

import math

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, automatic, small_numbers

TYPES = [np.float32] * 4 + [np.float64] * 3 + [np.int32, np.complex64, np.complex128]
MOST_ITERATIONS = 400_000


def _draw_loops(pick):
    """The loops of the result, those that are summed, and the subscripts of each operand."""
    counts = pick.choice(
        [(0, 1, 1, 1)] * 4 + [(1, 1, 1, 1)] * 2 + [[pick.randint(0, 2) for _ in range(4)]] * 6
    )
    batch, rows, columns, terms = (
        [f"{letter}{k}" for k in range(count)] for letter, count in zip("eijk", counts, strict=True)
    )
    rows = rows or ([] if batch or columns else ["i0"])
    axes = {"a": batch + rows + terms, "b": batch * pick.randint(0, 1) + terms + columns}
    if rows and terms and pick.random() < 0.2:  # A convolution.
        axes["a"].remove(terms[-1])
        axes["a"][axes["a"].index(rows[-1])] = f"{pick.choice([1, 1, 2])}*{rows[-1]} + {terms[-1]}"
    axes["c"] = batch + rows + columns
    for subscripts in axes.values():
        if pick.random() < 0.35:
            pick.shuffle(subscripts)
    return batch + rows + columns, terms, axes


def _draw_statement(pick, terms, axes, is_real):
    a, b, c = (f"{name}[{', '.join(axes[name]) or 0}]" for name in "abc")
    forms = ["{a}*{b}"] * 6 + ["({a} + 1)*{b}", "({a} - {b})*({a} - {b})", "{a}*{b} + {a}"]
    term = pick.choice(forms).format(a=a, b=b)
    if not terms:
        return f"{c} = {term}"
    kind = pick.choice(["sum"] * 9 + ["max"] * is_real)
    total = f"reduce({kind}, ({', '.join(terms)},), {term})"
    forms = [total] * 4 + [f"2*{total} - {c}", f"{c} + {term}", f"{total} + d[{axes['c'][-1]}]"]
    return f"{c} = {pick.choice(forms + [f'maximum({total}, 0)'] * is_real)}"


def make(pick, seed):
    kept, terms, axes = _draw_loops(pick)
    dtype = pick.choice(TYPES)
    statement = _draw_statement(pick, terms, axes, not np.issubdtype(dtype, np.complexfloating))
    lengths = {loop: pick.choice(SIZES[1:] + LONG_SIZES) for loop in kept + terms}
    while math.prod(lengths.values()) > MOST_ITERATIONS:
        lengths[pick.choice(list(lengths))] = pick.choice(SIZES[1:8])
    fixed = pick.choice([0, 0, 0.4, 1])
    sizes = {f"n{loop}": length for loop, length in lengths.items() if pick.random() >= fixed}
    ends = {loop: f"n{loop}" if f"n{loop}" in sizes else n for loop, n in lengths.items()}
    bounds = " and ".join(f"0 <= {loop} < {end}" for loop, end in ends.items())
    knl = tr.make_kernel(f"{{[{', '.join(ends)}]: {bounds}}}", statement)

    rng = np.random.default_rng(seed)
    last = {loop: length - 1 for loop, length in lengths.items()}
    inputs = {
        name: small_numbers(rng, [eval(s, {}, last) + 1 for s in subscripts] or [1], dtype)
        for name, subscripts in (axes | {"d": axes["c"][-1:]}).items()
        if name in knl.arg_dict
    }
    knl = tr.add_dtypes(knl, dict.fromkeys(inputs, dtype))
    return Trial(knl, inputs | sizes, automatic(pick, *sizes))
