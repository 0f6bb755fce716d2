"""Writes type stubs for the compiled module and for the names that the package makes lazily.

python write_stubs.py FOLDER_THAT_HOLDS_THE_PACKAGE OUTPUT_FOLDER
"""

import functools
import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

from nanobind.stubgen import StubGen


class CoreStubs(StubGen):
    """Also describes the members that the package's Python code adds to compiled classes."""

    def put(self, value: Any, name: str | None = None, parent: Any = None) -> None:
        getter = value.fget if isinstance(value, property) else value
        is_python = inspect.isfunction(getter) or isinstance(value, functools.cached_property)
        if not (inspect.isclass(parent) and is_python):
            super().put(value, name, parent)
        elif inspect.isfunction(value):
            self.write_ln(f"def {name}(self, *args: Any, **kwargs: Any) -> Any: ...\n")
        else:
            self.write_ln(f"{name}: Any\n")


def transformation(name: str, function: object) -> str:
    """Arguments are converted from many spellings, so only their names are checked."""
    parts, has_default = [], False
    for parameter in inspect.signature(function).parameters.values():  # type: ignore[arg-type]
        has_default |= parameter.default is not parameter.empty
        kind = "Kernel" if parameter.annotation == "Kernel" else "Any"
        if parameter.kind == parameter.VAR_KEYWORD:
            parts.append(f"**{parameter.name}: Any")
        else:
            parts.append(f"{parameter.name}: {kind}{' = ...' * has_default}")
    body = textwrap.indent(repr(function.__doc__), "    ")
    return f"def {name}({', '.join(parts)}) -> Kernel:\n{body}"


def declaration(package: ModuleType, name: str) -> str:
    value = getattr(package, name)
    if isinstance(value, ModuleType):
        return f"from . import {name} as {name}"
    if name in package._LAZY:
        return f"from .{package._LAZY[name]} import {name} as {name}"
    if isinstance(value, package._transformations.Transformation):
        return transformation(name, value)
    if value.__name__ != name:
        return f"{name} = {value.__name__}"
    return f"from {value.__module__} import {name} as {name}"


def main(packages: str, output: str) -> None:
    sys.path.insert(0, packages)
    package = importlib.import_module("treadle")
    folder = Path(output)
    folder.mkdir(exist_ok=True)
    (folder / "py.typed").touch()

    generator = CoreStubs(package._core)
    generator.put(package._core)
    # nanobind writes `object` for a value that the binding converts itself.
    text = re.sub(r"(: |-> )object\b", r"\1Any", generator.get())
    (folder / "_core.pyi").write_text(f"# mypy: ignore-errors\nfrom typing import Any\n{text}")

    lines = ["from typing import Any", *(declaration(package, name) for name in package.__all__)]
    (folder / "__init__.pyi").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
