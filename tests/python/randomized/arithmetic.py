"""Expressions of mixed types, with conditions and reductions, in the lanes of vectors.

Every operation on floats is exact but the outermost, so a fused multiply-add changes no result.
"""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, applying, automatic

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int32, np.uint32, np.int64]
FLOATS = [np.float32, np.float32, np.float64]
SUBSCRIPTS = ["i, j"] * 6 + ["j, i", "i, 0", "0, j", "i, j + 1", "i, 2*j", "i, m - j", "i, j // 2"]
COMMON = ["({} + {})", "({} - {})", "({}*{})", "minimum({}, {})", "maximum({}, {})", "(-{})"]
COMMON += ["abs({})", "({} + 1)", "(2*{})"]
WHOLE = ["({} // {})", "({} % {})", "({} & {})", "({} | {})", "({} ^ {})", "({} << {})", "(~{})"]
WHOLE += ["({} >> {})", "({} // 3)", "({} % 8)", "({} // 4)", "({} >> 2)", "({} + j)", "({} % 7)"]
WHOLE += ["int8({})", "uint16({})", "int32({})", "int64({})", "uint32({})", "popcount({})"]
REAL = ["floor({})", "ceil({})", "rint({})", "trunc({})", "float32({})", "float64({})", "({}/2)"]
REAL += ["fmax({}, {})", "fmin({}, {})", "({} % 2)", "({} // 2)", "({}**2)", "sign({})"]
ROUNDED = ["exp(-abs({}))", "sin({})", "log(abs({}) + 1)", "sqrt({})", "tanh({})", "1/({} + 0.1)"]


class Expressions:
    def __init__(self, pick):
        self.pick, self.is_real = pick, pick.random() < 0.5
        self.scalars = ["s"]

    def leaf(self):
        if self.pick.random() < 0.15:
            return self.pick.choice(self.scalars)
        return f"{self.pick.choice('abc')}[{self.pick.choice(SUBSCRIPTS + ['i, at[j]'])}]"

    def condition(self, depth):
        pick = self.pick
        if depth > 0 and pick.random() < 0.3:
            form = pick.choice(["({} and {})", "({} or {})", "(not {})"])
            return form.format(self.condition(depth - 1), self.condition(depth - 1))
        if pick.random() < 0.3:
            return pick.choice(["(j > 2)", "(i < j)", "(j % 3 == 0)", "(i != 1)", "flag[i, j]"])
        right = pick.choice([self.value(depth), "1", "0"])
        return f"({self.value(depth)} {pick.choice(['<', '<=', '==', '!=', '>'])} {right})"

    def value(self, depth):
        if depth == 0 or self.pick.random() < 0.1:
            return self.leaf()
        left, right = self.value(depth - 1), self.value(depth - 1)
        if self.pick.random() < 0.15:
            return f"({left} if {self.condition(depth - 1)} else {right})"
        return self.pick.choice(COMMON + (REAL if self.is_real else WHOLE)).format(left, right)

    def statement(self, k):
        pick = self.pick
        value, roll = self.value(2 if self.is_real else 3), pick.random()
        if roll < 0.25:
            over, kept = pick.choice(["ij", "ji"])
            value += " + 0*a[i, j]"
            if roll < 0.06:
                kind = pick.choice(["argmin", "argmax"])
                return [f"out{k}[{kept}], where{k}[{kept}] = {kind}({over}, {value}, {over})"]
            return [
                f"out{k}[{kept}] = reduce({pick.choice(['sum', 'min', 'max'])}, {over}, {value})"
            ]
        if roll < 0.45:
            return [f"if {self.condition(1)}", f"kept[{k}, i, j] = {value}  {{dep=*}}", "end"]
        if roll < 0.6 and self.is_real:
            value = pick.choice(ROUNDED).format(value)
        return [f"out{k}[i, j] = {value if roll < 0.9 else self.condition(2)}"]


def _values(rng, shape, dtype):
    if np.issubdtype(dtype, np.floating):
        unusual, usual = [np.nan, np.inf, -np.inf], rng.integers(-8, 9, shape) / 2
        share = rng.choice([0, 0.01])
    else:
        info = np.iinfo(dtype)
        unusual = np.array([info.min, info.max, info.max - 1, info.bits, 1], dtype)
        usual, share = rng.integers(-9, 10, shape).astype(dtype), 0.2
    return np.where(rng.random(shape) < share, rng.choice(unusual, shape), usual).astype(dtype)


def make(pick, seed):
    expressions = Expressions(pick)
    lines = expressions.statement(0)
    is_reduction = "[i, j] =" not in lines[0] and len(lines) == 1
    for k in range(1, 1 if is_reduction else 3):
        more = expressions.statement(k)
        lines += more if len(more) > 1 or "[i, j] =" in more[0] else []
    n, m = pick.choice(SIZES[1:-3]), pick.choice(SIZES[1:] + LONG_SIZES[:5])
    side, rng = 2 * max(n, m) + 2, np.random.default_rng(seed)
    types = [pick.choice(FLOATS if expressions.is_real else INTEGERS) for _ in range(2)]
    inputs = {name: _values(rng, (side, side), pick.choice(types)) for name in "abc"}
    inputs["kept"] = _values(rng, (3, side, side), pick.choice(types))
    inputs["flag"], inputs["at"] = (
        rng.random((side, side)) < 0.5,
        rng.integers(0, m, side, np.int32),
    )
    declared = [
        tr.GlobalArg(name, values.dtype, ["side" if n == side else n for n in values.shape])
        for name, values in inputs.items()
    ]
    declared += [tr.ValueArg("s", types[0]), tr.ValueArg("side, n, m", np.int32), ...]
    knl = tr.make_kernel("{[i, j]: 0 <= i < n and 0 <= j < m}", lines, declared)
    tags = {"inner_tag": pick.choice(["l.0", "vec", "ilp"])}
    split = applying([("split_iname", (pick.choice("ijj"), pick.choice([4, 8, 16])), tags)])
    schedule = pick.choice([split, automatic(pick, "n", "m")])
    return Trial(knl, inputs | {"s": types[0](3), "n": n, "m": m}, schedule, tolerance=2e-6)
