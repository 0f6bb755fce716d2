"""Statements and rules as objects, for inspection and for building kernels without text."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from . import _core
from ._record import Record

_SCOPES = ("local", "global", "any")
_SETS = ("within_inames", "depends_on", "tags", "groups", "conflicts_with_groups", "no_sync_with")
# What a transformation left on a statement stays with it through `copy`.
_CARRIED = r", (?:mem_kind|derived|asynchronous|instruction|origins|moved_\w+)\b.*(?=\})"


class InstructionBase(Record):
    """A statement: its `id`, `within_inames`, `depends_on`, `predicates`, `tags` and so on."""

    _kind: ClassVar[int] = 0
    _defaults: ClassVar[dict[str, Any]] = dict.fromkeys(_SETS, frozenset()) | {
        "id": None,
        "id_prefix": None,
        "assignees": (),
        "expression": None,
        "predicates": (),
        "priority": 0,
        "atomic": False,
        "depends_on_is_final": False,
        "within_inames_is_final": False,
        "temp_var_types": (),
        "synchronization_kind": None,
        "mem_kind": None,
    }

    def __init__(self, **fields: Any) -> None:
        if unknown := fields.keys() - self._defaults.keys():
            raise TypeError(f"{type(self).__name__}() has no parameter '{unknown.pop()}'")
        self._fields = {
            name: frozenset(value.split(",") if isinstance(value, str) else value)
            if name in _SETS
            else value
            for name, value in fields.items()
            if value is not None
        }

    def assignee_var_names(self) -> tuple[str, ...]:
        return tuple(self._writes)

    def read_dependency_names(self) -> frozenset[str]:
        return frozenset(self._reads)

    def write_dependency_names(self) -> frozenset[str]:
        return frozenset(self._writes)

    def dependency_names(self) -> frozenset[str]:
        return frozenset(self._reads + self._writes)

    def reduction_inames(self) -> frozenset[str]:
        return frozenset(self._reduces)

    def __str__(self) -> str:
        kind = {"local": "lbarrier", "global": "gbarrier"}.get(self.synchronization_kind, "nop")
        return f"... {kind}  {{id={self.id}}}"

    def _attributes(self) -> str:
        def joined(names: Iterable[Any]) -> str:
            return ":".join(sorted(map(str, names)))

        attributes = {
            "id": self.id,
            "id_prefix": self.id_prefix,
            "inames": "+" * (not self.within_inames_is_final) + joined(self.within_inames),
            "dep": "*" * self.depends_on_is_final + joined(self.depends_on),
            "tags": joined(self.tags),
            "groups": joined(self.groups),
            "conflicts": joined(self.conflicts_with_groups),
            "nosync": joined(f"{other}@{scope}" for other, scope in self.no_sync_with),
            "priority": self.priority,
            "mem_kind": self.mem_kind,
        }
        text = ", ".join(f"{key}={value}" for key, value in attributes.items() if value is not None)
        return text + ", atomic" * self.atomic + self._fields.get("_carried", "")

    def _add_to(self, outliner: _core.Outliner) -> None:
        kind = {"local": 1, "global": 2}.get(self.synchronization_kind, self._kind)
        outliner.add_statement(
            kind,
            self.assignees,
            self.expression,
            self.temp_var_types,
            self.predicates,
            self._attributes(),
        )


class MultiAssignmentBase(InstructionBase):
    """`assignees = expression`"""

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.assignees))} = {self.expression}  {{id={self.id}}}"


class CallInstruction(MultiAssignmentBase):
    """An assignment of several results, or of a callee's."""

    def __init__(
        self, assignees: Iterable[Any], expression: Any, id: str | None = None, **fields: Any
    ) -> None:
        super().__init__(assignees=tuple(assignees), expression=expression, id=id, **fields)


class Assignment(MultiAssignmentBase):
    """`assignee = expression`. With a `temp_var_type`, even `auto`, it declares a temporary."""

    def __init__(
        self,
        assignee: Any,
        expression: Any,
        id: str | None = None,
        *,
        temp_var_type: Any = None,
        **fields: Any,
    ) -> None:
        fields.setdefault("temp_var_types", (temp_var_type,))
        super().__init__(assignees=(assignee,), expression=expression, id=id, **fields)

    @property
    def assignee(self) -> Any:
        return self.assignees[0]

    @property
    def assignee_name(self) -> str:
        return self.assignee_var_names()[0]

    def copy(self, **changes: Any) -> "Assignment":
        if "assignee" in changes:
            changes["assignees"] = (changes.pop("assignee"),)
        return super().copy(**changes)


class BarrierInstruction(InstructionBase):
    """`... gbarrier`, or `... lbarrier` if `synchronization_kind` is "local"."""

    def __init__(
        self, id: str | None = None, *, synchronization_kind: str = "global", **fields: Any
    ) -> None:
        super().__init__(id=id, synchronization_kind=synchronization_kind, **fields)


class NoOpInstruction(InstructionBase):
    """`... nop`: only its dependencies matter."""

    _kind = 3

    def __init__(self, id: str | None = None, **fields: Any) -> None:
        super().__init__(id=id, **fields)


class PrefetchInstruction(InstructionBase):
    """Asks the cache for `expression`."""

    _kind = 4

    def __str__(self) -> str:
        return f"... prefetch {self.expression}  {{id={self.id}}}"


class SubstitutionRule(Record):
    """`name(arguments) := expression`"""

    def __init__(self, name: str, arguments: Iterable[str], expression: Any) -> None:
        super().__init__(name=name, arguments=tuple(arguments), expression=expression)

    def _add_to(self, outliner: _core.Outliner) -> None:
        outliner.add_rule(self.name, self.arguments, _core.Expr(self.expression))


def statement(fields: dict[str, Any]) -> InstructionBase:
    """The object for a statement as the compiled module describes it."""
    kind = fields.pop("kind")
    assignment = Assignment if len(fields["assignees"]) == 1 else CallInstruction
    classes = (
        assignment,
        BarrierInstruction,
        BarrierInstruction,
        NoOpInstruction,
        PrefetchInstruction,
    )
    carried = re.search(_CARRIED, fields.pop("attributes"))
    fields["no_sync_with"] = [(other, _SCOPES[scope]) for other, scope in fields["no_sync_with"]]
    made: InstructionBase = object.__new__(classes[kind])
    made._fields = {
        **{f"_{name}": fields.pop(name) for name in ("reads", "writes", "reduces")},
        **{name: frozenset(fields.pop(name)) for name in _SETS},
        **{name: tuple(fields.pop(name)) for name in ("assignees", "predicates")},
        **fields,
        "synchronization_kind": {1: "local", 2: "global"}.get(kind),
        "depends_on_is_final": True,
        "within_inames_is_final": True,
        "_carried": carried[0] if carried else "",
    }
    return made
