"""Splits, tags, interchanges and prefetches of random nests. Many of them are illegal."""

from .judge import Layout, is_legal
from .kernels import inputs_of, kernel_of, make_case
from .trial import Trial, applying


class Schedule:
    """Draws steps, and keeps what each does in a `Layout` for the judge."""

    def __init__(self, pick, case):
        self.pick, self.case, self.steps = pick, case, []
        self.layout = Layout({loop: loop for loop in case.bounds}, [])
        self.layout.nests = [list(statement.loops) for statement in case.statements]
        self.lengths = {}  # of the loops that a split has made short

    def add(self, name, *arguments, **keywords):
        self.steps.append((name, arguments, keywords))

    def replace(self, old, new):
        for loop in old:
            del self.layout.values[loop]
        self.layout.values |= new
        for nest in self.layout.nests:
            if old[0] in nest:
                at = nest.index(old[0])
                nest[at : at + len(old)] = new

    def split(self):
        loop = self.pick.choice(list(self.layout.values))
        length = self.pick.choice([2, 3, 4, 4, 8, 16])
        slabs = self.pick.choice([(0, 0), (0, 0), (0, 1), (1, 1)])
        self.add("split_iname", loop, length, slabs=slabs)
        value, inner, outer = self.layout.values[loop], f"{loop}_inner", f"{loop}_outer"
        self.replace([loop], {outer: f"({value}) // {length}", inner: f"({value}) % {length}"})
        self.lengths[inner] = length

    def reshape(self):
        last, first, end = self.case.loops[-1], *self.case.bounds[self.case.loops[-1]]
        kind = self.pick.choice(["join", "duplicate", "chunk"])
        if kind == "join" and end.isdigit() and all(last in nest for nest in self.layout.nests):
            outer = self.case.loops[-2]
            self.add("join_inames", [outer, last], "joined")
            value = f"{outer}*{int(end) - first} + {last} - {first}"
            self.replace([outer, last], {"joined": value})
        elif kind == "duplicate":
            k = self.pick.choice([k for k, nest in enumerate(self.layout.nests) if last in nest])
            self.add("duplicate_inames", last, f"id:s{k}", ["copy"])
            self.layout.values["copy"] = last
            self.layout.nests[k][-1] = "copy"
            if not any(last in nest for nest in self.layout.nests):
                del self.layout.values[last]
        elif kind == "chunk":
            self.add("chunk_iname", "i", 3, inner_iname="i_rest")
            first, end = self.case.bounds["i"]
            self.replace(
                ["i"], {"i_outer": f"(i - {first}) // (({end} - {first} + 2) // 3)", "i_rest": "i"}
            )

    def reorder(self):
        order = list(max(self.layout.nests, key=len))
        self.pick.shuffle(order)
        self.add("reorder_loops", order)
        for nest in self.layout.nests:
            moved = iter([loop for loop in order if loop in nest])
            nest[:] = [next(moved) if loop in order else loop for loop in nest]

    def tag(self):
        free = {"g": ["g.0", "g.1"], "l": ["l.0", "l.1"]}
        for loop in self.pick.sample(list(self.layout.values), len(self.layout.values)):
            kinds = ["l", "l", "ilp", "vec", "unr", ""] if loop in self.lengths else ["g", "g", ""]
            kind = self.pick.choice(kinds)
            tag = (free[kind] and free[kind].pop(0)) if kind in free else kind
            if tag and not (loop.startswith("r") and kind == "g"):
                self.add("tag_inames", {loop: tag})
                self.layout.tags[loop] = tag

    def prefetch(self):
        read = sorted({name for s in self.case.statements for name, at in s.reads if at})
        short = [loop for loop in self.layout.values if loop in self.lengths]
        if read:
            self.layout.fetched = self.pick.choice(read)
            self.layout.swept = [loop for loop in short if self.pick.random() < 0.8]
            tag = self.pick.choice(["l.auto", "l.auto", None])
            options = {"default_tag": tag, "fetch_bounding_box": True}
            self.add("add_prefetch", self.layout.fetched, self.layout.swept, **options)


def make(pick, seed):
    case = make_case(pick)
    schedule = Schedule(pick, case)
    if pick.random() > 0.12:  # Otherwise the automatic one applies.
        if len(case.loops) > 1 and pick.random() < 0.15:
            schedule.reshape()
        for _ in range(pick.choice([1, 1, 2, 2, 3])):
            schedule.split()
        if pick.random() < 0.25 and max(map(len, schedule.layout.nests)) > 1:
            schedule.reorder()
        schedule.tag()
        if pick.random() < 0.25:
            schedule.prefetch()
    return Trial(
        kernel_of(case),
        inputs_of(case, seed),
        applying(schedule.steps),
        lambda: is_legal(case, schedule.layout),
        tolerance=1e-4,
        notes=[f"{name}{arguments} {keywords}" for name, arguments, keywords in schedule.steps],
    )
