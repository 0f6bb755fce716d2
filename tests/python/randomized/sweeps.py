"""Stencils in time, recurrences, scans and scatters, scheduled automatically."""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, automatic, small_numbers


def _neighbours(pick, name, loops, reach, before=""):
    def shifted():
        return ", ".join(f"{loop} + {pick.randint(-reach, reach)}" for loop in loops)

    terms = [f"{name}[{before}{shifted()}]" for _ in range(pick.randint(2, 4))]
    return f"({' - '.join(terms)})"


def _stencil(pick):
    rank, reach = pick.choice([1, 2, 2, 3]), pick.choice([1, 1, 2])
    ends = ["n", "m", "7"][:rank]
    first, second = list("ijk"[:rank]), list("pqr"[:rank])
    domains = ["{[t]: 0 <= t < steps}"] + [
        f"{{[{loop}]: {reach} <= {loop} < {end} - {reach}}}"
        for loop, end in zip(first + second, ends * 2, strict=True)
    ]
    here, there = ", ".join(first), ", ".join(second)
    kind = pick.choice(["history", "two arrays", "copy back", "in place", "two levels"])
    shapes = {"u": ends, "v": ends}
    if kind in ("history", "two levels"):
        new, old = ("t + 1", "t") if kind == "history" else ("(t + 1) % 2", "t % 2")
        shapes["u"] = ["steps + 1" if kind == "history" else "2", *ends]
        lines = [
            f"u[{new}, {here}] = {_neighbours(pick, 'u', first, reach, old + ', ')} + v[{here}]"
        ]
    elif kind == "in place":
        lines = [f"u[{here}] = {_neighbours(pick, 'u', first, reach)} + v[{here}]"]
    else:
        back = f"v[{there}]" if kind == "copy back" else _neighbours(pick, "v", second, reach)
        lines = [f"v[{here}] = {_neighbours(pick, 'u', first, reach)}", f"u[{there}] = {back} + t"]
    return domains[: 1 + rank * len(lines)], ["for t", *lines, "end"], shapes


def _recurrence(pick):
    back = [f"u[i - {pick.randint(0, 1)}, j - {pick.randint(0, 1)}]" for _ in range(2)]
    carried = pick.choice(["u[i, j]", "u[j, i]"])
    lines = pick.choice(
        [
            [f"u[i, j] = {back[0]} - {back[1]} + v[i, j]"],
            ["for i", "<> s = v[i, 0]", "for j", "s = v[i, j] - s", f"{carried} = s", "end", "end"],
            ["u[i, j] = sum(k, v[i, k]) + u[i, j]"],
            ["u[j, i] = max(k, v[k, i])"],
            ["u[i, j] = v[i, j] - sum(k, u[i, k]*v[k, j])"],
        ]
    )
    domains = ["{[i, j]: 1 <= i, j < n}", f"{{[k]: 0 <= k {pick.choice(['<', '<='])} j}}"]
    return domains[: 1 + ("(k" in lines[0])], lines, {"u": ["n", "n"], "v": ["n", "n"]}


def _scatter(pick):
    update = pick.choice(["u[at[i, j]] + v[i, j]", "v[i, j] - u[at[i, j]]", "v[i, j]"])
    lines = pick.choice(
        [
            [f"u[at[i, j]] = {update}"],
            ["u[at[i, j]] = u[at[i, j]] + v[i, j]  {atomic}"],
            [
                "if v[i, j] > 2",
                f"u[{pick.choice(['0', 'at[i, j]', 'i % 8', 'j // 16'])}] = 7",
                "end",
            ],
            ["if v[i, j] > 0", "u[j % 8] = u[j % 8] + 1", "end"],
            ["v[i, j] = u[at[i, j]] + (v[i, j - 1] if at[i, j] == 9 else 0)"],
        ]
    )
    shapes = {"u": ["8"], "v": ["n", "m"], "at": ["n", "m"]}
    return ["{[i, j]: 0 <= i < n and 1 <= j < m}"], lines, shapes


def _flat(pick):
    row, shift = pick.choice(["m", "m + 1", "steps", "steps"]), pick.choice(["0", "1", "steps"])
    lines = [
        f"<> at = i*({row}) + j",
        f"u[{pick.choice(['at', f'i*({row}) + j', f'(j + {shift}) % m + m*i'])}] = v[i, j] - u[at]",
    ]
    shapes = {"u": ["n*(m + steps + 1) + m"], "v": ["n", "m"]}
    return ["{[i, j]: 0 <= i < n and 0 <= j < m}"], ["for i, j", *lines, "end"], shapes


def make(pick, seed):
    domains, lines, shapes = pick.choice([_stencil, _stencil, _recurrence, _scatter, _flat])(pick)
    # Integers wrap around exactly. Floats would outgrow their digits in the products.
    is_linear = not any("*" in line or "u[i -" in line for line in lines)
    dtype = pick.choice([np.int32, np.int64, *[np.float64] * is_linear])
    sizes = {name: pick.choice(SIZES[1:] + LONG_SIZES[:6]) for name in "nm"}
    sizes["steps"] = pick.choice([0, 1, 2, 3, 5, 8, 9, 17])
    declared = [
        tr.GlobalArg(name, np.int32 if name == "at" else dtype, shape, for_atomic=name == "u")
        if "atomic" in lines[0]
        else tr.GlobalArg(name, np.int32 if name == "at" else dtype, shape)
        for name, shape in shapes.items()
    ]
    declared += [tr.ValueArg(name, np.int32) for name in sizes]
    knl = tr.make_kernel(domains, lines, declared, seq_dependencies=True)
    rng = np.random.default_rng(seed)
    inputs = {
        name: small_numbers(rng, [eval(end, {}, sizes) for end in shape], dtype)
        for name, shape in shapes.items()
    }
    if "at" in inputs:
        inputs["at"] = rng.integers(0, 8, inputs["at"].shape, np.int32)
    return Trial(knl, inputs | sizes, automatic(pick, *sizes), tolerance=1e-12)
