"""Compiles CUDA source for the host, with the results cached by content."""

import re
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

from tests.support.compiler_cache import cached, digest_of, run_compiler

HERE = Path(__file__).parent

_FLAGS = ["-std=c++17", "-g1", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
_KERNEL_FLAGS = [
    "-O1",
    "-ffp-contract=off",
    "-fsanitize=thread,bounds,alignment",
    "-fsanitize=signed-integer-overflow,shift-exponent,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    "-Iemulator",
]
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+?) (\w+)\[\];")
_STATIC_SHARED = re.compile(r"__shared__ (?:__align__\(\d+\) )?([\w ]+?) (\w+)((?:\[[^\]]+\])*);")
_KERNEL_NAME = re.compile(r"^KERNEL\s+(?:__launch_bounds__\(([^),]*).*?\)\s*)?(\w+)", re.MULTILINE)


def missing_tool():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux":
        return "the kernel emulator needs Linux"
    return None if shutil.which("g++") else "the kernel emulator needs g++, which is not installed"


def host_source(cuda_source):
    """The source with its shared memory handed to the emulator, and an entry for each kernel."""
    source = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emu::dynamic_shared();", cuda_source)
    source = _STATIC_SHARED.sub(
        r"using \2_type = \1\3; static char \2_tag; "
        r"\2_type& \2 = *(\2_type*)emu::static_shared(&\2_tag, sizeof(\2_type));",
        source,
    )
    entries = "".join(
        f'EMULATOR_ENTRY({name})\nextern "C" __attribute__((visibility("default"))) '
        f"const int most_threads_{name} = {bound or 1024};\n"
        for bound, name in _KERNEL_NAME.findall(source)
    )
    return f'#include "cuda.h"\n{source}\n{entries}'


def object_files(source, compiler="g++"):
    """The checked kernels and the unchecked runtime, ready to link."""
    kernels = _built(
        ".o", [compiler, *_FLAGS, *_KERNEL_FLAGS, "-c", "-x", "c++", "-"], stdin=source
    )
    runtime = [
        _built(".o", [compiler, *_FLAGS, "-O2", "-c", path]) for path in sorted(HERE.glob("*.cpp"))
    ]
    return [kernels, *runtime]


def shared_library(cuda_source):
    objects = object_files(host_source(cuda_source))
    return _built(".so", ["g++", "-shared", "-Wl,-Bsymbolic,--no-undefined", *objects])


def source_line(library, offset):
    """The kernel's file and line for an instruction, if binutils can tell."""
    if not (offset and shutil.which("addr2line")):
        return ""
    command = ["addr2line", "--inlines", "--basenames", "-e", library, hex(offset - 1)]
    places = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return " < ".join(re.findall(r"\w+\.cuh?:\d+", places))


def _built(suffix, command, stdin=""):
    key = f"{_runtime_digest()}{[getattr(part, 'name', part) for part in command]}{stdin}"
    return cached(key, suffix, partial(run_compiler, command, source=stdin))


@cache
def _runtime_digest():
    return digest_of("emulator/*.h", "emulator/*.cpp")
