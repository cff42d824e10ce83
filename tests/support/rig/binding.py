"""Builds the mock driver, and points CuPy's calls of CUDA at it.

CuPy calls CUDA through the Cython modules of cuda-bindings, and takes their functions' addresses
from each module's table as it is imported. So the tables are rewritten before that.
"""

import ctypes
import re
import sys
import traceback
from functools import cache, partial
from importlib import import_module

from tests.support.compiler_cache import SUPPORT, cached, digest_of, run_compiler
from tests.support.rig import ptx
from tests.support.rig.state import card, counters, unordered_sums

_FLAGS = ("-std=c++17", "-O1", "-fPIC", "-shared", "-fvisibility=hidden", "-Irig/driver")
_SHARED_WITH_EMULATOR = ("scheduler", "fiber", "tensor_cores")
_SOURCES = ("rig/driver/*.cpp", *(f"emulator/{name}.cpp" for name in _SHARED_WITH_EMULATOR))
_NEED_NO_DRIVER = {"cudaGetErrorName", "cudaGetErrorString", "getLocalRuntimeVersion"}
_FLOAT_ATOMIC = re.compile(rb"\b(?:atom|red)\.[\w.]*add[\w.]*\.f\d\d")

_python = ctypes.PyDLL(None)
_python.PyCapsule_GetName.argtypes = [ctypes.py_object]
_python.PyCapsule_GetName.restype = ctypes.c_void_p
_python.PyCapsule_New.argtypes = [ctypes.c_void_p] * 3
_python.PyCapsule_New.restype = ctypes.py_object


def keep_forever(item):
    """CuPy frees memory and handles until the interpreter's very end."""
    _python.Py_IncRef(ctypes.py_object(item))
    return item


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
def _compile_module(text, path_out, room):
    if _FLOAT_ATOMIC.search(text):
        unordered_sums.extend(re.findall(r"\.entry (\w+)", text.decode()))
    try:
        path = bytes(ptx.shared_library(text.decode())) + b"\0"
    except Exception:  # It cannot pass through the driver, which reports invalid PTX.
        traceback.print_exc()
        return False
    ctypes.memmove(path_out, path, min(len(path), room))
    return True


@cache
def driver():
    from cuda.pathfinder import find_nvidia_header_directory

    sources = sorted(path for pattern in _SOURCES for path in SUPPORT.glob(pattern))
    headers = f"-I{find_nvidia_header_directory('cudart')}"
    make = partial(run_compiler, ["g++", *_FLAGS, headers, *sources])
    key = digest_of(*_SOURCES, "rig/driver/**/*.h", "rig/ptx/kernel.h", "emulator/*.h")
    path = cached(f"{key}{_FLAGS}{headers}", ".so", make)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # Translated kernels call into it.
    shared = [ctypes.byref(keep_forever(item)) for item in (card, counters)]
    library.rig_connect(*shared, keep_forever(_compile_module))
    return library


def redirect(module, mock_for):
    """Replace each C function that a Cython module exports, unless its mock is None."""
    table = import_module(module).__pyx_capi__
    for name, capsule in table.items():
        if mock := mock_for(name):
            signature = _python.PyCapsule_GetName(keep_forever(capsule))
            table[name] = _python.PyCapsule_New(ctypes.cast(mock, ctypes.c_void_p), signature, None)


def _mock_of_cuda(name):
    if name in _NEED_NO_DRIVER:
        return None
    return getattr(driver(), f"mock_{name}", driver().mock_unsupported)


@cache
def bind():
    for module in ("cuda.bindings.cyruntime", "cuda.bindings.cydriver"):
        redirect(module, _mock_of_cuda)
    from tests.support.rig import libraries

    sys.modules["cupy.cuda.thrust"] = libraries.thrust()
    libraries.load_on_demand()


def begin_launch():
    """For work that Python does in the card's stead: finish what lies before it in the stream."""
    from cupy.cuda import get_current_stream, runtime

    if status := driver().rig_begin_launch(ctypes.c_void_p(get_current_stream().ptr)):
        raise runtime.CUDARuntimeError(status)
