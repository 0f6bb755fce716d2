"""Counts of operations, memory accesses and barriers, as functions of a kernel's sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from treadle import _core
from treadle._core import Count, Kernel

__all__ = [
    "CountGranularity",
    "MemAccess",
    "Op",
    "Sync",
    "ToCountMap",
    "ToCountPolynomialMap",
    "get_mem_access_map",
    "get_op_map",
    "get_synchronization_map",
]

_Key = TypeVar("_Key", "Op", "MemAccess", "Sync")


class CountGranularity:
    """Whether something counts once for each work item, sub-group or group."""

    WORKITEM = "workitem"
    SUBGROUP = "subgroup"
    WORKGROUP = "workgroup"
    ALL = (WORKITEM, SUBGROUP, WORKGROUP)


def _normal(field: str, value: Any) -> Any:
    """One hashable spelling for each value of a key's field."""
    if value is None:
        return None
    if field == "dtype":
        return np.dtype(getattr(value, "numpy_dtype", value))
    if field.endswith("_strides"):
        return tuple(sorted((axis, str(stride)) for axis, stride in value.items()))
    return frozenset(value) if field == "variable_tags" else value


class _Description:
    """A key of a count map. A field that is None is left open."""

    def _given(self) -> dict[str, Any]:
        return {
            name: _normal(name, value) for name, value in vars(self).items() if value is not None
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._given() == other._given()

    def __hash__(self) -> int:
        return hash(frozenset(self._given().items()))

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, vars(self).values()))})"


@dataclasses.dataclass(frozen=True, eq=False)
class Op(_Description):
    """A kind of arithmetic: "add", "mul", "div", "pow", "shift", "bw", "maxmin" or "func:NAME"."""

    dtype: Any = None
    name: str | None = None
    count_granularity: str | None = None
    kernel_name: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class MemAccess(_Description):
    """A kind of "load" or "store" of "global" or "local" memory.

    The strides are in elements, for each hardware axis that the subscripts name.
    """

    mtype: str | None = None
    dtype: Any = None
    lid_strides: Mapping[int, Any] | None = None
    gid_strides: Mapping[int, Any] | None = None
    direction: str | None = None
    variable: str | None = None
    variable_tags: frozenset[str] | None = None
    count_granularity: str | None = None
    kernel_name: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Sync(_Description):
    """A "kernel_launch", a "barrier_global" or a "barrier_local"."""

    kind: str | None = None
    kernel_name: str | None = None


class ToCountMap(Mapping[Any, Count]):
    """Counts by their kind. Looking up a key with open fields sums all that agree with it."""

    def __init__(self, count_map: Mapping[Any, Count] | Iterable[tuple[Any, Count]] = ()) -> None:
        self.count_map: dict[Any, Count] = {}
        for key, count in count_map.items() if isinstance(count_map, Mapping) else count_map:
            self.count_map[key] = self.count_map.get(key, Count()) + count

    def __getitem__(self, key: Any) -> Count:
        wanted = (Sync(key) if isinstance(key, str) else key)._given().items()
        found = self.filter_by_func(lambda each: wanted <= each._given().items())
        if not found:
            raise KeyError(key)
        return found.sum()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.count_map)

    def __len__(self) -> int:
        return len(self.count_map)

    def __add__(self, other: ToCountMap) -> ToCountMap:
        return ToCountMap([*self.count_map.items(), *other.count_map.items()])

    def __mul__(self, factor: int) -> ToCountMap:
        return ToCountMap((key, count * factor) for key, count in self.count_map.items())

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "\n".join(sorted(f"{key}: {count}" for key, count in self.count_map.items()))

    def copy(self) -> ToCountMap:
        """Another map with the same counts."""
        return ToCountMap(self.count_map)

    def filter_by_func(self, func: Callable[[Any], bool]) -> ToCountMap:
        """The entries whose key passes a test."""
        return ToCountMap(entry for entry in self.count_map.items() if func(entry[0]))

    def filter_by(self, **allowed: Any) -> ToCountMap:
        """The entries that have, in each field named, the value given or one in the list given."""

        def passes(key: Any) -> bool:
            return all(
                _normal(name, getattr(key, name))
                in [_normal(name, v) for v in (some if isinstance(some, list | tuple) else [some])]
                for name, some in allowed.items()
            )

        return self.filter_by_func(passes)

    def _with_keys(self, change: Callable[[_Key], _Key]) -> ToCountMap:
        return ToCountMap((change(key), count) for key, count in self.count_map.items())

    def group_by(self, *fields: str) -> ToCountMap:
        """The sums of the entries that agree in these fields."""
        return self._with_keys(lambda key: type(key)(**{f: getattr(key, f) for f in fields}))

    def with_set_attributes(self, **values: Any) -> ToCountMap:
        """The map with these values in every key."""
        return self._with_keys(lambda key: dataclasses.replace(key, **values))

    def to_bytes(self) -> ToCountMap:
        """Each count times the size of its key's type."""
        return ToCountMap(
            (key, count * np.dtype(key.dtype).itemsize) for key, count in self.count_map.items()
        )

    def sum(self) -> Count:
        """The total of all entries."""
        return sum(self.count_map.values(), Count())

    def eval_and_sum(self, params: Mapping[str, int] | None = None) -> int:
        """The total of all entries at these sizes."""
        return self.sum().eval_with_dict(dict(params or {}))


ToCountPolynomialMap = ToCountMap


def _subgroup(size: int | str | None) -> int:
    return 32 if size == "guess" else int(size or 0)


def get_op_map(
    program: Kernel,
    count_redundant_work: bool = False,
    count_within_subscripts: bool = True,
    subgroup_size: int | str | None = None,
    entrypoint: str | None = None,
    within: str | None = None,
) -> ToCountMap:
    """The arithmetic by type and kind: for each work item, or each sub-group if that has a size.

    A statement takes effect once along a hardware axis that it lacks, so there is no redundant
    work to count.
    """
    program = program.with_entrypoints(entrypoint or program.name)
    size, match = _subgroup(subgroup_size), str(within or "")
    rows = _core.count_operations(program, count_within_subscripts, size, match)
    return ToCountMap(
        (Op(dtype, name, granularity, program.name), count)
        for dtype, name, granularity, count in rows
    )


def get_mem_access_map(
    program: Kernel,
    count_redundant_work: bool = False,
    subgroup_size: int | str | None = None,
    entrypoint: str | None = None,
    within: str | None = None,
) -> ToCountMap:
    """The loads and stores of global and local memory.

    With a `subgroup_size`, local accesses and those that are the same along `l.0` count once for
    each sub-group.
    """
    program = program.with_entrypoints(entrypoint or program.name)
    rows = _core.count_accesses(program, _subgroup(subgroup_size), str(within or ""))

    def described(key: list[Any], tag: str, granularity: str) -> MemAccess:
        fields: list[Any] = [*key, frozenset([tag] if tag else ()), granularity, program.name]
        return MemAccess(*fields)

    return ToCountMap(
        (described(key, tag, granularity), count) for *key, tag, granularity, count in rows
    )


def get_synchronization_map(
    program: Kernel, subgroup_size: int | str | None = None, entrypoint: str | None = None
) -> ToCountMap:
    """The launches and barriers that one work item on a GPU meets."""
    program = program.with_entrypoints(entrypoint or program.name)
    rows = _core.count_synchronizations(program)
    return ToCountMap((Sync(kind, program.name), count) for kind, count in rows)
