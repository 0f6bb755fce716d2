"""Python's functions for the library's transformations."""

import functools
from collections.abc import Mapping
from typing import Any

from ._core import Kernel, apply_step, transformation_names, transformation_signature
from .diagnostic import error

# What loopy calls the first parameter, in one function or another.
_KERNEL_NAMES = ("kernel", "t_unit", "prog", "program", "knl", "prog_or_kernel")

names = functools.cache(transformation_names)


def _with_numpy_types(types: Any) -> Any:
    """Text such as "f8" or "float" means what it does to NumPy, and so to loopy."""
    from ._convert import type_name  # It imports NumPy, which is slow.

    if not isinstance(types, Mapping):
        return types
    return {names: type_name(dtype) for names, dtype in types.items()}


class Transformation:
    """A function from a kernel to a kernel. Its signature is fetched when asked for."""

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name

    def __call__(self, kernel: Any = None, /, *args: Any, **kwargs: Any) -> Kernel:
        if kernel is None:
            kernel = next((kwargs.pop(name) for name in _KERNEL_NAMES if name in kwargs), None)
        if not isinstance(kernel, Kernel):
            raise error(
                "argument_type",
                f"{self.__name__}() takes a kernel first, not {type(kernel).__name__}; "
                "convert one of loopy's with from_loopy",
            )
        if self.__name__ in ("add_dtypes", "add_and_infer_dtypes"):
            args = (*map(_with_numpy_types, args[:1]), *args[1:])
            kwargs = {name: _with_numpy_types(value) for name, value in kwargs.items()}
        return apply_step(kernel, self.__name__, args, kwargs)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        summary, _ = transformation_signature(self.__name__)
        return f"{self.__name__}{self.__signature__}\n\n{summary}"

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        parameters = [Parameter("kernel", Parameter.POSITIONAL_OR_KEYWORD, annotation="Kernel")]
        for name, annotation, is_optional, default, collects in transformation_signature(
            self.__name__
        )[1]:
            if collects:
                parameters.append(Parameter(name, Parameter.VAR_KEYWORD, annotation="Any"))
            else:
                shown = default if is_optional else Parameter.empty
                parameters.append(
                    Parameter(
                        name, Parameter.POSITIONAL_OR_KEYWORD, default=shown, annotation=annotation
                    )
                )
        return Signature(parameters, return_annotation="Kernel", __validate_parameters__=False)

    def __repr__(self) -> str:
        return f"<transformation treadle.{self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformation, (self.__name__,)
