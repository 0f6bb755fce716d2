"""Work items that pass values through local arrays, with barriers left to Treadle."""

import numpy as np
import treadle as tr

from .trial import Trial, applying, small_numbers

WIDTH = 24  # Of the arrays; no loop is longer.


class Stages:
    """Each stage has a loop of its own on l.0, and reads arrays other than the one it writes."""

    def __init__(self, pick):
        self.pick, self.domains, self.lines, self.loops = pick, [], [], []

    def loop(self, first, end):
        self.loops.append(f"i{len(self.loops)}")
        self.domains.append(f"{{[{self.loops[-1]}]: {first} <= {self.loops[-1]} < {end}}}")
        return self.loops[-1]

    def read(self, arrays, i, around):
        forms = [i, i, f"{WIDTH - 1} - {i}", f"({i} + 1) % {WIDTH}", "0", f"{i} // 2", f"at[{i}]"]
        forms += [f"({i} + {outer}) % {WIDTH}" for outer in around]
        return f"{self.pick.choice(arrays)}[{self.pick.choice(forms)}]"

    def stage(self, around):
        pick = self.pick
        target, *others = pick.sample("uvw", 3)
        ends = [WIDTH, WIDTH, 16, 7, 1, *(f"{outer} + 3" for outer in around)]
        i = self.loop(pick.choice([0, 0, 0, 1, 3]), pick.choice(ends))
        value = f"{self.read(others, i, around)} - {self.read(others, i, around)}"
        line = pick.choice(
            [f"{target}[{i}] = {value}"] * 2
            + [f"{target}[{i}] = {target}[{i}] + {value}", f"out[g, {i}] = out[g, {i}] + {value}"]
        )
        conditions = [f"{i} % 2 == 0", f"x[g, {i}] > 0", "g > 0", *(f"{t} != 1" for t in around)]
        is_guarded = pick.random() < 0.3
        self.lines += [f"if {pick.choice(conditions)}", line, "end"] if is_guarded else [line]

    def block(self, around):
        for _ in range(self.pick.randint(1, 3)):
            if len(around) < 2 and self.pick.random() < 0.35:
                t = f"t{len(self.domains)}"
                end = self.pick.choice(["3", "steps", "steps", "g % 3"])
                self.domains.append(f"{{[{t}]: 0 <= {t} < 4 and {t} < {end}}}")
                self.lines.append(f"for {t}")
                self.block([*around, t])
                self.lines.append("end")
            else:
                self.stage(around)


def make(pick, seed):
    stages = Stages(pick)
    for k, name in enumerate("uvw"):
        i = stages.loop(0, WIDTH)
        stages.lines.append(f"{name}[{i}] = x[g, {i}] + {k}*{i}")
    stages.block([])
    i = stages.loop(0, WIDTH)
    stages.lines.append(f"y[g, {i}] = u[{i}] + v[{WIDTH - 1} - {i}] + w[at[{i}]]")
    space = pick.choice([tr.AddressSpace.LOCAL, tr.auto])
    declared = [tr.TemporaryVariable(name, np.int32, (WIDTH,), space) for name in "uvw"]
    declared += [tr.GlobalArg("x, y, out", np.int32, ("n", WIDTH))]
    declared += [tr.GlobalArg("at", np.int32, (WIDTH,)), tr.ValueArg("n, steps", np.int32)]
    knl = tr.make_kernel(
        ["{[g]: 0 <= g < n}", *stages.domains],
        ["for g", *stages.lines, "end"],
        declared,
        seq_dependencies=True,
    )
    rng, n = np.random.default_rng(seed), pick.choice([1, 5, 40])
    inputs = {name: small_numbers(rng, (n, WIDTH), np.int32, 9) for name in ("x", "y", "out")}
    inputs |= {"at": rng.integers(0, WIDTH, WIDTH, np.int32), "steps": pick.randint(0, 3)}
    tags = {"g": "g.0"} | {loop: "l.0" for loop in stages.loops if pick.random() < 0.9}
    return Trial(knl, inputs, applying([("tag_inames", (tags,), {})]))
