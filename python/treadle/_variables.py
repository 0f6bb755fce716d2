"""Declarations of arguments and temporaries."""

import enum
from typing import Any, ClassVar

from . import _core
from ._record import Record


class auto:
    """Stands for a shape, a type, an offset or an address space that Treadle works out."""


class AddressSpace(enum.IntEnum):
    """Where a temporary lives: with one work item, one group, or the whole device."""

    PRIVATE = 0
    LOCAL = 1
    GLOBAL = 2


class NumpyType:
    """A variable's type. It equals the NumPy type that it holds, and converts to it."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = _core.numpy_dtype(dtype)
        self.numpy_dtype = self.dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dtype":
            raise AttributeError(name)
        return getattr(self.dtype, name)

    def is_integral(self) -> bool:
        return self.dtype.kind in "iu"

    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def __eq__(self, other: object) -> bool:
        return other is not None and other is not auto and bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return f"np:{self.dtype!r}"


def to_loopy_type(dtype: Any, *_: Any, **__: Any) -> Any:
    """A NumpyType; None and `auto` stay as they are."""
    return dtype if dtype is None or dtype is auto or type(dtype) is NumpyType else NumpyType(dtype)


class Declaration(Record):
    """What arguments and temporaries share. A name such as "x, y" declares several."""

    _kind: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]] = {"dtype": None, "tags": frozenset()}

    def __init__(self, name: str, dtype: Any, tags: Any, fields: dict[str, Any]) -> None:
        if not fields.keys() <= self._defaults.keys() and (
            unknown := fields.keys() - self._defaults.keys() - _INTERNAL
        ):
            # The library names the nearest parameter.
            _core.Outliner().declare(self._kind, None, {"name": name, unknown.pop(): None})
        self._fields = {"name": name, "dtype": to_loopy_type(dtype), **fields}
        if tags:
            self._fields["tags"] = frozenset(tags)

    def _declare_in(self, outliner: _core.Outliner) -> None:
        defaults = self._defaults
        fields = {
            key: value for key, value in self._fields.items() if value is not defaults.get(key, ...)
        }
        fields.pop("tags", None)
        dtype = fields.pop("dtype", None)
        outliner.declare(self._kind, dtype.dtype if type(dtype) is NumpyType else dtype, fields)

    def tagged(self, tags: Any) -> "Declaration":
        """With more tags, which are for the caller's own use."""
        more = tags if isinstance(tags, set | frozenset | list | tuple) else [tags]
        return self.copy(tags=self.tags | frozenset(more))


_INTERNAL = {"is_weak", "is_accumulator", "streaming", "swizzle_bytes", "scope"}
_ARRAY_DEFAULTS = Declaration._defaults | {
    "shape": None,
    "dim_tags": None,
    "offset": 0,
    "dim_names": None,
    "strides": None,
    "order": None,
    "for_atomic": False,
    "alignment": None,
}


class KernelArgument(Declaration):
    """An argument of any kind."""


class ValueArg(KernelArgument):
    """A scalar that is passed by value. `approximately` is a size's usual value."""

    _kind = "ValueArg"
    _defaults = Declaration._defaults | {
        "approximately": None,
        "is_input": True,
        "is_output": False,
    }

    def __init__(
        self,
        name: str,
        dtype: Any = None,
        approximately: int | None = None,
        *,
        tags: Any = None,
        **fields: Any,
    ) -> None:
        super().__init__(name, dtype, tags, {"approximately": approximately, **fields})


class ArrayArg(KernelArgument):
    """An array argument.

    `shape` is a tuple, an int, text such as "n, m + 1", `auto` for what the subscripts imply, or
    None for any. The layout is one of `order` ("C" or "F"), `strides` and `dim_tags`.
    `offset=auto` admits views. Also takes `is_input`, `is_output`, `for_atomic`, `alignment` and
    `dim_names`.
    """

    _kind = "GlobalArg"
    _defaults = _ARRAY_DEFAULTS | {
        "address_space": AddressSpace.GLOBAL,
        "is_input": None,
        "is_output": None,
    }

    def __init__(
        self,
        name: str,
        dtype: Any = None,
        shape: Any = None,
        dim_tags: Any = None,
        offset: Any = 0,
        *,
        tags: Any = None,
        **fields: Any,
    ) -> None:
        given = {"shape": shape, "dim_tags": dim_tags, "offset": offset}
        super().__init__(name, dtype, tags, given | fields)


GlobalArg = ArrayArg


class ConstantArg(ArrayArg):
    """An array that is only read, from constant memory where the device has some."""

    _kind = "ConstantArg"


class ImageArg(ArrayArg):
    """An array that is passed as an image."""

    _kind = "ImageArg"


class TemporaryVariable(Declaration):
    """A scalar or an array that lives for one call.

    Takes an array's layout as ArrayArg does, and `initializer`, `read_only` and `base_storage`.
    """

    _kind = "TemporaryVariable"
    _defaults = _ARRAY_DEFAULTS | {
        "shape": auto,
        "address_space": auto,
        "initializer": None,
        "read_only": False,
        "base_storage": None,
        "base_indices": None,
        "storage_shape": None,
    }

    def __init__(
        self,
        name: str,
        dtype: Any = None,
        shape: Any = auto,
        address_space: Any = auto,
        *,
        tags: Any = None,
        **fields: Any,
    ) -> None:
        super().__init__(
            name, dtype, tags, {"shape": shape, "address_space": address_space, **fields}
        )

    @property
    def nbytes(self) -> Any:
        """The size of a dense array of this type and shape."""
        size = self.dtype.itemsize
        for extent in self.shape:
            size = size * extent
        return size


def declaration(kind: str, name: str, fields: dict[str, Any]) -> Declaration:
    """The object for a variable as the compiled module describes it."""
    for key, value in fields.items():
        if key == "shape":
            fields[key] = tuple(_core.Expr(n) if isinstance(n, str) else n for n in value)
        elif key == "address_space":
            fields[key] = AddressSpace[value.upper()]
        elif key == "dim_names":
            fields[key] = tuple(value.split(","))
        elif key == "offset" and value == "auto":
            fields[key] = auto
    made: Declaration = globals()[kind](name, **fields)
    return made
