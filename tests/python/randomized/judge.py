"""Whether a schedule keeps every dependence of a random nest, by going through its iterations.

It shares nothing with Treadle's checks. It tries a few sizes only, and calls a schedule legal if it
finds no violation, so the count of legal schedules that were refused errs on the high side.
"""

import collections
import functools
import itertools
from dataclasses import dataclass, field


@dataclass
class Layout:
    values: dict  # loop: its value, in the loops as first written
    nests: list  # for each statement its loops, outermost first
    tags: dict = field(default_factory=dict)
    fetched: str = ""  # the array that is prefetched
    swept: list = field(default_factory=list)


@dataclass
class Instance:
    statement: int
    loops: dict  # the values of its loops
    time: tuple  # the place of each sequential loop among its neighbours, then its value
    owners: dict  # hardware axis, or loop of lanes: the value there


@functools.cache
def _code(text):
    return compile(text, "", "eval")


def _iterations(case, n, at=None, depth=0):
    """(statement, the values of its loops) in the reference order."""
    at = at or {"n": n}
    yield from ((k, at) for k, s in enumerate(case.statements) if len(s.loops) == depth)
    if depth < len(case.loops):
        first, end = case.bounds[case.loops[depth]]
        for value in range(first, eval(_code(end), {}, at)):
            yield from _iterations(case, n, at | {case.loops[depth]: value}, depth + 1)


def _sequential_nests(layout):
    """Each statement's sequential loops as (place, loop). Neighbours share what they can."""
    nests = []
    for k, nest in enumerate(layout.nests):
        loops = [loop for loop in nest if layout.tags.get(loop, "unr") == "unr"]
        previous = zip(nests[-1] if nests else [], loops, strict=False)
        shared = [level for level, _ in itertools.takewhile(lambda p: p[0][1] == p[1], previous)]
        nests.append(shared + [(k, loop) for loop in loops[len(shared) :]])
    return nests


def _instance(layout, nest, statement, at):
    loops = {loop: eval(_code(layout.values[loop]), {}, at) for loop in layout.nests[statement]}
    time = (*itertools.chain.from_iterable((place, loops[loop]) for place, loop in nest), statement)
    tags = {loop: layout.tags[loop] for loop in loops if layout.tags.get(loop, "unr") != "unr"}
    owners = {tag if "." in tag else loop: loops[loop] for loop, tag in tags.items()}
    return Instance(statement, loops, time, owners)


def _is_kept(earlier, later):
    """A barrier can order work items. Nothing orders groups, or the lanes of one pass."""
    axes = {*earlier.owners, *later.owners}
    apart = [a for a in axes if earlier.owners.get(a, 0) != later.owners.get(a, 0)]
    if any(axis.startswith("g.") for axis in apart):
        return False
    if any("." not in axis and axis in earlier.owners for axis in apart):
        return earlier.time[:-1] < later.time[:-1]
    return earlier.time < later.time if apart else earlier.time <= later.time


def _array_is_right(accesses, layout, is_fetched):
    write, reads = None, []
    for instance, is_write in accesses:
        for earlier in [write] * bool(write) + (reads if is_write else []):
            if not _is_kept(earlier, instance):
                return False
        if is_fetched and write and not is_write:
            outside = [k for k in instance.loops if k not in layout.swept and k in write.loops]
            if all(write.loops[loop] == instance.loops[loop] for loop in outside):
                return False  # The copy is made before both.
        write, reads = (instance, []) if is_write else (write, [*reads, instance])
    return True


def _scalar_is_right(accesses):
    """Each owner has a copy, and each read must find its writer's value in it."""
    sources, last = {}, None
    for k, (_, is_write) in enumerate(accesses):
        sources[k], last = (None, k) if is_write else (last, last)
    stored = {}  # owners: the order of the latest write there, and which it is
    schedule = sorted(enumerate(accesses), key=lambda entry: entry[1][0].time)
    kinds = {tuple(instance.owners) for instance, is_write in accesses if is_write}
    for order, (k, (instance, is_write)) in enumerate(schedule):
        if is_write:
            stored[tuple(instance.owners.items())] = (order, k)
        elif sources[k] is not None:
            copies = (tuple((a, instance.owners.get(a, 0)) for a in axes) for axes in kinds)
            if max(stored.get(copy, (-1, None)) for copy in copies)[1] != sources[k]:
                return False
    return True


def _keeps_dependences(case, layout, n):
    nests = _sequential_nests(layout)
    touched = collections.defaultdict(list)
    for k, at in _iterations(case, n):
        statement, instance = case.statements[k], _instance(layout, nests[k], k, at)
        for access in [*statement.reads, statement.target]:
            name, subscripts = access
            count = eval(_code(case.bounds["r"][1]), {}, at) if "r" in "".join(subscripts) else 1
            for r in range(count) if name not in "ab" else ():
                element = (name, *(eval(_code(s), {"r": r}, at) for s in subscripts))
                touched[element].append((instance, access is statement.target))
    return all(
        _array_is_right(accesses, layout, name == layout.fetched)
        if subscripts
        else _scalar_is_right(accesses)
        for (name, *subscripts), accesses in touched.items()
    )


def is_legal(case, layout):
    sizes = [2, 3, 5, 9, 18, *{1: [35, 70, 300], 2: [35, 70], 3: [35]}[len(case.loops)]]
    return all(_keeps_dependences(case, layout, n) for n in sizes if not n < 8 <= case.n)
