"""The rest of loopy's functions: stages that Treadle has no need to expose, and small tools."""

import contextlib
import graphlib
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import treadle

from . import _core, _creation
from ._core import Kernel
from ._statements import BarrierInstruction, InstructionBase
from .diagnostic import MissingDefinitionError, TypeInferenceFailure, error

preprocess_program = treadle.preprocess_kernel
set_array_dim_names = treadle.set_array_axis_names
split_arg_axis = treadle.split_array_dim


def stand_in_for_package(name: str, *submodules: str) -> Callable[[str], Any]:
    """Lets `from treadle.NAME.SUBMODULE import x` find the package's own `x`, as loopy's would."""

    def look_up(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(treadle, attribute)

    for submodule in submodules:
        module = sys.modules[f"{name}.{submodule}"] = types.ModuleType(f"{name}.{submodule}")
        module.__dict__["__getattr__"] = look_up
        parent, _, child = module.__name__.rpartition(".")
        setattr(sys.modules[parent], child, module)
    return look_up


def linearize(t_unit: Kernel) -> Kernel:
    """Checks that the statements have an order, and returns the preprocessed kernel."""
    # Types may still come, and so may `save_and_reload_temporaries`.
    with contextlib.suppress(TypeInferenceFailure, MissingDefinitionError):
        _core.generate_code_v2(t_unit)
    return treadle.preprocess_kernel(t_unit)


def get_one_linearized_kernel(kernel: Kernel, callables_table: Any = None) -> Kernel:
    """As `linearize`."""
    return linearize(kernel)


get_one_scheduled_kernel = get_one_linearized_kernel


def generate_loop_schedules(kernel: Kernel, callables_table: Any = None) -> Iterator[Kernel]:
    """Yields the one result of `linearize`."""
    yield linearize(kernel)


def get_subkernels(kernel: Kernel) -> tuple[str, ...]:
    """The names of the functions that the kernel's launches run."""
    return tuple(each.name for each in _core.generate_code_v2(kernel).device_programs)


def generate_body(kernel: Kernel) -> str:
    """The body, in its braces, of a kernel that takes one launch."""
    result = _core.generate_code_v2(kernel)
    if len(result.device_programs) != 1:
        raise error(
            "definition", f"kernel '{kernel.name}' takes several launches, so it has no one body"
        )
    code = result.device_code()
    return code[code.index("{", code.rindex(f"{result.device_programs[0].name}(")) :]


def make_program(kernel: Kernel) -> Kernel:
    """The kernel itself, which is its own translation unit."""
    return kernel


def for_each_kernel(transform: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Makes a function of one kernel apply to a kernel and to each of its callees."""

    def on_each(t_unit: Kernel, *args: Any, **kwargs: Any) -> Kernel:
        for each in t_unit.callables_table.values():
            t_unit = t_unit.with_kernel(transform(t_unit[each.name], *args, **kwargs))
        return t_unit

    return on_each


def map_instructions(
    kernel: Kernel, insn_match: Any, f: Callable[[InstructionBase], InstructionBase]
) -> Kernel:
    """Replaces each selected statement by what `f` makes of it."""
    chosen = {each.id for each in treadle.find_instructions(kernel, insn_match)}
    return kernel.copy(instructions=[f(s) if s.id in chosen else s for s in kernel.instructions])


def rename_inames_in_batch(kernel: Kernel, batches: Mapping[str, Collection[str]]) -> Kernel:
    """For each new name, makes one loop of the loops listed under it."""
    for new_iname, old_inames in batches.items():
        kernel = treadle.rename_inames(kernel, old_inames, new_iname, existing_ok=True)
    return kernel


def _latest_barriers(kernel: Kernel) -> tuple[list[str], dict[str, int]]:
    """The global barriers in order, and for each statement how many of them come before it."""
    statements = kernel.id_to_insn
    order: list[str] = []
    passed: dict[str, int] = {}
    graph = {name: sorted(each.depends_on) for name, each in statements.items()}
    try:
        names = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as cycle:
        raise error(
            "dependency_cycle", f"statements wait for each other: {cycle.args[1]}"
        ) from None
    after: dict[str, int] = {}
    for name in names:
        passed[name] = after[name] = max((after[other] for other in graph[name]), default=0)
        each = statements[name]
        if isinstance(each, BarrierInstruction) and each.synchronization_kind == "global":
            if passed[name] != len(order):
                raise error("unordered", f"the barriers '{order[-1]}' and '{name}' have no order")
            order.append(name)
            after[name] += 1
    return order, passed


def get_global_barrier_order(kernel: Kernel) -> tuple[str, ...]:
    """The ids of the global barriers, from first to last."""
    return tuple(_latest_barriers(kernel)[0])


def find_most_recent_global_barrier(kernel: Kernel, insn_id: str) -> str | None:
    """The last global barrier that a statement depends on, directly or through others."""
    order, passed = _latest_barriers(kernel)
    return order[passed[insn_id] - 1] if passed[insn_id] else None


def get_dot_dependency_graph(
    kernel: Kernel,
    callables_table: Any = None,
    iname_cluster: bool = True,
    use_insn_id: bool = False,
) -> str:
    """The statements and their dependencies in Graphviz's language."""
    lines = []
    for each in kernel.instructions:
        label = each.id if use_insn_id else str(each)
        if iname_cluster and each.within_inames:
            label += f"\\nin {', '.join(sorted(each.within_inames))}"
        lines.append(f'"{each.id}" [label="{label}", shape=box];')
        lines += (f'"{other}" -> "{each.id}";' for other in sorted(each.depends_on))
    return f"digraph {kernel.name} {{\n  " + "\n  ".join(lines) + "\n}"


def t_unit_to_python(
    t_unit: Kernel, *, var_name: str = "t_unit", return_preamble_and_body_separately: bool = False
) -> str | tuple[str, str]:
    """Python source that makes the kernel again."""
    preamble, body = _core.to_python_text(t_unit, var_name).split("\n\n", 1)
    return (preamble, body) if return_preamble_and_body_separately else f"{preamble}\n\n{body}"


def set_default_target(target: Any) -> None:
    """Sets the target of the kernels that `make_kernel` is given none for."""
    _creation.default_options["target"] = target() if callable(target) else target


def clear_in_mem_caches() -> None:
    """Has nothing to do: what Treadle remembers in memory ends with its kernel."""
