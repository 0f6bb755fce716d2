"""Random sequences of array stages, scheduled automatically and compared with the interpreter.

python tests/python/test_random_pipelines.py FIRST_SEED COUNT
"""

import random
import sys

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal


class Pipeline:
    """Each stage fills a square or a line from the arrays before it."""

    def __init__(self, seed):
        self.pick = pick = random.Random(seed)
        self.domains, self.lines = [], []
        self.arrays = {"x": 2, "y": 2, "v": 1}
        self.loops = self.new_loops()
        count = pick.randint(1, 4)
        for stage in range(count):
            self.add_stage("out" if stage == count - 1 else f"t{stage}")

    def new_loop(self, end="n"):
        name = f"i{len(self.domains)}"
        self.domains.append(f"{{[{name}]: 0 <= {name} < {end}}}")
        return name

    def new_loops(self):
        return [self.new_loop(), self.new_loop()]

    def subscript(self, loop):
        forms = ["{}"] * 9 + ["n - 1 - {}", "({} + 1) % n", "max({} - 1, 0)", "0"]
        return self.pick.choice(forms).format(loop)

    def value(self, loops, depth):
        pick = self.pick
        roll = pick.random()
        if depth == 0 or roll < 0.2:
            name = pick.choice([*self.arrays, *list(self.arrays)[-1:] * 2])
            rank = self.arrays[name]
            order = (
                loops[-rank:]
                if pick.random() < 0.6 and len(loops) >= rank
                else pick.choices(loops, k=rank)
            )
            return f"{name}[{', '.join(map(self.subscript, order))}]"
        if roll < 0.5 and len(loops) < 3:
            loop = self.new_loop(pick.choice(["n", "n", "n", "3", f"{loops[-1]} + 1"]))
            around = pick.choice([[*loops, loop], [loop, loops[-1]], [loops[0], loop], [loop]])
            operation = pick.choice(["sum", "sum", "max"])
            return f"reduce({operation}, {loop}, {self.value(around, depth - 1)})"
        return (
            f"({self.value(loops, depth - 1)} {pick.choice('+-+^')} {self.value(loops, depth - 1)})"
        )

    def add_stage(self, name):
        pick = self.pick
        self.loops = self.new_loops()
        loops = self.loops[: pick.choice([1, 2, 2])]
        value = self.value(loops, 2)
        if pick.random() < 0.15 and name != "out":
            name = pick.choice([known for known, rank in self.arrays.items() if rank == len(loops)])
        target = loops if pick.random() < 0.8 else loops[::-1]
        self.lines.append(f"{name}[{', '.join(target)}] = {value} % 1000")
        self.arrays[name] = len(loops)

    def kernel(self):
        declared = [
            (tr.TemporaryVariable if name[0] == "t" else tr.GlobalArg)(
                name, np.int64, shape=("n",) * rank
            )
            for name, rank in self.arrays.items()
        ]
        options = tr.Options(return_dict=True)
        return tr.make_kernel(
            self.domains,
            self.lines,
            [*declared, ...],
            seq_dependencies=True,
            assumptions="n >= 3",
            options=options,
        )


def check(queue, seed):
    pipeline = Pipeline(seed)
    knl, pick = pipeline.kernel(), pipeline.pick
    n = pick.choice([3, 17, 35, 67])
    rng = np.random.default_rng(seed)
    inputs = {name: rng.integers(0, 99, (n,) * pipeline.arrays[name]) for name in "xyv"}
    want = tr.interpret(knl, **inputs)
    device = pick.choice([queue, "sm_90"])
    scheduled = tr.auto_schedule(knl, device, n=pick.choice([40, 700, 5000, 100_000]))
    _, got = scheduled(queue, **inputs)
    for name, values in want.items():
        assert_array_equal(
            got[name], values, "\n".join([*pipeline.lines, *map(str, scheduled.steps)])
        )


@pytest.mark.parametrize("seed", range(12))
def test_a_random_pipeline_keeps_its_results(cpu_queue, seed):
    check(cpu_queue, seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(tr.CommandQueue(), seed)
        except (AssertionError, tr.Error) as error:
            print(f"seed {seed}: {error}", flush=True)
