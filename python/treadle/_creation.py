"""Making kernels from text."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._core import Kernel
from ._variables import Declaration
from .diagnostic import error

# loopy's hooks that run Python while code is generated, each with what to do here.
ABSENT = {
    "preamble_generators": "pass the text as `preambles`",
    "symbol_manglers": "pass the value as an argument, or in `fixed_parameters`",
    "function_manglers": "use `register_function`",
    "iname_slab_increments": "pass `slabs` to `split_iname`",
    "applied_iname_rewrites": "leave it out",
}


default_options: dict[str, Any] = {}


def add_domains(outliner: _core.Outliner, domains: Any) -> None:
    for domain in domains if isinstance(domains, list | tuple) else [domains]:
        if text := str(domain).strip():
            outliner.add_domain(text)


def add_statements(outliner: _core.Outliner, statements: Any) -> None:
    for each in (
        statements
        if isinstance(statements, Iterable) and not isinstance(statements, str)
        else [statements]
    ):
        if isinstance(each, str):
            outliner.add_text(each)
        elif hasattr(each, "_add_to"):
            each._add_to(outliner)
        else:
            raise error(
                "argument_type",
                f"{each!r} is not a statement; convert a kernel of loopy's objects with from_loopy",
            )


def add_variables(outliner: _core.Outliner, variables: Any) -> None:
    """Declares `kernel_data`, in which `...` stands for the others and a name fixes a position."""
    names: list[str] = []
    placed = 0
    infers = False
    if isinstance(variables, str):
        variables = variables.split(",")
    for each in variables if isinstance(variables, Iterable) else [variables]:
        if isinstance(each, Declaration):
            each._declare_in(outliner)
            names.append(each.name)
        elif each is ... or (isinstance(each, str) and each.strip() == "..."):
            infers = True
        elif isinstance(each, str):
            names.append(each)
            placed = len(names)
        else:
            raise error(
                "argument_type",
                f"{each!r} declares no variable; use GlobalArg, ValueArg or TemporaryVariable",
            )
    outliner.set_options({"infer_arguments": infers, "argument_order": names[:placed]})


def outliner_with(options: dict[str, Any]) -> _core.Outliner:
    if (version := options.pop("lang_version", None)) and tuple(version) > (2018, 2):
        raise error("unsupported", f"language version {version} is newer than (2018, 2)")
    for name, remedy in ABSENT.items():
        if options.pop(name, None):
            raise error("unsupported", f"Treadle has no {name}; {remedy}")
    if tags := options.get("tags"):
        options["tags"] = sorted(
            map(str, tags if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags])
        )
    outliner = _core.Outliner()
    outliner.set_options(default_options)
    outliner.set_options(options)
    return outliner


def make_kernel(
    domains: Any,
    instructions: Any,
    kernel_data: Any = (...,),
    *,
    temporary_variables: Mapping[str, Declaration] | None = None,
    substitutions: Mapping[str, Any] | None = None,
    **options: Any,
) -> Kernel:
    """A kernel from loop domains and statements, each a string or a list of strings.

    `kernel_data` declares arguments and temporaries; with `...` in it, the others are inferred.
    The keywords are `name`, `assumptions`, `options`, `target`, `seq_dependencies`,
    `fixed_parameters`, `default_order`, `default_offset`, `index_dtype`, `loop_priority`,
    `silenced_warnings`, `preambles`, `tags` and `lang_version`.
    """
    outliner = outliner_with(options)
    add_domains(outliner, domains)
    add_variables(outliner, (...,) if kernel_data is None else kernel_data)
    for temporary in (temporary_variables or {}).values():
        temporary._declare_in(outliner)
    add_statements(outliner, (substitutions or {}).values())
    add_statements(outliner, instructions)
    return outliner.build(True)


def make_function(
    domains: Any, instructions: Any, kernel_data: Any = (...,), **options: Any
) -> Kernel:
    """As `make_kernel`, for a kernel that others call. `merge` joins it to them."""
    return make_kernel(domains, instructions, kernel_data, is_callee=True, **options)


def from_loopy(t_unit: Any, ignore: Iterable[str] = ()) -> Kernel:
    """The kernel that one of loopy's describes, with its callees, loop tags and priorities.

    Raises UnsupportedError with the name of each thing that it cannot carry over, such as a C
    statement or a function that Python code defines. Those listed in `ignore` are left out.
    """
    from ._from_loopy import convert

    return convert(t_unit, set(ignore))
