"""Random loop nests, with statements that depend on each other in every direction."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import treadle as tr

from .trial import SIZES, small_numbers

MARGIN = 3  # The largest offset in a subscript.


@dataclass
class Statement:
    target: tuple  # (name, subscripts); a scalar has none
    value: str
    reads: list
    loops: list
    condition: str = ""


@dataclass
class Case:
    loops: list
    bounds: dict  # loop: (first, end), with those of the reduction's loop `r` if there is one
    ranks: dict  # of the arrays
    dtype: type
    n: int
    statements: list = field(default_factory=list)


def _subscript(pick, loops, is_plain):
    loop = pick.choice(loops)
    if is_plain:
        return loop
    other = pick.choice(loops)
    offset = pick.randint(1, MARGIN)
    return pick.choice(
        [f"{loop} + {offset}"] * 4
        + [f"n + 7 - {loop}", f"2*{loop}", f"{loop} + {other}", f"{loop} // 2", f"{loop} % 3", "0"]
    )


def _access(pick, name, rank, loops, skew):
    # Mostly a permutation of the loops, so that many schedules are legal.
    order = pick.sample(loops, len(loops)) if pick.random() < 0.25 else loops
    order = list(itertools.islice(itertools.cycle(order), rank))
    return name, [_subscript(pick, [loop], pick.random() > skew) for loop in order]


def _text(access):
    name, subscripts = access
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _value(pick, case, loops, scalars, reads, depth):
    def operand(more=()):
        return _value(pick, case, [*loops, *more], scalars, reads, depth - 1)

    is_integer = np.issubdtype(case.dtype, np.integer)
    roll = pick.random()
    if depth == 0 or roll < 0.15:
        if scalars and pick.random() < 0.5:
            reads.append((pick.choice(scalars), []))
            return _text(reads[-1])
        name = pick.choice([*"abababab", *case.ranks])
        if name in "ab" and pick.random() < 0.08:
            return _text((name, [f"pick[{pick.choice(loops)}]"] * case.ranks[name]))
        reads.append(_access(pick, name, case.ranks[name], loops, 0.3))
        if "r" in loops and name in "ab":
            reads[-1][1][pick.randrange(case.ranks[name])] = "r"
        return _text(reads[-1])
    if roll < 0.3 and "r" not in loops and "r" not in case.bounds:
        case.bounds["r"] = (0, pick.choice(["n", "n", "6", "i + 1"]))
        kind = pick.choice(["sum", "sum", "sum", "max"] if is_integer else ["sum"])
        return f"reduce({kind}, r, {operand(['r'])} + 0*a[{', '.join('r' * case.ranks['a'])}])"
    if roll < 0.4:
        return f"({operand()} if {_condition(pick, loops)} else {operand()})"
    if roll < 0.5 and is_integer:
        return f"({operand()} {pick.choice(['// 3', '% 5', '& 6', '* 3', '+ ' + loops[0]])})"
    form = pick.choice(["({} + {})", "({} - {})", "({}*{})" if is_integer else "(0.25*{} + {})"])
    return (form if is_integer else "0.5*" + form).format(operand(), operand())


def _condition(pick, loops):
    a, b = pick.choice(loops), pick.choice(loops)
    return pick.choice(
        [f"{a} > 1", f"{a} % 2 == 0", f"{a} + {b} < n", f"pick[{a}] > 1", f"{a} != 2"]
    )


def make_case(pick):
    loops = list("ijk"[: pick.choice([1, 2, 2, 2, 3])])
    bounds = {}
    for k, loop in enumerate(loops):
        ends = ["n"] * 5 + ["5", "8", "n - 1"] + [f"{outer} + 1" for outer in loops[:k]]
        bounds[loop] = (pick.choice([0, 0, 0, 1]), pick.choice(ends))
    depth = len(loops)
    ranks = {"a": pick.randint(1, 2), "b": depth, "x": depth, "y": pick.choice([depth] * 4 + [1])}
    dtype = pick.choice([np.int32, np.int32, np.int64, np.int16, np.float32, np.float64])
    n = pick.choice(SIZES if depth < 3 else SIZES[:-3])
    case = Case(loops, bounds, ranks, dtype, n)
    scalars = []
    count = pick.choice([1, 1, 2, 2, 3, 4])
    for k in range(count):
        # The first statement of several may stand outside the innermost loop.
        within = loops[:-1] if k == 0 and count > 1 and depth > 1 and pick.random() < 0.3 else loops
        reads = []
        value = _value(pick, case, within, scalars, reads, 2)
        if k + 1 < count and pick.random() < 0.5:
            target = (pick.choice([*scalars, f"t{k}"]), [])
            scalars = sorted({*scalars, target[0]})
        else:
            name = pick.choice("xxy")
            target = _access(pick, name, ranks[name], within, 0.07)
        is_guarded = target[1] and pick.random() < 0.2
        case.statements.append(
            Statement(target, value, reads, within, _condition(pick, within) if is_guarded else "")
        )
    return case


def _source_of(case):
    """The domain and the statements."""
    constraints = [f"{first} <= {loop} < {end}" for loop, (first, end) in case.bounds.items()]
    lines = []
    for k, statement in enumerate(case.statements):
        attributes = [f"id=s{k}", f"dep=*s{k - 1}" if k else "dep=*"]
        attributes.append(f"inames={':'.join(statement.loops)}")
        line = f"{_text(statement.target)} = {statement.value}  {{{', '.join(attributes)}}}"
        lines += [f"if {statement.condition}", line, "end"] if statement.condition else [line]
    return f"{{[{','.join(case.bounds)}]: {' and '.join(constraints)}}}", "\n".join(lines)


def kernel_of(case):
    extent = f"2*n + {16 + MARGIN}"
    arguments = [tr.ValueArg("n", np.int32), tr.GlobalArg("pick", np.int32, shape=(extent,))]
    for name, rank in case.ranks.items():
        arguments.append(
            tr.GlobalArg(
                name, case.dtype, shape=(extent,) * rank, is_input=True, is_output=name in "xy"
            )
        )
    scalars = sorted({s.target[0] for s in case.statements if not s.target[1]})
    arguments += [tr.TemporaryVariable(name, case.dtype, shape=()) for name in scalars]
    return tr.make_kernel(
        *_source_of(case), arguments, assumptions="n >= 8" if case.n >= 8 else "n >= 0"
    )


def inputs_of(case, seed):
    rng = np.random.default_rng(seed)
    extent = 2 * case.n + 16 + MARGIN
    inputs = {"n": case.n, "pick": rng.integers(0, 4, extent, np.int32)}
    for name, rank in case.ranks.items():
        inputs[name] = small_numbers(rng, (extent,) * rank, case.dtype, 9)
    return inputs
