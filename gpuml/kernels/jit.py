"""How CPU kernels are compiled and cached by Numba."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from gpuml.backend import HostArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they run without reference counting, which is slow across calls.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # With no writable folder, each process compiles for itself.
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Make a function callable from kernels. From Python it still runs as written."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """As `helper`, for a function whose call would cost as much as its body."""
    decorate = register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
    return cast(Function, decorate(function))


def read_only(array: HostArray) -> HostArray:
    """A view for a kernel's input. To Numba a writable array is another type, compiled apart."""
    view = array.view()
    view.flags.writeable = False
    return view


class _KernelCache(FunctionCache):
    """Numba's cache watches only a kernel's own file; this one watches all kernels' sources."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        folder = Path(self._py_func.__code__.co_filename).parent
        kernels = Path(__file__).parent
        digests = _source_digest(kernels if folder.is_relative_to(kernels) else folder)
        return (*super()._index_key(signature, codegen), digests)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first fill all its typing registries, which takes a quarter of a second.
        Machine code needs only the runtime's symbols, and the compiler fills them for itself."""
        rtsys.initialize(context)
        compiled = None
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compilation()
        return compiled


@cache
def _source_digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


@cache
def _announce_compilation() -> None:
    logging.getLogger("gpuml").warning(
        "gpuml is compiling CPU kernels for this machine. This takes some seconds, once."
    )
