"""Treadle: loop kernels, scheduled, checked and run on CPUs, OpenCL and CUDA."""

import importlib
from typing import Any

from . import _transformations
from ._core import Expr as Expr
from ._core import Kernel as Kernel
from ._creation import make_function as make_function
from ._creation import make_kernel as make_kernel
from ._kernel import find_instructions as find_instructions
from .diagnostic import Error as Error
from .diagnostic import LoopyError as LoopyError

LoopKernel = TranslationUnit = Kernel

# Names that are imported at their first use, each with its module. A submodule names itself.
_LAZY = {
    "version": "version",
    "LoopyWarning": "diagnostic",
    "builder": "builder",
    "KernelBuilder": "builder",
    "variable": "builder",
    "select": "builder",
    "match": "match",
    "types": "types",
    "LoopyType": "types",
    "target": "target",
    "kernel": "kernel",
    "transform": "transform",
    "options": "options",
    "rename_inames_in_batch": "_loopy_names",
    "clear_in_mem_caches": "_loopy_names",
    "find_most_recent_global_barrier": "_loopy_names",
    "for_each_kernel": "_loopy_names",
    "generate_body": "_loopy_names",
    "generate_loop_schedules": "_loopy_names",
    "get_dot_dependency_graph": "_loopy_names",
    "get_global_barrier_order": "_loopy_names",
    "get_one_linearized_kernel": "_loopy_names",
    "get_one_scheduled_kernel": "_loopy_names",
    "get_subkernels": "_loopy_names",
    "linearize": "_loopy_names",
    "make_program": "_loopy_names",
    "map_instructions": "_loopy_names",
    "preprocess_program": "_loopy_names",
    "set_array_dim_names": "_loopy_names",
    "set_default_target": "_loopy_names",
    "split_arg_axis": "_loopy_names",
    "t_unit_to_python": "_loopy_names",
    "from_loopy": "_creation",
    "VERSION": "version",
    "MOST_RECENT_LANGUAGE_VERSION": "version",
    "canonical_text": "_core",
    "parse_kernel_file": "_core",
    "read_kernel_file": "_core",
    "to_file_text": "_core",
    "to_python_text": "_core",
    "without_schedule": "_core",
    "write_kernel_file": "_core",
    "auto": "_variables",
    "AddressSpace": "_variables",
    "ArrayArg": "_variables",
    "ConstantArg": "_variables",
    "GlobalArg": "_variables",
    "ImageArg": "_variables",
    "KernelArgument": "_variables",
    "NumpyType": "_variables",
    "TemporaryVariable": "_variables",
    "ValueArg": "_variables",
    "to_loopy_type": "_variables",
    "Options": "_settings",
    "TargetBase": "_settings",
    "CFamilyTarget": "_settings",
    "CTarget": "_settings",
    "CWithGNULibcTarget": "_settings",
    "CudaTarget": "_settings",
    "ExecutableCTarget": "_settings",
    "ExecutableCWithGNULibcTarget": "_settings",
    "ISPCTarget": "_settings",
    "OpenCLTarget": "_settings",
    "PyOpenCLTarget": "_settings",
    "Assignment": "_statements",
    "BarrierInstruction": "_statements",
    "CallInstruction": "_statements",
    "InstructionBase": "_statements",
    "MultiAssignmentBase": "_statements",
    "NoOpInstruction": "_statements",
    "SubstitutionRule": "_statements",
    "statistics": "statistics",
    "symbolic": "symbolic",
    "find_one_rule_matching": "compose",
    "find_padding_multiple": "compose",
    "find_rules_matching": "compose",
    "find_unused_axis_tag": "compose",
    "fuse_kernels": "compose",
    "get_iname_duplication_options": "compose",
    "has_schedulable_iname_nesting": "compose",
    "make_copy_kernel": "compose",
    "make_einsum": "compose",
    "merge": "compose",
    "CountGranularity": "statistics",
    "MemAccess": "statistics",
    "Op": "statistics",
    "Sync": "statistics",
    "ToCountMap": "statistics",
    "ToCountPolynomialMap": "statistics",
    "get_mem_access_map": "statistics",
    "get_op_map": "statistics",
    "get_synchronization_map": "statistics",
    "auto_schedule": "_core",
    "explain": "_core",
    "tune": "_core",
    "Executor": "_core",
    "Explanation": "_core",
    "gimmik": "gimmik",
    "fix_arrays": "operators",
    "make_constant_matmul": "operators",
    "CodeGenerationResult": "_core",
    "generate_code": "_core",
    "generate_code_v2": "_core",
    "generate_header": "_core",
    "runtime_source": "_core",
    "auto_test": "auto_test",
    "auto_test_vs_ref": "auto_test",
    "interpret": "auto_test",
    "sparse": "sparse",
    "random_arguments": "auto_test",
    "Array": "_core",
    "Buffer": "_core",
    "CommandQueue": "_core",
    "Context": "_core",
    "Device": "_core",
    "Event": "_core",
    "Image": "_core",
    "ImageFormat": "_core",
    "MemoryPool": "_core",
    "Platform": "_core",
    "cache_directory": "_core",
    "caching_enabled": "_core",
    "create_some_context": "_core",
    "enqueue_copy": "_core",
    "enqueue_fill_buffer": "_core",
    "enqueue_marker": "_core",
    "find_device": "_core",
    "from_dlpack": "_core",
    "get_devices": "_core",
    "get_platforms": "_core",
    "get_supported_image_formats": "_core",
    "image_from_array": "_core",
    "set_caching_enabled": "_core",
    "thread_count": "_core",
    "wait_for_events": "_core",
    "CacheMode": "runtime",
    "channel_order": "runtime",
    "channel_type": "runtime",
    "command_execution_status": "runtime",
    "command_queue_properties": "runtime",
    "create_image": "runtime",
    "device_info": "runtime",
    "device_type": "runtime",
    "enqueue_barrier": "runtime",
    "kernel_work_group_info": "runtime",
    "mem_flags": "runtime",
    "mem_object_type": "runtime",
    "platform_info": "runtime",
    "profiling_info": "runtime",
    "array": "array",
    "tools": "tools",
    "export_kernel": "_core",
    "clmath": "clmath",
    "clrandom": "clrandom",
    "cltypes": "cltypes",
    "cuda": "cuda",
    "Program": "runtime",
    "enqueue_nd_range_kernel": "runtime",
    "LocalMemory": "_core",
}


# The parts of loopy that Treadle lacks, with what to do.
_ABSENT = {
    "CInstruction ScalarCallable InKernelCallable register_callable register_reduction_parser": (
        "give C code to register_function, and call that from a statement"
    ),
    "register_preamble_generators": "pass the text to make_kernel as `preambles`",
    "register_symbol_manglers": "pass the value as an argument, or fix it with fix_parameters",
    "parse_fortran parse_transformed_fortran c_preprocess": "parse with loopy, then use from_loopy",
    "Reduction TypeCast LinearSubscript TaggedVariable Optional UniqueName": (
        "build expressions with treadle.builder, or build the kernel with loopy and use from_loopy"
    ),
    "AtomicInit AtomicUpdate VarAtomicity OrderedAtomic MemoryOrdering MemoryScope": (
        "write {atomic} after the statement, or pass atomic=True"
    ),
    "CCompiler CPlusPlusCompiler": "name the compiler in the environment variable CC",
    "GroupInameTag LocalInameTag UnrollTag VectorizeTag": 'write tags as text, such as "g.0"',
    "HappensAfter": "pass the ids as `depends_on`",
    "UseStreamingStoreTag": "call stream_stores",
    "gather_access_footprints gather_access_footprint_bytes": "`explain` gives the bytes touched",
    "get_kennedy_unweighted_fusion_candidates": "a kernel with no schedule is fused automatically",
    "get_subkernel_to_insn_id_map": "find_most_recent_global_barrier tells a statement's launch",
    "memoize_on_disk": "transformations take less time than a look-up would",
    "show_dependency_graph": "give the text of get_dot_dependency_graph to Graphviz",
}


def _remedy(name: str) -> str:
    for names, why in _ABSENT.items():
        if name in names.split():
            return f": {why}"
    if name.startswith("_"):
        return ""
    import difflib

    return "".join(
        f"; did you mean '{near}'?" for near in difflib.get_close_matches(name, __dir__(), 1, 0.8)
    )


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        module = importlib.import_module(f".{_LAZY[name]}", __name__)
        globals()[name] = module if _LAZY[name] == name else getattr(module, name)
    elif name in _transformations.names():
        globals()[name] = _transformations.Transformation(name)
    elif name == "__all__":
        return [each for each in __dir__() if not each.startswith("_")]
    else:
        raise AttributeError(f"module 'treadle' has no attribute '{name}'{_remedy(name)}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_transformations.names()} - {"Any", "importlib"})
