"""Sequences of array stages with reductions, scheduled automatically."""

import numpy as np
import treadle as tr

from .trial import Trial, automatic


class Pipeline:
    """Each stage fills a cube, a square or a line from the arrays before it."""

    def __init__(self, pick):
        self.pick = pick
        self.dtype = pick.choice([np.int32, np.int64, np.float32, np.float64])
        self.domains, self.lines = [], []
        self.arrays = {"x": pick.choice([2, 2, 3]), "y": 2, "v": 1}
        count = pick.randint(1, 4)
        for stage in range(count):
            self.add_stage("out" if stage == count - 1 else f"t{stage}")

    def new_loop(self, end="n"):
        name = f"i{len(self.domains)}"
        self.domains.append(f"{{[{name}]: 0 <= {name} < {end}}}")
        return name

    def subscript(self, loop):
        forms = ["{}"] * 9 + [
            "n - 1 - {}",
            "({} + 1) % n",
            "max({} - 1, 0)",
            "min({} + 1, n - 1)",
            "0",
        ]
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
        form = pick.choice(["({} + {})", "({} - {})", "({}*{})", "minimum({}, {})"])
        return form.format(self.value(loops, depth - 1), self.value(loops, depth - 1))

    def add_stage(self, name):
        pick = self.pick
        loops = [self.new_loop() for _ in range(pick.choice([1, 2, self.arrays["x"]]))]
        value = self.value(loops, 2)
        alike = [known for known, rank in self.arrays.items() if rank == len(loops)]
        if pick.random() < 0.15 and name != "out":
            name = pick.choice(alike)
        target = loops if pick.random() < 0.8 else loops[::-1]
        self.lines.append(f"{name}[{', '.join(target)}] = {value} % 8")
        self.arrays[name] = len(loops)

    def kernel(self):
        declared = [
            (tr.TemporaryVariable if name[0] == "t" else tr.GlobalArg)(
                name, self.dtype, shape=("n",) * rank
            )
            for name, rank in self.arrays.items()
        ]
        return tr.make_kernel(
            self.domains,
            self.lines,
            [*declared, ...],
            seq_dependencies=True,
            assumptions="n >= 3",
        )


def make(pick, seed):
    pipeline = Pipeline(pick)
    n = pick.choice([3, 16, 17, 35] if pipeline.arrays["x"] == 3 else [3, 17, 35, 64, 67])
    rng = np.random.default_rng(seed)
    inputs = {
        name: rng.integers(0, 8, (n,) * pipeline.arrays[name]).astype(pipeline.dtype)
        for name in "xyv"
    }
    return Trial(pipeline.kernel(), inputs | {"n": n}, automatic(pick, "n"))
