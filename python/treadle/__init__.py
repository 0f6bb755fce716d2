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
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'treadle' has no attribute '{name}'")
    module = importlib.import_module(f".{_LAZY[name]}", __name__)
    globals()[name] = module if _LAZY[name] == name else getattr(module, name)
    return globals()[name]
