"""Rows of one type, read and written at offsets from data or from their own last results."""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, applying, automatic, small_numbers

REACH = 40
TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.float32, np.float64]
PLACES = ["j", "j + 1", "at[i] + j", "j + at[i] + 2", f"{REACH} + j - at[i]", "at[at[i]] + j"]
PLACES += ["at[i] + m - j", "at[i] + j // 2", "at[j % 3] + j", "int64(at[i]) + j"]
FORMS = ["({} + {})", "({} - {})", "max({}, {})", "min({}, {})", "abs({})"]
WHOLE = ["({} // 9)", "({} % 5)", "({} >> 1)", "({}*{})", "({} & {})", "({} // 100)", "({} << 3)"]


def _value(pick, forms, depth):
    if depth > 0:
        return pick.choice(forms).format(*(_value(pick, forms, depth - 1) for _ in range(2)))
    if pick.random() < 0.15:
        return "(x[j - at[i]] if j >= at[i] else x[j])"
    return f"x[{pick.choice(PLACES)}]"


def _statement(pick, value):
    place, other = pick.choice(PLACES), pick.choice(PLACES)
    return pick.choice(
        [
            f"z[i, j] = {value}",
            f"z[i, {place}] = {value}",
            f"z[i, 0] = {pick.choice(['max', 'min'])}(j, {value})",
            f"z[i, j + 2] = max(z[i, j + 1], {value}) - z[i, j]",
            f"y[{place}] = y[{place}] + {value}",
            f"y[{place}] = max(y[{other}], {value})",
        ]
    ) + pick.choice(["", "", "  {if=x[i] > 0}"])


def make(pick, seed):
    dtype, rng = pick.choice(TYPES), np.random.default_rng(seed)
    is_whole = np.issubdtype(dtype, np.integer)
    line = _statement(pick, _value(pick, FORMS + WHOLE * is_whole, pick.randint(0, 2)))
    n, m = pick.choice(SIZES[1:9]), pick.choice(SIZES[1:] + LONG_SIZES * 2)
    length = m + REACH + 3
    inputs = {"x": length, "y": length, "z": (n, length)}
    inputs = {name: small_numbers(rng, shape, dtype, 30000) for name, shape in inputs.items()}
    inputs["at"] = rng.integers(
        0, REACH, REACH, pick.choice([np.int32, np.int32, np.int64, np.uint8])
    )
    shapes = {"x": "length", "y": "length", "z": "n, length", "at": REACH}
    declared = [tr.GlobalArg(name, inputs[name].dtype, shape) for name, shape in shapes.items()]
    domain = "{[i, j]: 0 <= i < n and 0 <= j < m}"
    knl = tr.make_kernel(domain, line, [*declared, ...], assumptions=f"n <= {REACH} <= length")
    options = {"inner_tag": pick.choice(["l.0", "vec", None])}
    split = applying([("split_iname", ("j", pick.choice([8, 16, 32, 64])), options)])
    is_automatic = pick.random() < 0.7
    schedule = automatic(pick, "n", "m") if is_automatic else split
    return Trial(knl, inputs | {"n": n, "m": m}, schedule, is_legal=lambda: is_automatic)
