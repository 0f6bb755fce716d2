"""Long random chains of transformations on random kernels, compared with the interpreter.

    python tests/python/random_transformations.py FIRST_SEED COUNT [DEVICE]

A step that is refused, at once or when code is generated, is dropped and the chain goes on.
"""

import random
import sys

import numpy as np
import treadle as tr
from random_kernels import inputs_of, kernel_of, make_case, source_of


def _draw_step(pick, knl):
    loops = sorted(knl.all_inames())
    loop, other = pick.choice(loops), pick.choice(loops)
    some = pick.sample(loops, pick.randint(0, min(2, len(loops))))
    swept = pick.choice([some, [name for name in loops if "inner" in name]])
    temporaries = sorted(knl.temporary_variables) or ["none"]
    temporary = pick.choice(temporaries)
    array = pick.choice([*"abxxy", temporary])
    rule = pick.choice(sorted(knl.substitutions) or ["none"])
    within = f"id:{pick.choice(knl.instructions).id}"
    maybe = pick.choice([None, None, within])
    tag = pick.choice([None, "l.auto"])
    fresh = f"v{pick.randrange(10**6)}"
    pattern = pick.choice(["a[p]", "a[p, q]", "x[p]", "x[p, q]", "b[p, q]", "y[p]"])
    return pick.choice(
        [
            ("split_iname", [loop, pick.choice([1, 2, 3, 4])], {"within": maybe}),
            ("split_iname", [loop, pick.choice([2, 4, 8])], {}),
            ("chunk_iname", [loop, pick.choice([2, 3])], {}),
            ("join_inames", [[loop, other]], {}),
            ("reorder_loops", [[loop, other]], {}),
            ("duplicate_inames", [loop, within], {}),
            ("rename_iname", [loop, other], {"existing_ok": True, "within": maybe}),
            ("affine_map_inames", [loop, fresh, f"{fresh} = {other} - {loop}"], {}),
            ("tag_inames", [{loop: pick.choice(["g.0", "g.1", "l.0", "l.0", "l.1"])}], {}),
            ("tag_inames", [{loop: pick.choice(["g.0", "l.0", "ilp", "vec", "unr"])}], {}),
            ("add_prefetch", [array, swept], {"default_tag": tag, "within": maybe}),
            ("add_prefetch", [array, swept], {"temporary_name": temporary}),
            ("add_prefetch", [array, swept], {"temporary_address_space": "global"}),
            ("buffer_array", [array, swept], {"default_tag": tag, "within": maybe}),
            ("extract_subst", [fresh, pattern, "p, q" if "q" in pattern else "p"], {}),
            ("reduction_arg_to_subst_rule", [loop], {}),
            ("precompute", [rule, swept], {"default_tag": tag, "within": maybe}),
            ("assignment_to_subst", [temporary], {"within": maybe}),
            ("privatize_temporaries_with_inames", [loop], {}),
            ("unprivatize_temporaries_with_inames", [loop], {}),
            ("alias_temporaries", [[temporary, pick.choice(temporaries)]], {}),
            ("save_and_reload_temporaries", [], {}),
            ("remove_unused_inames", [], {}),
            ("simplify_indices", [], {}),
        ]
    )


def _applied(knl, step, device):
    """The kernel after a step; None if that is refused."""
    name, arguments, keywords = step
    try:
        changed = getattr(tr, name)(knl, *arguments, **keywords)
        tr.runtime_source(changed, device)
    except tr.Error as error:
        if "error[internal]" in str(error):
            raise
        return None
    return changed


def _fault(case, seed, steps, queue, device):
    inputs = inputs_of(case, seed)
    knl = kernel_of(case)
    expected = tr.interpret(knl, **inputs)
    try:
        for step in steps:
            knl = _applied(knl, step, device) or knl
        knl(queue, **inputs)
    except tr.Error as error:
        return str(error)
    wrong = [v for v in "xy" if not np.allclose(inputs[v], expected[v], 1e-3, 1e-3, True)]
    return f"{wrong} differ" if wrong else None


def fault_of(seed, queue, device):
    """What went wrong with one case, with the fewest steps that show it; None if nothing did."""
    case, pick = make_case(seed), random.Random(seed)
    knl, steps = kernel_of(case), []
    for _ in range(pick.choice([6, 12, 25])):
        step = _draw_step(pick, knl)
        if changed := _applied(knl, step, device):
            knl = changed
            steps.append(step)
    if not (fault := _fault(case, seed, steps, queue, device)):
        return None
    for k in reversed(range(len(steps))):
        if still := _fault(case, seed, fewer := steps[:k] + steps[k + 1 :], queue, device):
            fault, steps = still, fewer
    return "\n".join([f"seed {seed}, n = {case.n}: {fault}", *source_of(case), *map(str, steps)])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    named = sys.argv[3] if len(sys.argv) > 3 else "cpu"
    opened = tr.CommandQueue(named)
    faults = filter(None, (fault_of(s, opened, named) for s in range(first, first + count)))
    sys.exit(sum(print(fault, end="\n\n", flush=True) is None for fault in faults) > 0)
