"""Kernels made from other kernels or from a short description, and questions about schedules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import treadle
from treadle import _core
from treadle._core import Kernel

__all__ = [
    "find_one_rule_matching",
    "find_padding_multiple",
    "find_rules_matching",
    "find_unused_axis_tag",
    "fuse_kernels",
    "get_iname_duplication_options",
    "has_schedulable_iname_nesting",
    "make_copy_kernel",
    "make_einsum",
    "merge",
]


def merge(translation_units: Iterable[Kernel]) -> Kernel:
    """The kernel that none of the others calls, with those as its callees."""
    return _core.merge(list(translation_units))


def fuse_kernels(
    kernels: Iterable[Kernel],
    suffixes: Sequence[str] | None = None,
    data_flow: Iterable[tuple[str, int, int]] | None = None,
) -> Kernel:
    """One kernel with the statements of all, in which equal names are one argument or loop.

    Each entry `(variable, source, sink)` of `data_flow` makes what kernel number `sink` does with
    the variable follow what number `source` does. `suffixes` go on the kernels' temporaries.
    """
    return _core.fuse_kernels(list(kernels), list(suffixes or ()), list(data_flow or ()))


def make_einsum(spec: str, arg_names: str | Iterable[str], **options: Any) -> Kernel:
    """The contraction that `numpy.einsum(spec, ...)` computes, into `out`.

    Its loops are the letters of `spec`, and its sizes `Ni`, `Nj`, ... `options` are those of
    `make_kernel`.
    """
    domain, statement = _core.einsum_text(spec, arg_names)
    kernel: Kernel = treadle.make_kernel(domain, statement, **{"name": "einsum", **options})
    return kernel


def make_copy_kernel(new_dim_tags: str, old_dim_tags: str | None = None) -> Kernel:
    """Copies `input`, which is row-major or has `old_dim_tags`, to `output` in another layout."""
    return _core.make_copy_kernel(new_dim_tags, old_dim_tags or "")


def find_padding_multiple(
    kernel: Kernel, variable: str, axis: int, align_bytes: int, allowed_waste: float = 0.1
) -> int:
    """The fewest steps along an axis that can be padded as one with at most this waste."""
    return _core.find_padding_multiple(kernel, variable, axis, align_bytes, allowed_waste)


def find_unused_axis_tag(kernel: Kernel, kind: str, insn_match: str | None = None) -> str:
    """The first tag of kind "g" or "l", such as "l.1", that no selected statement uses."""
    return _core.find_unused_axis_tag(kernel, kind, str(insn_match or ""))


def get_iname_duplication_options(kernel: Kernel) -> Iterator[tuple[str, str]]:
    """Arguments for `duplicate_inames` that each mend two loops that cannot be nested."""
    return iter(_core.iname_duplication_options(kernel))


def has_schedulable_iname_nesting(kernel: Kernel) -> bool:
    """Whether, of any two loops that share a statement, one holds all statements of the other."""
    return not _core.iname_duplication_options(kernel)


def find_rules_matching(kernel: Kernel, pattern: str) -> list[Any]:
    """The substitution rules whose names fit a shell-style pattern."""
    return [kernel.substitutions[name] for name in _core.matching_rules(kernel, pattern)]


def find_one_rule_matching(kernel: Kernel, pattern: str) -> Any:
    """The one rule whose name fits a shell-style pattern."""
    rules = find_rules_matching(kernel, pattern)
    if len(rules) != 1:
        raise treadle.diagnostic.error("argument_value", f"{len(rules)} rules fit '{pattern}'")
    return rules[0]
