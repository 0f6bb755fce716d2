"""Visitors of expressions, with the method names of loopy's mappers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle import _core
from treadle._core import Expr

__all__ = ["CombineMapper", "IdentityMapper", "Mapper", "WalkMapper", "get_dependencies", "parse"]


def parse(text: str) -> Expr:
    """The expression that `text` spells in the kernel language."""
    return Expr(text)


def get_dependencies(expression: Any) -> frozenset[str]:
    """The variables, arrays and loops that an expression names and does not bind itself."""
    return frozenset(_core.free_names(Expr(expression)))


class Mapper:
    """Calls `map_KIND` for a node if the class has it, and `map_other` if not.

    The kinds are `constant`, `variable`, `subscript`, `lookup`, `call`, `type_cast`, `reduction`,
    `sub_array_ref`, `if`, `sum`, `product`, `quotient`, `floor_div`, `remainder`, `power`, `min`,
    `max`, `comparison`, and those of the shifts and of the bitwise and logical operators.
    """

    def __call__(self, expression: Any, *args: Any) -> Any:
        node = Expr(expression)
        return getattr(self, f"map_{_core.node_kind(node)}", self.map_other)(node, *args)

    rec = __call__

    def map_other(self, node: Expr, *args: Any) -> Any:
        """The result for a node whose kind has no method."""
        raise NotImplementedError(f"{type(self).__name__} has no map_{_core.node_kind(node)}")

    def _operands(self, node: Expr, *args: Any) -> list[Any]:
        return [self.rec(operand, *args) for operand in _core.node_operands(node)]


class CombineMapper(Mapper):
    """Folds an expression: a node's result is `combine` of its operands' results."""

    def combine(self, values: Iterable[Any]) -> Any:
        """One result from several, or from none."""
        raise NotImplementedError(f"{type(self).__name__} has no combine")

    def map_other(self, node: Expr, *args: Any) -> Any:
        """Combines the results for the operands."""
        return self.combine(self._operands(node, *args))


class IdentityMapper(Mapper):
    """Rebuilds an expression from the results for its operands."""

    def map_other(self, node: Expr, *args: Any) -> Expr:
        """The same kind of node with the mapped operands."""
        return _core.with_operands(node, [Expr(each) for each in self._operands(node, *args)])


class WalkMapper(Mapper):
    """Visits every node."""

    def map_other(self, node: Expr, *args: Any) -> None:
        """Visits the operands."""
        self._operands(node, *args)
