"""Random kernels, schedules and sizes, each compared with the interpreter.

A case is a function of its family and seed. The families are in the folder `randomized`.
"""

import argparse
import collections
import multiprocessing
import multiprocessing.connection
import sys
import traceback

import treadle as tr
from randomized import FAMILIES, family_of, make_trial
from randomized.trial import run


def run_cases(seeds, devices, family=None):
    """Yields (family, outcome, report) for each seed."""
    queues = {device: tr.CommandQueue(device) for device in devices}
    for seed in seeds:
        name = family or family_of(seed)
        try:
            outcome, report = run(make_trial(name, seed), queues, seed)
        except Exception:
            outcome, report = "failed", traceback.format_exc()
        yield name, outcome, f"--family {name} --seed {seed}: {report}"


def run_in_processes(seeds, devices, family, jobs):
    """As `run_cases`, in any order. A case that kills its process has failed."""
    left = {}  # the pipe from a process: the seeds that it has not answered

    def work(share, pipe):
        for result in run_cases(share, devices, family):
            pipe.send(result)
            if result[1] == "failed":  # A GPU that has faulted stays unusable in this process.
                return

    def start(share):
        reader, writer = multiprocessing.Pipe(duplex=False)
        multiprocessing.get_context("fork").Process(target=work, args=(share, writer)).start()
        left[reader] = share

    length = -(-len(seeds) // jobs)
    for first in range(0, len(seeds), length):
        start(seeds[first : first + length])
    while left:
        for pipe in multiprocessing.connection.wait(left):
            seed, *rest = left.pop(pipe)
            try:
                result = pipe.recv()
            except EOFError:
                name = family or family_of(seed)
                result = name, "failed", f"--family {name} --seed {seed}: the process died"
            if rest and result[1] == "failed":
                start(rest)
            elif rest:
                left[pipe] = rest
            yield result


def summary(counts):
    total = sum(counts.values(), collections.Counter())
    lines = []
    for name, count in [*counts.items(), ("all", total)]:
        legal = max(count["right"] + count["legal but refused"], 1)
        share = count["legal but refused"] / legal
        lines.append(f"{name}: {count.total()} cases, {dict(count)}, {share:.2%} of legal refused")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", action="append")
    parser.add_argument("--family", choices=FAMILIES, help="default: a mix of all")
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--show", default="wrong,failed,legal but refused", help="outcomes")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    results = run_in_processes(seeds, options.device or ["cpu"], options.family, options.jobs)
    counts = collections.defaultdict(collections.Counter)
    for done, (family, outcome, report) in enumerate(results, 1):
        counts[family][outcome] += 1
        if outcome in options.show.split(","):
            print(f"{outcome.upper()}: {report}\n", flush=True)
        if done % 500 == 0 or done == options.cases:
            print(summary(counts), flush=True)
    return any(count["wrong"] or count["failed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
