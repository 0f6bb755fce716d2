"""Runs clang-tidy on the sources of a Ninja build that have changed since they last passed.

python scripts/tidy.py BUILD_FOLDER [SOURCE...]
"""

import concurrent.futures
import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "treadle-tidy")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout


@functools.cache
def project_file(build: Path, name: str) -> Path | None:
    path = (build / name).resolve()
    return path if path.is_relative_to(ROOT) and not path.is_relative_to(build) else None


def inputs_by_source(build: Path) -> dict[Path, set[Path]]:
    """The project's files that each compiled source reads, itself included."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        files = [project_file(build, line.strip()) for line in record.splitlines()[1:]]
        if files and files[0] and files[0].suffix == ".cpp" and ".venv" not in files[0].parts:
            inputs[files[0]] = {file for file in files if file and file.name != "precompiled.hpp"}
    return {source: files for source, files in inputs.items() if all(map(Path.exists, files))}


def flags(build: Path) -> list[str]:
    """clang cannot read gcc's precompiled header. As a module, it is parsed once all the same."""
    header, modules = ROOT / "src/precompiled.hpp", build / "tidy.modulemap"
    modules.write_text(f'module precompiled {{ header "{header}" export * }}\n')
    return [
        "-w",  # The compiler reports its own warnings, and clang does not know all of its flags.
        "-fmodules",
        "-fno-implicit-module-maps",
        f"-fmodule-map-file={modules}",
        f"-fmodules-cache-path={build / 'tidy-modules'}",
        f"-I{ROOT / 'src'}",
        f"-include{header}",
    ]


def check(command: list[str], version: str, source: Path, inputs: set[Path]) -> bool:
    digest = hashlib.sha256(version.encode())
    for file in sorted({*inputs, ROOT / ".clang-tidy"}):
        digest.update(file.read_bytes())
    stamp = PASSED / digest.hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run([*command, source], capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(folder: str, *only: str) -> int:
    build = Path(folder).resolve()
    inputs = inputs_by_source(build)
    if only:
        inputs = {source: inputs[source] for source in map(Path.resolve, map(Path, only))}
    PASSED.mkdir(parents=True, exist_ok=True)
    command = ["clang-tidy", "--quiet", f"-p={build}", *(f"--extra-arg={f}" for f in flags(build))]
    run = functools.partial(check, command, output_of("clang-tidy", "--version"))
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(run, inputs, inputs.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
