"""Kernels from expressions, for programs that generate them.

builder = KernelBuilder(name="scale")
i = builder.add_loop("i", 0, variable("n"))
builder.assign(variable("y")[i], 2 * variable("x")[i])
kernel = builder.build()
"""

from collections.abc import Iterable
from typing import Any

from . import _creation
from ._core import Expr, Kernel, reduce, select
from ._statements import Assignment, BarrierInstruction, CallInstruction, InstructionBase
from ._variables import Declaration, auto
from .diagnostic import error

__all__ = ["KernelBuilder", "call", "maximum", "minimum", "reduce", "select", "sum", "variable"]


def variable(name: str) -> Expr:
    """A loop, a size, a scalar or an array by its name. Subscript it with square brackets."""
    if not name.isidentifier():
        raise error("definition", f"'{name}' is not a name; Expr(text) parses an expression")
    return Expr(name)


def call(function: str, *operands: Any) -> Expr:
    """A call of a function, a rule or a callee, such as `call("sqrt", x)`."""
    return variable(function)(*operands)


def sum(inames: Any, operand: Any) -> Expr:
    """The sum of `operand` over one loop or several."""
    return reduce("sum", inames, operand)


def minimum(a: Any, b: Any) -> Expr:
    """The lesser of two values."""
    return Expr(a).minimum(b)


def maximum(a: Any, b: Any) -> Expr:
    """The greater of two values."""
    return Expr(a).maximum(b)


class Block:
    """An open block. Leaving a `with` statement on it calls the builder's `end`."""

    def __init__(self, builder: "KernelBuilder") -> None:
        self._builder = builder

    def __enter__(self) -> None:
        pass

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None:
            self._builder.end()


class KernelBuilder:
    """Collects loops, variables and statements, then infers the rest as `make_kernel` does.

    Takes `make_kernel`'s keywords. A statement's attributes are those of `Assignment`: `id`,
    `depends_on`, `within_inames`, `predicates`, `tags`, `atomic` and so on.
    """

    def __init__(self, **options: Any) -> None:
        self._outliner = _creation.outliner_with(options)

    def add_loop(self, iname: str, begin: Any, end: Any) -> Expr:
        """A loop over `begin <= iname < end`."""
        loop = variable(iname)
        self._outliner.add_constraints(iname, [Expr(begin) <= loop, loop < end])
        return loop

    def add_domain(self, domain: Any, constraints: Iterable[Any] | None = None) -> None:
        """A domain as text, or loops with the affine comparisons that bound them."""
        if constraints is None:
            self._outliner.add_domain(str(domain))
        else:
            self._outliner.add_constraints(domain, constraints)

    def assume(self, condition: Any) -> None:
        """A condition on the sizes, which is checked at each call."""
        self._outliner.assume(Expr(condition))

    def declare(self, declaration: Declaration) -> Any:
        """Declares an argument or a temporary and returns it; a tuple for a name such as "x, y"."""
        declaration._declare_in(self._outliner)
        made = tuple(variable(name.strip()) for name in declaration.name.split(","))
        return made[0] if len(made) == 1 else made

    def add_rule(self, name: str, parameters: Any, body: Any) -> Expr:
        """`name(parameters) := body`. Call the result to use it."""
        self._outliner.add_rule(name, parameters, Expr(body))
        return variable(name)

    def assign(self, target: Any, value: Any, **attributes: Any) -> None:
        """`target = value`. A tuple of targets takes the results of a reduction or a call."""
        if isinstance(target, tuple):
            self.add(CallInstruction(target, value, **attributes))
        elif attributes:
            self.add(Assignment(target, value, **attributes))
        else:
            self._outliner.add_statement(0, (target,), value, (), (), "")

    def define(self, target: Any, value: Any, dtype: Any = auto, **attributes: Any) -> Expr:
        """`<> target = value`, which also declares the temporary. Returns the target."""
        if attributes:
            self.add(Assignment(target, value, temp_var_type=dtype, **attributes))
        else:
            self._outliner.add_statement(0, (target,), value, (dtype,), (), "")
        return Expr(target)

    def add_barrier(self, synchronization_kind: str = "global", **attributes: Any) -> None:
        """`... gbarrier`, or `... lbarrier` for "local"."""
        self.add(BarrierInstruction(synchronization_kind=synchronization_kind, **attributes))

    def add(self, statement: InstructionBase) -> None:
        """A statement that was made as an object, or taken from another kernel."""
        statement._add_to(self._outliner)

    def add_text(self, text: str) -> None:
        """Statements, blocks and rules in the kernel language."""
        self._outliner.add_text(text)

    def begin_for(self, *inames: Any) -> Block:
        """Opens a `for` block."""
        self._outliner.begin_for(inames)
        return Block(self)

    def begin_if(self, condition: Any) -> Block:
        """Opens an `if` block."""
        self._outliner.begin_if(Expr(condition))
        return Block(self)

    def begin_elif(self, condition: Any) -> None:
        """Starts the next branch of the open `if` block."""
        self._outliner.begin_branch(Expr(condition))

    def begin_else(self) -> None:
        """Starts the last branch of the open `if` block."""
        self._outliner.begin_branch(None)

    def begin_with(self, **attributes: Any) -> Block:
        """Opens a block whose statements all get these attributes."""
        shared = InstructionBase(**attributes)
        if shared.predicates:
            raise error("argument_value", "a block takes its conditions through begin_if")
        self._outliner.begin_with(shared._attributes())
        return Block(self)

    def end(self) -> None:
        """Closes the innermost block."""
        self._outliner.end()

    def build(self) -> Kernel:
        """The kernel so far. More may be added afterwards."""
        return self._outliner.build(False)
