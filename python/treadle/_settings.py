"""Options, and the languages in which source is exported."""

from typing import Any, ClassVar

from . import _core
from ._record import Record
from .diagnostic import error


class Options(Record):
    """A kernel's options, such as `return_dict=True`. See `set_options`."""

    def __init__(self, **options: Any) -> None:
        outliner = _core.Outliner()
        outliner.set_options({"options": options})
        self._fields = options | outliner.build(True)._settings()["options"]

    def _plain(self) -> dict[str, Any]:
        return self._fields


class TargetBase:
    """The language that `generate_code_v2` writes. A kernel runs on any device whatever it is."""

    _language: ClassVar[str]

    def _plain(self) -> str:
        return self._language

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TargetBase) and other._language == self._language

    def __hash__(self) -> int:
        return hash(self._language)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class CFamilyTarget(TargetBase):
    """Any of the languages, which all descend from C."""


class OpenCLTarget(CFamilyTarget):
    """OpenCL C. loopy's parameters choose among ways to the same result, and are accepted."""

    _language = "opencl"

    def __init__(self, atomics_flavor: str | None = None, use_int8_for_bool: bool = True) -> None:
        pass


class PyOpenCLTarget(OpenCLTarget):
    """OpenCL C, the default."""

    def __init__(
        self,
        device: Any = None,
        *,
        pyopencl_module_name: str = "",
        atomics_flavor: str | None = None,
        use_int8_for_bool: bool = True,
        limit_arg_size_nbytes: int | None = None,
        pointer_size_nbytes: int | None = None,
    ) -> None:
        pass


class CudaTarget(CFamilyTarget):
    """CUDA C++, with `extern "C"` functions."""

    _language = "cuda"

    def __init__(self, extern_c: bool = True) -> None:
        pass


class CTarget(CFamilyTarget):
    """C, with threads through OpenMP."""

    _language = "c"

    def __init__(self, fortran_abi: bool = False) -> None:
        if fortran_abi:
            raise error(
                "unsupported", "Treadle has no fortran_abi; call the C function through bind(C)"
            )


class ExecutableCTarget(CTarget):
    """C. A kernel with this target is called with no queue, and runs on `cpu`."""

    _language = "executable_c"

    def __init__(self, compiler: Any = None, fortran_abi: bool = False) -> None:
        super().__init__(fortran_abi)


CWithGNULibcTarget = CTarget
ExecutableCWithGNULibcTarget = ExecutableCTarget


class ISPCTarget(CFamilyTarget):
    """Absent: the `cpu` device vectorises work items itself."""

    def __init__(self) -> None:
        raise error(
            "unsupported",
            "Treadle has no ISPC target; its `cpu` device vectorises work items itself",
        )


TARGETS: dict[str, type[TargetBase]] = {
    "opencl": PyOpenCLTarget,
    "cuda": CudaTarget,
    "c": CTarget,
    "executable_c": ExecutableCTarget,
}
