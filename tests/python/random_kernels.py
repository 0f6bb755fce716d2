"""Random kernels, schedules and sizes, each compared with the interpreter.

    python tests/python/random_kernels.py [--device D]... [--cases N] [--seed S] [--jobs J]

A case is a function of its seed. A schedule may be refused; a brute-force search for a violated
dependence then tells whether it was legal, and such refusals are counted.
"""

import argparse
import collections
import concurrent.futures
import itertools
import multiprocessing
import random
import sys
from dataclasses import dataclass, field

import numpy as np
import treadle as tr

SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33]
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
    constraints: list
    statements: list
    ranks: dict  # of the arrays
    dtype: type
    n: int
    steps: list = field(default_factory=list)  # (transformation, arguments, keywords)
    parts: dict = field(default_factory=dict)  # present loop: its value, in the first loops
    nest: list = field(default_factory=list)  # present loops, outermost first
    parallel: set = field(default_factory=set)
    is_judged: bool = True  # whether `is_legal` knows all the steps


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
            return pick.choice(scalars)
        name = pick.choice([*"abababab", *case.ranks])
        if name in "ab" and pick.random() < 0.08:
            return _text((name, [f"pick[{pick.choice(loops)}]"] * case.ranks[name]))
        reads.append(_access(pick, name, case.ranks[name], loops, 0.3))
        if "r" in loops and name in "ab":
            reads[-1][1][pick.randrange(case.ranks[name])] = "r"
        return _text(reads[-1])
    if roll < 0.3 and "r" not in loops and "r" not in case.parts:
        case.parts["r"] = "r"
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


def _make_kernel(pick):
    loops = list("ijk"[: pick.choice([1, 2, 2, 2, 3])])
    constraints = []
    for k, loop in enumerate(loops):
        bounds = ["n"] * 5 + ["5", "8", "n - 1"] + [f"{outer} + 1" for outer in loops[:k]]
        constraints.append(f"{pick.choice([0, 0, 0, 1])} <= {loop} < {pick.choice(bounds)}")
    depth = len(loops)
    ranks = {"a": pick.randint(1, 2), "b": depth, "x": depth, "y": pick.choice([depth] * 4 + [1])}
    dtype = pick.choice([np.int32, np.int32, np.int64, np.int16, np.float32, np.float64])
    n = pick.choice(SIZES if depth < 3 else SIZES[:-3])
    case = Case(loops, constraints, [], ranks, dtype, n, nest=list(loops))
    case.parts = {loop: loop for loop in loops}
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
    if "r" in case.parts:
        case.constraints.append(f"0 <= r < {pick.choice(['n', 'n', '6', 'i + 1'])}")
    return case


def _add_step(case, name, *arguments, **keywords):
    case.steps.append((name, arguments, keywords))


def _split(pick, case):
    loop = pick.choice(list(case.parts))
    length = pick.choice([2, 3, 4, 4, 8, 16])
    slabs = pick.choice([(0, 0), (0, 0), (0, 1), (1, 1)])
    _add_step(case, "split_iname", loop, length, slabs=slabs)
    value = case.parts.pop(loop)
    case.parts |= {
        f"{loop}_outer": f"({value}) // {length}",
        f"{loop}_inner": f"({value}) % {length}",
    }
    if loop in case.nest:
        at = case.nest.index(loop)
        case.nest[at : at + 1] = [f"{loop}_outer", f"{loop}_inner"]


def _tag(pick, case):
    free = {"g": ["g.0", "g.1"], "l": ["l.0", "l.1"]}
    for loop in pick.sample(list(case.parts), len(case.parts)):
        is_short = loop.endswith("inner")
        kind = pick.choice(["l", "l", "ilp", "vec", "unr", ""] if is_short else ["g", "g", ""])
        if loop.startswith("r") and kind in ("g", "l"):
            if kind == "g" or pick.random() < 0.5:
                continue
            case.is_judged = False
        tag = (free[kind] and free[kind].pop(0)) if kind in free else kind
        if tag:
            _add_step(case, "tag_inames", {loop: tag})
            case.parallel |= {loop} if tag != "unr" else set()


def _make_schedule(pick, case):
    if pick.random() < 0.12:
        return  # The automatic one applies.
    if len(case.loops) > 1 and pick.random() < 0.08:
        case.is_judged = False
        statement = f"id:s{pick.randrange(len(case.statements))}"
        name, *arguments = pick.choice(
            [
                ("join_inames", case.loops[-2:], "joined"),
                ("duplicate_inames", case.loops[-1], statement),
                ("chunk_iname", case.loops[0], 3),
            ]
        )
        _add_step(case, name, *arguments)
        if name == "join_inames":
            case.parts = {k: v for k, v in case.parts.items() if k not in case.loops[-2:]}
            case.parts["joined"] = "0"
        elif name == "chunk_iname":
            del case.parts["i"]
            case.parts["i_outer"] = "0"
        case.nest = []
    for _ in range(pick.choice([1, 1, 2, 2, 3])):
        _split(pick, case)
    if len(case.nest) > 1 and pick.random() < 0.25:
        case.is_judged &= all(len(s.loops) == len(case.loops) for s in case.statements)
        pick.shuffle(case.nest)
        _add_step(case, "reorder_loops", ",".join(case.nest))
    _tag(pick, case)
    if pick.random() < 0.25:
        read = sorted({name for s in case.statements for name, _ in s.reads})
        sweep = [loop for loop in case.parts if "inner" in loop and pick.random() < 0.8]
        if read:
            case.is_judged = False
            tag = pick.choice(["l.auto", "l.auto", None])
            _add_step(
                case,
                "add_prefetch",
                pick.choice(read),
                sweep,
                default_tag=tag,
                fetch_bounding_box=True,
            )


def make_case(seed):
    pick = random.Random(seed)
    case = _make_kernel(pick)
    _make_schedule(pick, case)
    return case


def source_of(case):
    """The domain and the statements."""
    inames = [*case.loops, *(["r"] if len(case.constraints) > len(case.loops) else [])]
    lines = []
    for k, statement in enumerate(case.statements):
        attributes = [f"id=s{k}", f"dep=*s{k - 1}" if k else "dep=*"]
        attributes.append(f"inames={':'.join(statement.loops)}")
        line = f"{_text(statement.target)} = {statement.value}  {{{', '.join(attributes)}}}"
        lines += [f"if {statement.condition}", line, "end"] if statement.condition else [line]
    return f"{{[{','.join(inames)}]: {' and '.join(case.constraints)}}}", "\n".join(lines)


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
    knl = tr.make_kernel(
        *source_of(case), arguments, assumptions="n >= 8" if case.n >= 8 else "n >= 0"
    )
    return tr.set_options(knl, return_dict=True)


def inputs_of(case, seed):
    rng = np.random.default_rng(seed)
    extent = 2 * case.n + 16 + MARGIN
    inputs = {"n": case.n, "pick": rng.integers(0, 4, extent, np.int32)}
    for name, rank in case.ranks.items():
        inputs[name] = rng.integers(-9, 10, (extent,) * rank).astype(case.dtype)
    return inputs


def is_legal(case):
    """Whether the schedule keeps every dependence, up to a size that crosses every tile's edge."""
    for n in (2, 3, 5, 9, 35 if len(case.loops) < 3 else 18):
        verdict = (n < 8 <= case.n) or _keeps_dependences(case, n)
        if not verdict:
            return verdict
    return True


def _keeps_dependences(case, n):
    inside = compile(" and ".join(case.constraints[: len(case.loops)]), "", "eval")
    coordinates = {name: compile(value, "", "eval") for name, value in case.parts.items()}
    touched = collections.defaultdict(list)
    for point in itertools.product(range(max(n, 8)), repeat=len(case.loops)):
        at = dict(zip(case.loops, point, strict=True), n=n)
        if not eval(inside, at):
            continue
        for k, statement in enumerate(case.statements):
            if len(statement.loops) < len(case.loops):
                if statement.target[1] or any(name in "xy" for name, _ in statement.reads):
                    return None
                if sum(s.target == statement.target for s in case.statements) > 1:
                    return None
            parallel = tuple(eval(coordinates[p], at) for p in case.nest if p in case.parallel)
            time = (*(eval(coordinates[p], at) for p in case.nest if p not in case.parallel), k)
            for access in [*statement.reads, statement.target]:
                name, subscripts = access
                for r in (
                    range(n if any("r" in s for s in subscripts) else 1) if name in "xy" else ()
                ):
                    element = (name, *(eval(s, at | {"r": r}) for s in subscripts))
                    touched[element].append((parallel, time, access is statement.target))
    for accesses in touched.values():
        write, reads = None, []
        for access in accesses:
            for earlier in [write] * bool(write) + (reads if access[2] else []):
                if earlier[0] != access[0] or earlier[1] > access[1]:
                    return False
            write, reads = (access, []) if access[2] else (write, [*reads, access])
    return True


def describe(case):
    steps = [f"{name}{arguments} {keywords or ''}" for name, arguments, keywords in case.steps]
    return "\n".join([*source_of(case), *steps, f"n = {case.n}, {np.dtype(case.dtype)}"])


def run_case(seed, queues):
    """Returns the outcome and, unless all went well, a report."""
    case = make_case(seed)
    inputs = inputs_of(case, seed)

    def fresh():
        return {name: np.copy(value) if name in "xy" else value for name, value in inputs.items()}

    try:
        knl = kernel_of(case)
        expected = fresh()
        expected = tr.interpret(knl, **expected)
        for name, arguments, keywords in case.steps:
            knl = getattr(tr, name)(knl, *arguments, **keywords)
        for device, queue in queues.items():
            got = fresh()
            knl(queue, **got)
            queue.finish()
            for name in "xy":
                scale = 1e-4 * (1 + np.abs(np.nan_to_num(expected[name])).max())
                tolerance = 0 if np.issubdtype(case.dtype, np.integer) else scale
                if not np.allclose(got[name], expected[name], 0, tolerance, equal_nan=True):
                    return "wrong", f"seed {seed} on {device}: '{name}' differs\n{describe(case)}"
    except tr.Error as error:
        report = f"seed {seed}: {error}\n{describe(case)}"
        if not case.steps or any(
            f"error[{code}]" in str(error) for code in ("internal", "compile", "device", "bounds")
        ):
            return "failed", report
        legal = is_legal(case) if case.is_judged else None
        outcome = {True: "legal but refused", False: "illegal and refused", None: "refused"}[legal]
        return outcome, report if legal is not False else ""
    return "right", ""


def run_cases(seeds, devices):
    queues = {device: tr.CommandQueue(device) for device in devices}
    return [run_case(seed, queues) for seed in seeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", action="append")
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument(
        "--show", default="wrong,failed,legal but refused", help="outcomes to print"
    )
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    batches = [seeds[k : k + 10] for k in range(0, len(seeds), 10)]
    counts = collections.Counter()
    with concurrent.futures.ProcessPoolExecutor(options.jobs) as pool:
        devices = itertools.repeat(options.device or ["cpu"])
        for outcome, report in itertools.chain.from_iterable(pool.map(run_cases, batches, devices)):
            counts[outcome] += 1
            if outcome in options.show.split(","):
                print(f"{outcome.upper()}: {report}\n", flush=True)
            if counts.total() % 500 == 0:
                print(dict(counts), flush=True)
    legal = counts["right"] + counts["legal but refused"]
    print(dict(counts), f"{counts['legal but refused'] / max(legal, 1):.2%} of legal ones refused")
    return 1 if counts["wrong"] or counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
