"""Short records that are stepped in place through time, and totals that are updated in place."""

import numpy as np
import treadle as tr

from .trial import LONG_SIZES, SIZES, Trial, applying, automatic, small_numbers


def _line(pick, parts):
    def part(loop):
        name = pick.choice("uuv")
        return f"{name}[i, {pick.choice([loop, loop, pick.randrange(parts), f't % {parts}'])}]"

    loop = pick.choice(["k", str(pick.randrange(parts))])
    other = pick.choice([part(loop), "f[t]", "1", "t"])
    value = pick.choice(["{} - {}", "max({}, {})", "min({}, {}) + 1"]).format(part(loop), other)
    line = pick.choice(
        [f"{pick.choice('uv')}[i, {loop}] = {value}"] * 5
        + [f"history[t, i] = {part('0')}", f"total[i] = total[i] + {part('0')}"]
        + ["total[0] = total[0] - f[t]*v[i, 0]", "u[i, 0] = max(l, v[i, l]) - u[i, 0]"]
    )
    return line + pick.choice([""] * 4 + ["  {if=f[t] > 0}", "  {if=u[i, 0] < 2}", "  {if=i > 2}"])


def make(pick, seed):
    dtype, rng = pick.choice([np.int16, np.int32, np.int64]), np.random.default_rng(seed)
    parts, n = pick.randint(1, 9), pick.choice(SIZES[1:] + LONG_SIZES + [601])
    steps = pick.choice([0, 1, 9, 12, 37])
    lines = [_line(pick, parts) for _ in range(pick.randint(1, 4))]
    lines = [
        line.replace(", k]", f", k{number}]").replace("(l, v[i, l]", f"(l{number}, v[i, l{number}]")
        for number, line in enumerate(lines)
    ]
    short = [f"{stem}{k}" for k, line in enumerate(lines) for stem in "kl" if f"{stem}{k}]" in line]
    domains = ["{[t, i]: 0 <= t < steps and 0 <= i < n}"]
    domains += [f"{{[{loop}]: 0 <= {loop} < {parts}}}" for loop in short]
    shapes = {"u": ("n", parts), "v": ("n", parts), "f": ("steps",), "total": ("n",)}
    shapes["history"], sizes = ("steps", "n"), {"n": n, "steps": steps}
    inputs = {
        name: small_numbers(rng, [sizes.get(extent, extent) for extent in shape], dtype)
        for name, shape in shapes.items()
    }
    declared = [tr.GlobalArg(name, dtype, shape) for name, shape in shapes.items()]
    body = [f"for {pick.choice(['t, i', 'i, t'])}", *lines, "end"]
    knl = tr.make_kernel(domains, body, [*declared, ...], seq_dependencies=True)
    split = applying([("split_iname", ("i", 16), {"outer_tag": "g.0", "inner_tag": "l.0"})])
    is_automatic = pick.random() < 0.7 or "total[0]" in "".join(lines)
    return Trial(knl, inputs | sizes, automatic(pick, "n", "steps") if is_automatic else split)
