"""Arithmetic on loops and sizes, as conditions, subscripts, values and bounds of a domain."""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, applying, automatic, small_numbers

TABLE = 23


def _index(pick, depth, is_affine=False):
    if depth == 0:
        return pick.choice(["i", "i", "i", "j", "j", "n", "m", str(pick.randint(0, 9))])
    a, b = _index(pick, depth - 1, is_affine), _index(pick, pick.randrange(depth), is_affine)
    c = pick.choice([2, 2, 3, 4, 5, 8, 16])
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} // {c}", f"{a} // {c}", f"{a} % {c}", f"{c}*{a}"]
    forms += [f"{a} - {c}", f"{c} - {a}"]
    if not is_affine:
        forms += [f"min({a}, {b})", f"max({a}, {b})", f"{a} % (n + 1)", f"{a} // (m + 1)"]
        forms += [f"{a}*{b}", f"abs({a})", f"{a} >> 1", f"{a} & {c - 1}", f"{a} % -{c}"]
    return f"({pick.choice(forms)})"


def _condition(pick, depth=1):
    if depth > 0 and pick.random() < 0.3:
        a, b = _condition(pick, depth - 1), _condition(pick, depth - 1)
        return pick.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
    sign = pick.choice(["==", "==", "!=", "<", "<=", ">", ">="])
    return f"({_index(pick, pick.randint(1, 2))} {sign} {_index(pick, pick.randint(0, 1))})"


def _value(pick):
    index = _index(pick, pick.randint(1, 3))
    return pick.choice(
        [
            index,
            f"x[{index} % {TABLE}]",
            f"x[min(max({index}, 0), {TABLE - 1})]",
            f"(x[{index}] if {index} >= 0 and {index} < {TABLE} else -1)",
            f"(i if {_condition(pick)} else j)",
            f"z[({_index(pick, 1)}) % n, (i + {pick.randint(-3, 3)}) % m]",
        ]
    )


def _schedule(pick):
    if pick.random() < 0.3:
        return automatic(pick, "n", "m")
    steps = []
    for axis, loop in enumerate(pick.choice(["i", "ij", "ij", "ji"])):
        options = {
            "outer_tag": pick.choice([f"g.{axis}", None]),
            "inner_tag": pick.choice([f"l.{axis}", f"l.{axis}", "ilp", "unr" if axis else "vec"]),
            "slabs": pick.choice([(0, 0), (0, 0), (0, 1), (1, 1)]),
        }
        length = pick.choice([2, 3, 4] if axis else [2, 4, 8, 16, 32])
        steps.append(("split_iname", [loop, length], options))
    return applying(steps)


def make(pick, seed):
    n, m = (max(pick.choice(sizes), 1) for sizes in (SIZES[:9], SIZES + LONG_SIZES))
    domain = "0 <= i < m and 0 <= j < n"
    if pick.random() < 0.3:
        sign = pick.choice(["<=", ">=", "="])
        domain += f" and {_index(pick, 2, True)} {sign} {_index(pick, 1, True)}"
    lines, inputs = [], {"n": n, "m": m}
    for k in range(pick.choice([1, 1, 3, 6])):
        line = f"y{k}[j, i] = {_value(pick)}"
        lines += [f"if {_condition(pick)}", line, "end"] if pick.random() < 0.6 else [line]
        inputs[f"y{k}"] = np.full((n, m), -7, np.int32)
    shapes = {"x": str(TABLE), "z": "n, m"} | {name: "n, m" for name in inputs if name[0] == "y"}
    arguments = [tr.GlobalArg(name, np.int32, shape=shape) for name, shape in shapes.items()]
    rng = np.random.default_rng(seed)
    inputs |= {"x": small_numbers(rng, TABLE, np.int32, 99)}
    inputs |= {"z": small_numbers(rng, (n, m), np.int32, 99)}
    knl = tr.make_kernel(f"{{[j, i]: {domain}}}", lines, [*arguments, ...])
    return Trial(knl, inputs, _schedule(pick))
