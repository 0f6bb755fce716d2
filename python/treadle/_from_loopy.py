"""Kernels that loopy's own objects describe, as pytato, sumpy and Firedrake build them."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import loopy
import numpy as np
import pymbolic
from loopy.kernel import array as axis_tags
from loopy.kernel import data as loop_tags

import treadle

from . import _creation, _statements, _variables
from ._core import Expr, Kernel, reduce, select
from .diagnostic import error

_FOLDS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Sum": operator.add,
    "Product": operator.mul,
    "Min": Expr.minimum,
    "Max": Expr.maximum,
    "LogicalAnd": Expr.and_,
    "LogicalOr": Expr.or_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
_PAIRS: dict[str, tuple[Callable[[Expr, Expr], Expr], str, str]] = {
    "Quotient": (operator.truediv, "numerator", "denominator"),
    "FloorDiv": (operator.floordiv, "numerator", "denominator"),
    "Remainder": (operator.mod, "numerator", "denominator"),
    "Power": (operator.pow, "base", "exponent"),
    "LeftShift": (operator.lshift, "shiftee", "shift"),
    "RightShift": (operator.rshift, "shiftee", "shift"),
}
_COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": Expr.eq,
    "!=": Expr.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A longer chain is cut into runs, which keeps it inside the limit on an expression's depth.
_LONGEST_RUN = 500


def _fold(combine: Callable[[Expr, Expr], Expr], operands: list[Expr]) -> Expr:
    runs = [operands[k : k + _LONGEST_RUN] for k in range(0, len(operands), _LONGEST_RUN)]
    return functools.reduce(combine, (functools.reduce(combine, run) for run in runs))


def _is_negation(product: Any) -> bool:
    """pymbolic writes `-x` as `-1*x`, which would widen an unsigned `x`."""
    first = product.children[0] if len(product.children) > 1 else None
    return isinstance(first, int) and first == -1


def _fills(kernel: Any) -> set[str]:
    """The statements that stage a tile for work items, as `add_prefetch` makes them.

    In loopy they meet their readers in the sequential loops that both share, whichever parallel
    loops each has. Treadle orders its own fills in that way.
    """
    if not any(each.tags_of_type(loop_tags.ConcurrentTag) for each in kernel.inames.values()):
        return set()
    return {
        each.id
        for each in kernel.instructions
        if isinstance(each, loopy.Assignment)
        and (tile := kernel.temporary_variables.get(each.assignee_name)) is not None
        and tile.shape != ()
        and tile.address_space != loopy.AddressSpace.GLOBAL
        and len(kernel.writer_map()[tile.name]) == 1
        and tile.name not in each.read_dependency_names()
    }


class Converter:
    """Converts one translation unit, and collects what it has to leave out."""

    def __init__(self, callables: Any) -> None:
        self.callables = callables
        self.left_out: dict[str, str] = {}

    def leave_out(self, name: str, remedy: str) -> None:
        self.left_out[name] = remedy

    def expression(self, node: Any) -> Expr:
        if isinstance(node, int | float | complex | np.generic):
            return Expr(node)
        for kind in type(node).__mro__:
            name = kind.__name__
            if name == "Product" and _is_negation(node):
                return -_fold(operator.mul, self.expressions(node.children[1:]))
            if name in _FOLDS:
                operands = self.expressions(node.children) or [Expr(int(name == "Product"))]
                return _fold(_FOLDS[name], operands)
            if name in _PAIRS:
                combine, left, right = _PAIRS[name]
                return combine(*self.expressions([getattr(node, left), getattr(node, right)]))
            if (made := self.other_node(name, node)) is not None:
                return made
        raise error("unsupported", f"from_loopy cannot carry over {type(node).__name__}: {node}")

    def expressions(self, nodes: Any) -> list[Expr]:
        return [self.expression(n) for n in (nodes if isinstance(nodes, tuple | list) else [nodes])]

    def other_node(self, kind: str, node: Any) -> Expr | None:
        match kind:
            case "Variable":
                return Expr(node.name)
            case "Subscript":
                return Expr(node.aggregate.name)[tuple(self.expressions(node.index))]
            case "LinearSubscript":
                return Expr(node.aggregate.name).flat(self.expression(node.index))
            case "Lookup":
                return self.expression(node.aggregate).member(node.name)
            case "Comparison":
                return _COMPARISONS[node.operator](*self.expressions([node.left, node.right]))
            case "LogicalNot":
                return self.expression(node.child).not_()
            case "BitwiseNot":
                return ~self.expression(node.child)
            case "If":
                return select(*self.expressions([node.condition, node.then, node.else_]))
            case "CommonSubexpression":
                return self.expression(node.child)
            case "TaggedExpression":
                return self.expression(node.expr)
            case "TypeCast":
                return self.expression(node.child).astype(node.type)
            case "NaN":
                return Expr((node.data_type or float)("nan"))
            case "Reduction":
                operation = ("simul " * node.allow_simultaneous) + str(node.operation)
                return reduce(operation, node.inames, *self.expressions(node.expr))
            case "SubArrayRef":
                return self.expression(node.subscript).swept([i.name for i in node.swept_inames])
            case "Call":
                return Expr(self.function_name(node.function.name))(
                    *self.expressions(node.parameters)
                )
        return None

    def function_name(self, key: Any) -> str:
        """Type inference numbers the variants of a function, and the table knows its own name."""
        entry = self.callables.get(key)
        if isinstance(entry, loopy.ScalarCallable):
            if not type(entry).__module__.startswith("loopy."):
                self.leave_out(entry.name, "it is Python code; give its C to register_function")
            key = entry.name
        if not isinstance(key, str):
            raise error(
                "unsupported", f"from_loopy cannot carry over {key}; convert before preprocessing"
            )
        return key

    def size(self, value: Any) -> Any:
        return (
            value
            if value is None or value is loopy.auto or isinstance(value, str)
            else self.expression(value)
        )

    def layout(self, array: Any) -> list[str] | None:
        """loopy spells out the strides of a dense array too; levels say more, where they fit."""
        tags = array.dim_tags
        if not tags:
            return None
        strided = [
            k for k, tag in enumerate(tags) if isinstance(tag, axis_tags.FixedStrideArrayDimTag)
        ]
        levels = self.dense_levels(array, strided)
        if levels == strided[::-1] and len(strided) == len(tags):
            return None
        has_lanes = any(isinstance(tag, axis_tags.VectorArrayDimTag) for tag in tags)
        texts = [str(tag) for tag in tags]
        for k, tag in enumerate(tags):
            if isinstance(tag, axis_tags.ComputedStrideArrayDimTag):
                texts[k] = f"N{tag.layout_nesting_level}"
            elif k in strided and levels is not None:
                texts[k] = f"N{levels.index(k)}"
            elif k in strided:
                texts[k] = (
                    "stride:auto" if tag.stride is loopy.auto else f"stride:{self.size(tag.stride)}"
                )
        if has_lanes and levels is None:
            self.leave_out(array.name, "it has both a `vec` axis and padded strides")
        return texts

    @staticmethod
    def dense_levels(array: Any, axes: list[int]) -> list[int] | None:
        """The axes from the fastest, if their strides leave no gap."""
        if not isinstance(array.shape, tuple) or any(
            array.shape[k] is None or array.dim_tags[k].stride is loopy.auto for k in axes
        ):
            return None
        # Polynomials that agree at large, unrelated values are the same.
        sizes = _LargeSizes()
        strides = {k: pymbolic.evaluate(array.dim_tags[k].stride, sizes) for k in axes}
        extents = {k: pymbolic.evaluate(array.shape[k], sizes) for k in axes}
        order = sorted(axes, key=lambda k: (strides[k], extents[k] != 1, -k))
        span = 1
        for k in order:
            if strides[k] != span:
                return None
            span *= extents[k]
        return order

    def variable(self, given: Any) -> _variables.Declaration:
        dtype = (
            None
            if given.dtype is None or given.dtype is loopy.auto
            else getattr(given.dtype, "numpy_dtype", given.dtype)
        )
        if isinstance(dtype, loopy.LoopyType):
            raise error(
                "unsupported",
                f"from_loopy cannot carry over '{given.name}', of the opaque type {dtype}",
            )
        if isinstance(given, loopy.ValueArg):
            return _variables.ValueArg(given.name, dtype)
        shape = (
            tuple(map(self.size, given.shape)) if isinstance(given.shape, tuple) else given.shape
        )
        fields = {
            "dim_tags": self.layout(given),
            "offset": self.size(given.offset),
            "alignment": given.alignment,
            "dim_names": given.dim_names,
            "for_atomic": type(given.dtype).__name__.startswith("Atomic"),
        }
        if isinstance(given, loopy.TemporaryVariable):
            fields |= {
                name: getattr(given, name) for name in ("initializer", "read_only", "base_storage")
            }
            return _variables.TemporaryVariable(
                given.name, dtype, shape, given.address_space, **fields
            )
        kind = {loopy.ConstantArg: _variables.ConstantArg, loopy.ImageArg: _variables.ImageArg}
        return kind.get(type(given), _variables.GlobalArg)(
            given.name, dtype, shape, is_input=given.is_input, is_output=given.is_output, **fields
        )

    def statement(self, given: Any) -> _statements.InstructionBase:
        copied = {
            "id",
            "depends_on",
            "depends_on_is_final",
            "within_inames",
            "groups",
            "conflicts_with_groups",
            "no_sync_with",
            "priority",
        }
        fields = {name: getattr(given, name) for name in copied}
        fields["within_inames_is_final"] = True
        fields["tags"] = [
            t.value for t in given.tags if isinstance(t, loopy.LegacyStringInstructionTag)
        ]
        # loopy keeps conditions in no order. Those that read no array may guard those that do.
        fields["predicates"] = sorted(
            self.expressions(list(given.predicates)), key=lambda p: (str(p).count("["), str(p))
        )
        if isinstance(given, loopy.BarrierInstruction):
            return _statements.BarrierInstruction(
                synchronization_kind=given.synchronization_kind, mem_kind=given.mem_kind, **fields
            )
        if isinstance(given, loopy.MultiAssignmentBase):
            targets, value = self.expressions(given.assignees), self.expression(given.expression)
            return _statements.CallInstruction(
                targets, value, atomic=bool(given.atomicity), **fields
            )
        if not isinstance(given, loopy.NoOpInstruction):
            self.leave_out(
                given.id, f"it is a {type(given).__name__}; write it in the kernel language"
            )
        return _statements.NoOpInstruction(**fields)

    def options(self, given: Any, is_callee: bool) -> dict[str, Any]:
        for hooks in ("preamble_generators", "symbol_manglers"):
            if getattr(given, hooks):
                self.leave_out(hooks, "they are Python code; " + _creation.ABSENT[hooks])
        if not getattr(given.options, "allow_fp_reordering", True):
            self.leave_out("allow_fp_reordering", "multiply-adds may be fused, and sums regrouped")
        return {
            "name": given.name,
            "assumptions": str(given.assumptions),
            "options": {
                name: getattr(given.options, name)
                for name in treadle.Options()._fields
                if hasattr(given.options, name)
            },
            "target": self.target(given.target),
            "index_dtype": given.index_dtype,
            "loop_priority": sorted(given.loop_priority),
            "silenced_warnings": list(given.silenced_warnings),
            "preambles": list(given.preambles),
            "is_callee": is_callee,
        }

    def target(self, given: Any) -> str | None:
        languages = {
            "OpenCLTarget": "opencl",
            "CudaTarget": "cuda",
            "ExecutableCTarget": "executable_c",
            "CTarget": "c",
        }
        for kind in type(given).__mro__:
            if kind.__name__ in languages:
                return languages[kind.__name__]
        self.leave_out("target", f"Treadle has no {type(given).__name__}; any kernel runs on `cpu`")
        return None

    def kernel(self, given: Any, is_callee: bool) -> Kernel:
        outliner = _creation.outliner_with(self.options(given, is_callee))
        _creation.add_domains(outliner, list(given.domains))
        for iname, slabs in given.iname_slab_increments.items():
            outliner.set_slabs(iname, *slabs)
        for each in [*given.args, *given.temporary_variables.values()]:
            self.variable(each)._declare_in(outliner)
        for rule in given.substitutions.values():
            outliner.add_rule(rule.name, rule.arguments, self.expression(rule.expression))
        fills = _fills(given)
        for each in given.instructions:
            self.statement(each).copy(_carried=", derived" * (each.id in fills))._add_to(outliner)
        kernel = outliner.build(True)
        tags = {
            name: {"forceseq": "for"}.get(str(tag), str(tag))
            for name, iname in given.inames.items()
            for tag in sorted(
                iname.tags_of_type(loop_tags.InameImplementationTag),
                key=lambda t: isinstance(t, loop_tags.ConcurrentTag),
            )
        }
        return treadle.tag_inames(kernel, tags) if tags else kernel


class _LargeSizes(dict[str, int]):
    """A large value for each name, the same at each look-up."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, 1_000_003 + 7919 * len(self) ** 2 + 104_729 * len(self))


def convert(t_unit: Any, ignore: Iterable[str]) -> Kernel:
    if isinstance(t_unit, loopy.LoopKernel):
        t_unit = loopy.make_program(t_unit).with_entrypoints(t_unit.name)
    if not isinstance(t_unit, loopy.TranslationUnit):
        raise error(
            "argument_type", f"from_loopy takes one of loopy's kernels, not {type(t_unit).__name__}"
        )
    if len(t_unit.entrypoints) > 1:
        raise error(
            "unsupported", "from_loopy takes one entry point; choose it with with_entrypoints"
        )
    converter = Converter(t_unit.callables_table)
    kernels = [
        converter.kernel(each.subkernel, name not in t_unit.entrypoints)
        for name, each in t_unit.callables_table.items()
        if isinstance(each, loopy.CallableKernel)
    ]
    if faults := [
        f"\n  '{name}': {why}" for name, why in converter.left_out.items() if name not in ignore
    ]:
        raise error(
            "unsupported",
            f"from_loopy cannot carry over:{''.join(faults)}\n"
            "  help: list in `ignore` what may be left out",
        )
    return treadle.merge(kernels) if len(kernels) > 1 else kernels[0]
