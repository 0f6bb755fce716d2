"""Times Treadle beside its peers in one run, checks every result and prints ratios."""

import argparse
import importlib
import json
import pkgutil
import sys
import traceback
from pathlib import Path

import treadle as tr

from bench import topics
from bench.harness import Bench

TOPICS = [m.name for m in pkgutil.iter_modules(topics.__path__) if not m.name.startswith("_")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("topics", nargs="*", metavar="topic", help=f"default: all of {', '.join(TOPICS)}")
    add("--device", default="cpu", help="cpu (default), opencl or cuda")
    add("--only", action="append", default=[], metavar="GLOB", help="rows to run; may repeat")
    add("--quick", action="store_true", help="fewer rounds")
    add("--check", action="store_true", help="compile and check, but time nothing")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    arguments = parser.parse_args()
    for topic in set(arguments.topics) - set(TOPICS):
        parser.error(f"no topic '{topic}'; there are {', '.join(TOPICS)}")
    return arguments


def run_topic(bench: Bench, topic: str) -> bool:
    """Returns whether all of Treadle's results were right."""
    first = len(bench.tables)
    finished = True
    try:
        importlib.import_module(f"bench.topics.{topic}").run(bench)
    except Exception:
        traceback.print_exc()
        finished = False
    print()
    for table in bench.tables[first:]:
        table.summarize()
    return finished and not any(table.has_faults() for table in bench.tables[first:])


def main() -> int:
    arguments = parse_arguments()
    try:
        bench = Bench(
            arguments.device, arguments.only, quick=arguments.quick, check_only=arguments.check
        )
    except tr.Error as error:
        sys.exit(str(error))
    faulty = [topic for topic in arguments.topics or TOPICS if not run_topic(bench, topic)]
    if arguments.json:
        tables = [dict(title=t.title, unit=t.unit, rows=t.rows) for t in bench.tables if t.rows]
        arguments.json.write_text(json.dumps(dict(device=bench.device, tables=tables), indent=1))
    if faulty:
        print(f"wrong or failed in: {', '.join(faulty)}", file=sys.stderr)
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
