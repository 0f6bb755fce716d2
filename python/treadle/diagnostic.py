"""The errors that Treadle raises, under loopy's names."""


class LoopyError(RuntimeError):
    """Every refusal. `code` is its stable kind, such as "race"."""

    code = "definition"

    def __str__(self) -> str:
        # KeyError would show the message in quotes, on one line.
        return RuntimeError.__str__(self)


Error = LoopyError


class ParseError(LoopyError, ValueError):
    """Text that does not parse."""


class UnknownNameError(LoopyError, KeyError, ValueError):
    """A loop, variable, function, statement, option or argument that does not exist."""


class LoopyTypeError(LoopyError, TypeError):
    """An argument of the wrong type, or one that is missing."""


class LoopyValueError(LoopyError, ValueError):
    """An argument of the wrong shape, size or value, or a transformation that does not apply."""


class TypeInferenceFailure(LoopyTypeError):
    """Types that cannot be inferred or combined."""


class StaticValueFindingError(LoopyValueError):
    """Shapes that cannot be inferred or do not agree."""


class LoopyIndexError(LoopyError, IndexError):
    """A subscript outside its array."""


class VariableAccessNotOrdered(LoopyError):
    """Conflicting accesses with no dependency between them."""


class DependencyCycleFound(LoopyError):
    """Statements that wait for each other."""


class RaceError(LoopyError):
    """Parallel iterations that touch one element."""


class MissingBarrierError(RaceError):
    """A race between groups that a global barrier would mend."""


class MissingDefinitionError(LoopyError):
    """A value that is read where it was never written or no longer lives."""


class ReductionIsNotTriangularError(LoopyValueError):
    """A reduction that cannot become a scan."""


class UnsupportedError(LoopyError, NotImplementedError):
    """A feature that Treadle or the device lacks."""


class OutOfMemoryError(LoopyError, MemoryError):
    """Memory that cannot be had."""


class FileError(LoopyValueError):
    """A file that cannot be read, written or understood."""


class AutomaticTestFailure(LoopyError):
    """A result that differs from its reference."""


class LoopyWarning(UserWarning):
    """For filters written for loopy. Where loopy warns, Treadle is right or refuses."""


class WriteRaceConditionWarning(LoopyWarning):
    """For filters written for loopy. Treadle raises RaceError."""


class DirectCallUncachedWarning(LoopyWarning):
    """For filters written for loopy. Treadle caches direct calls."""


# loopy's classes for failures that Treadle does not have, for `except` clauses that name them.
CannotBranchDomainTree = ExpressionNotAffineError = UnscheduledInstructionError = LoopyValueError
ExpressionToAffineConversionError = UnableToDetermineAccessRangeError = LoopyValueError
DependencyTypeInferenceFailure = TypeInferenceFailure
LoopyWarningBase = LoopyAdvisory = ParameterFinderWarning = LoopyWarning

_CLASSES: dict[str, type[LoopyError]] = {
    "syntax": ParseError,
    "unknown_name": UnknownNameError,
    "definition": LoopyValueError,
    "type": TypeInferenceFailure,
    "shape": StaticValueFindingError,
    "bounds": LoopyIndexError,
    "unordered": VariableAccessNotOrdered,
    "dependency_cycle": DependencyCycleFound,
    "race": RaceError,
    "missing_barrier": MissingBarrierError,
    "uninitialized": MissingDefinitionError,
    "transform": LoopyValueError,
    "unknown_argument": UnknownNameError,
    "missing_argument": LoopyTypeError,
    "argument_type": LoopyTypeError,
    "argument_value": LoopyValueError,
    "limit": LoopyValueError,
    "unsupported": UnsupportedError,
    "out_of_memory": OutOfMemoryError,
    "file": FileError,
    "mismatch": AutomaticTestFailure,
}


def error(code: str, text: str) -> BaseException:
    """The exception for a refusal of the kind `code`."""
    code = code.replace("-", "_")
    if code == "interrupted":
        return KeyboardInterrupt()
    is_scan = code == "transform" and "triangular" in text
    made = (ReductionIsNotTriangularError if is_scan else _CLASSES.get(code, LoopyError))(text)
    made.code = code
    return made
