"""Work along rows: of lengths that come from data, of short records, and in recurrences."""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, applying, automatic, small_numbers

RAGGED = ["{[i, c]: 0 <= i < n and 0 <= c < R}", "{[k]: low <= k < high}"]
BOUNDS = ["<> low = starts[i]", "<> high = starts[i + 1]"]
RECORDS = "{[i, a, b, c]: 0 <= i < n and 0 <= a, b, c < R}"
FORMS = [
    (RAGGED, [*BOUNDS, "y[i, 0] = sum(k, v[k]*x[at[k], 0])"]),
    (RAGGED, [*BOUNDS, "y[i, c] = y[i, c] + sum(k, v[k]*x[at[k], c])"]),
    (RAGGED, [*BOUNDS, "y[i, 0] = sum(k, v[k] if at[k] < i else k - low) + high"]),
    (RAGGED, [*BOUNDS, "v[k] = v[k]*x[i, 0] + at[k]"]),
    (RAGGED, [*BOUNDS, "y[at[k], c] = y[at[k], c] + v[k]*x[i, c]  {atomic}"]),
    (RECORDS, ["y[a, b] = sum(i, x[i, a]*x[i, b])"]),
    (RECORDS, ["y[0, a] = sum(i, x[i, a]*z[i, 0, 0])"]),
    (RECORDS, ["y[i, a] = sum(b, z[i, a, b]*x[i, b])"]),
    (RECORDS, ["y[i, R - 1 - a] = x[i, a] - max(b, x[i, b]) + sum(c, x[i, c])"]),
    (
        "{[i, a, b]: 0 <= i < n and 0 <= b < a < R}",
        ["y[i, a] = y[i, a] - sum(b, z[i, a, b]*y[i, b])"],
    ),
    (
        "{[i, a, b]: 0 <= i < n and 1 <= a, b < n}",
        ["w[i, a] = w[i, a] - w[i, a - 1]", "w[i, n - 1 - b] = w[i, n - 1 - b] + w[i, n - b]"],
    ),
    ("{[i, a, b]: 0 <= a <= i < n and 0 <= b < n}", ["w[i, a] = sum(b, u[i, b]*u[a, b])"]),
    ("{[i, a, b]: 0 <= b <= i < n and 0 <= a < n}", ["w[i, a] = sum(b, u[i, b]*u[b, a])"]),
    (
        "{[i, a, b]: 0 <= a < i < n and 0 <= b < R}",
        ["y[0, 0] = sum((i, a), abs(sum(b, x[i, b] - x[a, b])))"],
    ),
]


def _schedule(pick, is_ragged):
    if is_ragged and pick.random() < 0.5:
        options = {"outer_tag": "g.0", "inner_tag": pick.choice(["l.0", "l.0", "ilp", "vec", None])}
        return applying([("split_iname", ["i", pick.choice([2, 4, 16, 32])], options)])
    if pick.random() < 0.5:
        return lambda knl, device: tr.auto_schedule(knl, device, n=1 << 24)
    return automatic(pick, "n")


def make(pick, seed):
    domains, lines = pick.choice(FORMS)
    record, n = pick.choice([2, 3, 3, 5, 7, 8, 10]), pick.choice(SIZES[1:] + LONG_SIZES[:5])
    rng = np.random.default_rng(seed)
    starts = np.r_[0, rng.integers(0, pick.choice([2, 6, 40]), n).cumsum()].astype(np.int32)
    sizes = {"n": n, "count": int(starts[-1]), "R": record}
    shapes = {"x": "n, R", "y": "n + R, R", "z": "n, R, R", "u": "n, n", "w": "n, n", "v": "count,"}
    # Integers wrap around exactly, where floats would outgrow their digits.
    dtype = pick.choice([np.int32, np.int64, *[np.float32, np.float64] * ("*y[" not in lines[0])])
    inputs = {
        name: small_numbers(rng, eval(shape, {}, sizes), dtype) for name, shape in shapes.items()
    }
    inputs |= {"starts": starts, "at": rng.integers(0, n, starts[-1], np.int32)}
    shapes |= {"starts": "n + 1", "at": "count"}

    def fixed(text):
        return text.replace("R", str(record))

    text = fixed("\n".join(lines))
    inputs = {name: values for name, values in inputs.items() if f"{name}[" in text}
    declared = [
        tr.GlobalArg(name, values.dtype, fixed(shapes[name]), is_input=True)
        for name, values in inputs.items()
    ]
    is_ragged = domains is RAGGED
    domains = [*map(fixed, domains)] if is_ragged else fixed(domains)
    # No two rows share an entry, which only the data show.
    options = {"silenced_warnings": "write_race(*)"} if is_ragged else {"seq_dependencies": True}
    knl = tr.make_kernel(domains, text, [*declared, ...], **options)
    return Trial(knl, inputs, _schedule(pick, is_ragged))
