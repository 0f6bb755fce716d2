"""The base of the small immutable descriptions: arguments, statements, options."""

from typing import Any, ClassVar, Self


class Record:
    """Fields by name. It holds those that were given, and reads the others from `_defaults`."""

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        for fields in (self.__dict__.get("_fields", {}), self._defaults):
            if name in fields:
                return fields[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def copy(self, **changes: Any) -> Self:
        """The same with some fields replaced."""
        made = object.__new__(type(self))
        made._fields = self._fields | changes
        return made

    def _stated(self) -> dict[str, str]:
        shown = {name: repr(value) for name, value in self._fields.items() if name[0] != "_"}
        return {
            name: text
            for name, text in shown.items()
            if name not in self._defaults or text != repr(self._defaults[name])
        }

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={text}" for name, text in self._stated().items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._stated() == other._stated()

    def __hash__(self) -> int:
        return hash(frozenset(self._stated().items()))
