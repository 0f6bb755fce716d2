"""What a kernel shows of itself, under loopy's names.

One Kernel stands for both of loopy's classes, the translation unit and the kernel in it.
"""

import functools
from collections.abc import Iterable
from typing import Any

from . import _core, _creation
from ._core import Expr, Kernel
from ._record import Record
from ._settings import TARGETS, Options, TargetBase
from ._statements import InstructionBase, SubstitutionRule, statement
from ._variables import AddressSpace, Declaration, KernelArgument, NumpyType, ValueArg, declaration
from .diagnostic import error


class Iname(Record):
    """A loop's `name` and `tags`."""


class Callable(Record):
    """An entry of `callables_table`: its `name` and its `subkernel`."""


def _variables(kernel: Kernel) -> list[Declaration]:
    variables = []
    for (kind, (name,), fields), is_input, is_output in kernel._variables():
        variables.append(declaration(kind, name, fields))
        # What follows from the statements is shown, but a copy does not declare it.
        shown = {"is_input": is_input, "is_output": is_output}
        vars(variables[-1]).update({key: fields.get(key, value) for key, value in shown.items()})
    return variables


def _users(kernel: Kernel, names_of: Any) -> dict[str, set[str]]:
    users: dict[str, set[str]] = {}
    for each in kernel.instructions:
        for name in names_of(each) - kernel.inames.keys():
            users.setdefault(name, set()).add(each.id)
    return users


def _rebuilt(kernel: Kernel, changes: dict[str, Any]) -> Kernel:
    outliner = _core.Outliner()
    outliner.start_from(kernel)
    if "domains" in changes:
        outliner.clear("domains")
        _creation.add_domains(outliner, changes.pop("domains"))
    if "args" in changes or "temporary_variables" in changes:
        temporaries = changes.pop("temporary_variables", kernel.temporary_variables)
        outliner.clear("variables")
        _creation.add_variables(
            outliner, [*changes.pop("args", kernel.args), *temporaries.values(), ...]
        )
    if "substitutions" in changes:
        outliner.clear("rules")
        _creation.add_statements(outliner, changes.pop("substitutions").values())
    if "instructions" in changes:
        outliner.clear("statements")
        _creation.add_statements(outliner, changes.pop("instructions"))
    if "assumptions" in changes:
        outliner.clear("assumptions")
    outliner.set_options(changes)
    return outliner.build(True)


class Inspection:
    """The members that `Kernel` takes from here."""

    @property
    def default_entrypoint(self: Any) -> Kernel:
        """This kernel."""
        return self

    @property
    def entrypoints(self: Any) -> frozenset[str]:
        return frozenset([self.name])

    @property
    def callables_table(self: Any) -> dict[str, Callable]:
        """This kernel and those that it calls, by name."""
        kernels = [self, *self._settings()["callees"]]
        return {each.name: Callable(name=each.name, subkernel=each) for each in kernels}

    def __getitem__(self: Any, name: str) -> Kernel:
        """This kernel or one that it calls."""
        table = self.callables_table
        if name not in table:
            raise error("unknown_name", f"there is no kernel '{name}' among {', '.join(table)}")
        return table[name].subkernel

    def with_kernel(self: Any, kernel: Kernel) -> Kernel:
        """With `kernel` in place of this kernel or the callee of the same name."""
        kernels = {name: each.subkernel for name, each in self.callables_table.items()}
        if len(kernels) == 1 or (kernel.name == self.name and kernel._settings()["callees"]):
            return kernel
        return _core.with_callees(
            self if kernel.name != self.name else kernel,
            [each for name, each in (kernels | {kernel.name: kernel}).items() if name != self.name],
        )

    def with_entrypoints(self: Any, entrypoints: str | Iterable[str]) -> Kernel:
        """The kernel of this name, which may call the others."""
        names = entrypoints.split(",") if isinstance(entrypoints, str) else list(entrypoints)
        if len(names) != 1:
            raise error("unsupported", "a kernel has one entry point; keep a kernel for each")
        if names[0] == self.name:
            return self
        callees = self._settings()["callees"]
        return _core.with_callees(
            self[names[0]], [each for each in callees if each.name != names[0]]
        )

    def copy(self: Any, **changes: Any) -> Kernel:
        """With other `args`, `temporary_variables`, `instructions`, `domains` or `substitutions`,
        or another value for a keyword of `make_kernel`."""
        if changes.keys() <= {"name", "target", "options", "silenced_warnings", "preambles"}:
            return _core.apply_step(self, "change_settings", (), changes) if changes else self
        return _rebuilt(self, changes)

    @functools.cached_property
    def args(self: Any) -> list[Declaration]:
        return [each for each in _variables(self) if isinstance(each, KernelArgument)]

    @functools.cached_property
    def arg_dict(self: Any) -> dict[str, Declaration]:
        return {each.name: each for each in self.args}

    @functools.cached_property
    def temporary_variables(self: Any) -> dict[str, Declaration]:
        return {
            each.name: each for each in _variables(self) if not isinstance(each, KernelArgument)
        }

    def get_var_descriptor(self: Any, name: str) -> Declaration:
        return (self.arg_dict | self.temporary_variables)[name]

    @functools.cached_property
    def instructions(self: Any) -> list[InstructionBase]:
        return find_instructions(self, "")

    @functools.cached_property
    def id_to_insn(self: Any) -> dict[str, InstructionBase]:
        return {each.id: each for each in self.instructions}

    @functools.cached_property
    def substitutions(self: Any) -> dict[str, SubstitutionRule]:
        return {rule[0]: SubstitutionRule(*rule) for rule in self._rules()}

    @property
    def domains(self: Any) -> list[str]:
        """As text. Loops that share no constraint have separate domains."""
        return self._domains()

    @property
    def assumptions(self: Any) -> list[Expr]:
        return self._settings()["assumptions"]

    @functools.cached_property
    def inames(self: Any) -> dict[str, Iname]:
        return {
            name: Iname(name=name, tags=frozenset([tag] if tag else []))
            for name, tag in self._loops()
        }

    def all_inames(self: Any) -> frozenset[str]:
        return frozenset(name for name, _ in self._loops())

    def iname_tags(self: Any, iname: str) -> frozenset[str]:
        return self.inames[iname].tags

    def insn_inames(self: Any, insn: Any) -> frozenset[str]:
        return (self.id_to_insn[insn] if isinstance(insn, str) else insn).within_inames

    def iname_to_insns(self: Any) -> dict[str, set[str]]:
        statements = self.instructions
        return {name: {s.id for s in statements if name in s.within_inames} for name in self.inames}

    @property
    def loop_priority(self: Any) -> frozenset[tuple[str, ...]]:
        return frozenset(tuple(inames) for inames, is_block in self._nestings() if not is_block)

    def all_params(self: Any) -> frozenset[str]:
        """The scalars that bound loops."""
        words = set(
            "".join(c if c.isalnum() or c == "_" else " " for c in " ".join(self.domains)).split()
        )
        return frozenset(each.name for each in _variables(self) if each.name in words)

    def all_variable_names(self: Any) -> frozenset[str]:
        return self.all_inames().union(self.substitutions, (each.name for each in _variables(self)))

    def get_read_variables(self: Any) -> frozenset[str]:
        return frozenset().union(*(each.read_dependency_names() for each in self.instructions))

    def get_written_variables(self: Any) -> frozenset[str]:
        return frozenset().union(*(each.assignee_var_names() for each in self.instructions))

    def writer_map(self: Any) -> dict[str, set[str]]:
        return _users(self, InstructionBase.write_dependency_names)

    def reader_map(self: Any) -> dict[str, set[str]]:
        return _users(self, InstructionBase.read_dependency_names)

    def get_grid_size_upper_bounds(self: Any, callables_table: Any = None) -> tuple[Any, Any]:
        """The number of groups along each axis, and of work items in a group."""
        return _core.grid_size(self)

    get_grid_size_upper_bounds_as_exprs = get_grid_size_upper_bounds

    def local_mem_use(self: Any) -> Any:
        """The bytes of the temporaries that are declared local."""
        temporaries = self.temporary_variables.values()
        return sum(each.nbytes for each in temporaries if each.address_space == AddressSpace.LOCAL)

    def update_persistent_hash(self: Any, key_hash: Any, key_builder: Any) -> None:
        """Makes a kernel a key for the persistent dictionaries of pytools."""
        key_builder.rec(key_hash, _core.canonical_text(self))

    @property
    def scalar_loop_args(self: Any) -> list[str]:
        return [each.name for each in self.args if isinstance(each, ValueArg)]

    @property
    def options(self: Any) -> Options:
        return Options(**self._settings()["options"])

    @property
    def target(self: Any) -> TargetBase:
        return TARGETS[self._settings().get("target", "opencl")]()

    @property
    def index_dtype(self: Any) -> NumpyType:
        return NumpyType(self._settings().get("index_dtype", "int32"))

    @property
    def silenced_warnings(self: Any) -> list[str]:
        return self._settings().get("silenced_warnings", [])

    @property
    def preambles(self: Any) -> list[tuple[str, str]]:
        return [(f"{k:02}", text) for k, text in enumerate(self._settings().get("preambles", []))]

    @property
    def tags(self: Any) -> frozenset[str]:
        return frozenset(self._settings().get("tags", []))

    def stringify(self: Any, *_: Any, **__: Any) -> str:
        return str(self)


for _name, _member in vars(Inspection).items():
    if not _name.startswith("_") or _name == "__getitem__":
        setattr(Kernel, _name, _member)
Kernel.__iter__ = None


def find_instructions(kernel: Kernel, insn_match: Any) -> list[InstructionBase]:
    """The statements that a match string such as "writes:a" selects."""
    return [statement(fields) for fields in kernel._statements(str(insn_match or ""))]
