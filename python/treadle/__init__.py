"""Treadle: loop kernels, scheduled, checked and run on CPUs, OpenCL and CUDA."""

import importlib
from typing import Any

# Names that are imported at their first use, each with its module. A submodule names itself.
_LAZY = {
    "version": "version",
    "gimmik": "gimmik",
    "make_constant_matmul": "operators",
    "CodeGenerationResult": "_core",
    "generate_code": "_core",
    "generate_code_v2": "_core",
    "generate_header": "_core",
    "runtime_source": "_core",
    "auto_test": "auto_test",
    "auto_test_vs_ref": "auto_test",
    "interpret": "auto_test",
    "random_arguments": "auto_test",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'treadle' has no attribute '{name}'")
    module = importlib.import_module(f".{_LAZY[name]}", __name__)
    globals()[name] = module if _LAZY[name] == name else getattr(module, name)
    return globals()[name]
