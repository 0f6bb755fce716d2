"""One feature at one size, and how the C++ interface and the command line get to run it."""

import ctypes
import functools
import hashlib
import shutil
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Bench, Contender, Missing, build_library
from bench.timing import Entry


@dataclass
class Job:
    contenders: dict[str, Entry]
    """Python's way, as "treadle", and the peers."""
    expected: Any = None
    in_cpp: str = ""
    """Its name in jobs.cpp, which reads the inputs from `files`."""
    files: Mapping[str, Any] = field(default_factory=dict)
    """Arrays, which are saved as NAME.npy, and texts."""
    tolerance: float | None = None


@dataclass(frozen=True)
class Feature:
    make: Callable[[Bench, int, Path], Job]
    """For a size, to which the work is proportional, and the folder that will hold the files."""
    tiny: int
    usual: int
    backends: str = "cpu opencl cuda"


def save_files(job: Job, folder: Path) -> None:
    for name, contents in job.files.items():
        if isinstance(contents, str):
            (folder / name).write_text(contents)
        else:
            np.save(folder / name, contents)


@functools.cache
def cpp_jobs() -> ctypes.CDLL:
    """Built with this checkout's headers, on the library that Python has loaded."""
    include = Path(__file__).absolute().parents[2] / "include"
    headers = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(include.rglob("*.hpp")))))
    loaded = next(w for w in Path("/proc/self/maps").read_text().split() if "/libtreadle" in w)
    source = f"// {headers.hexdigest()}\n" + Path(__file__).with_name("jobs.cpp").read_text()
    flags = ["-O1", "-std=c++20", f"-I{include}", "-xnone", loaded]
    library = build_library(source, flags, language="c++")
    library.prepare.restype, library.seconds.restype = ctypes.c_void_p, ctypes.c_double
    return library


def in_cpp(bench: Bench, name: str, folder: Path) -> Contender:
    library, result = cpp_jobs(), folder / "result of C++.npy"
    job = ctypes.c_void_p(
        library.prepare(*map(str.encode, map(str, (name, bench.device, folder, result))))
    )
    if not job:
        raise RuntimeError(f"the C++ job '{name}' failed")

    def clock(count: int) -> float:
        return library.seconds(job, ctypes.c_long(count))

    contender = Contender(lambda: clock(1), result=lambda: np.load(result), clock=clock)
    weakref.finalize(contender, library.discard, job)
    return contender


def process(folder: Path, words: list[str], result: str) -> Contender:
    """A whole process, from its start to the file `result`."""
    run = functools.partial(subprocess.run, words, cwd=folder, check=True, capture_output=True)
    return Contender(run, result=lambda: np.load(folder / result))


def command(folder: Path, line: str) -> Entry:
    def make() -> Contender:
        if not shutil.which("treadle"):
            raise Missing("the treadle command is not on the path")
        return process(folder, ["treadle", *line.split()], "ours.npy")

    return make


def script(folder: Path, needs: str, text: str) -> Entry:
    """What a user would write instead of the command, with the module `needs`."""

    def make() -> Contender:
        __import__(needs)
        return process(folder, [sys.executable, "-c", text], "theirs.npy")

    return make
