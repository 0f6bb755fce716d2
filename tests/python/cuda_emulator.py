"""Runs a kernel's CUDA on the CPU, so that tests of matrix instructions need no GPU."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import treadle as tr

COMPILE = ["c++", "-std=c++20", "-w", "-fPIC", "-fno-strict-aliasing"]
ASM = re.compile(r'asm(?: volatile)?\(("[^"]*")(.*?)\);$', re.DOTALL | re.MULTILINE)
STATIC_SHARED = re.compile(r"__shared__ ([\w ]+) (\w+)\[(\d+)\][^;]*;")
DYNAMIC_SHARED = re.compile(r"extern __shared__ [^;]* (\w+)\[\];")


def _as_call(statement):
    # Each operand starts with its constraint, and runs up to the next one or to the clobbers.
    pieces = re.split(r'"([=+]?[a-z]|memory)"', statement[2])
    operands = [
        f"emulator::{'out' if kind[0] in '=+' else 'in'}{text.rstrip(' ,:' + chr(10))}"
        for kind, text in zip(pieces[1::2], pieces[2::2], strict=True)
        if kind != "memory"
    ]
    return f"emulator::ptx({statement[1]}, {{{', '.join(operands)}}});"


def _as_cpp(function):
    used = 0

    def place(array):
        nonlocal used
        start, used = (
            used,
            used + -(-int(array[3]) * (16 if "complex" in array[1] else 8) // 1024) * 1024,
        )
        return f"{array[1]}* const {array[2]} = ({array[1]}*)(emulator::shared + {start});"

    function = DYNAMIC_SHARED.sub(r"unsigned char* const \1 = emulator::shared;", function)
    return ASM.sub(_as_call, STATIC_SHARED.sub(place, function))


@functools.cache
def _workshop():
    """A folder with the emulator's header, precompiled."""
    folder = tempfile.TemporaryDirectory()
    header = shutil.copy(Path(__file__).with_suffix(".hpp"), folder.name)
    subprocess.run([*COMPILE, "-xc++-header", header, "-o", f"{header}.gch"], check=True)
    return folder


def compile_kernel(knl, target="sm_90"):
    """Gives a function of the kernel's arguments, outputs included; arrays must be dense."""
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    code = tr.generate_code_v2(knl, target)
    device = "__global__".join(map(_as_cpp, code.device_code().split("__global__")))
    host = re.sub(r"#include <cuda_runtime.h>|\(const void\*\)", "", code.host_code())
    launcher, parameters = re.search(r"int (launch_\w+)\((.*)\) \{", host).groups()
    source = f"""#include "{_workshop().name}/cuda_emulator.hpp"
        {device}
        {host}
        extern "C" void run(void** arguments) {{ emulator::unpacking({launcher})(arguments); }}"""
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel.so")
        subprocess.run(
            [*COMPILE, "-shared", "-o", built, "-xc++", "-"], input=source, text=True, check=True
        )
        library = ctypes.CDLL(str(built))

    def run(**arguments):
        given = [
            np.int64(0),
            *(arguments[name] for name in re.findall(r"tr_\d+_(\w+)", parameters)),
        ]
        values = [np.array(v.ctypes.data if isinstance(v, np.ndarray) else v) for v in given]
        library.run((ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)))

    return run
