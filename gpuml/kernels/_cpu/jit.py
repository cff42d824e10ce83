"""How CPU kernels are compiled by Numba, and when their machine code can be used again."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.extending import register_jitable

from gpuml.runtime import disk_cache
from gpuml.runtime.backend import HostArray
from gpuml.runtime.compile_notice import announce_cpu

try:
    from gpuml.kernels._cpu import numba_internals
except (ImportError, AttributeError):
    numba_internals = None  # type: ignore[assignment]

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", **(numba_internals.OPTIONS if numba_internals else {})}
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_NEVER_COMPILED = {
    "gpuml._docstrings",
    "gpuml._persistence",
    "gpuml._warnings",
    "gpuml.runtime.backend",
    "gpuml.runtime.compile_notice",
    "gpuml.runtime.cores",
    "gpuml.runtime.threads",
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    options = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
    dispatcher = numba.njit(**options)(function)
    with suppress(OSError):  # Without its sources, nothing tells when a kernel has changed.
        sources = _source_digest(function.__module__, function.__code__.co_filename)
        if numba_internals:
            announce = partial(announce_cpu, function.__module__)
            numba_internals.use_store(dispatcher, _Store(function, sources), announce)
        else:
            # Numba's public cache watches only a kernel's own file, but goes by this name too.
            function.__qualname__ += f"_{sources[:16]}"
            with suppress(RuntimeError):  # It found no folder to write to.
                dispatcher = numba.njit(cache=True, **options)(function)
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
    view.setflags(write=False)
    return view


@dataclass(frozen=True)
class _Store:
    """One kernel's machine code on disk, under a key that holds all that went into it."""

    function: Callable[..., Any]
    sources: str

    def read(self, key: str) -> bytes | None:
        return disk_cache.read(self._folders(), self.function.__name__, self._full_key(key))

    def write(self, key: str, content: bytes) -> None:
        disk_cache.write(self._folders(), self.function.__name__, self._full_key(key), content)

    def _full_key(self, key: str) -> str:
        function, config = self.function, numba.config
        tools = sys.version, numba.__version__, llvmlite.__version__
        settings = repr(config.OPT), config.BOUNDSCHECK, config.LOOP_VECTORIZE
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        return repr((place, self.sources, tools, settings, key))

    def _folders(self) -> Iterator[Path]:
        if numba.config.CACHE_DIR:
            yield Path(numba.config.CACHE_DIR)
            return
        yield Path(self.function.__code__.co_filename).with_name("__pycache__")
        if folder := disk_cache.user_folder():
            yield folder / "cpu"


@cache
def _source_digest(module: str, path: str) -> str:
    """Of a module and all that it imports from gpuml or from its own folder. It is taken at import,
    so that an upgrade under a running process cannot file old code under the new sources."""
    digests: dict[str, str] = {}
    waiting = [(module, path)]
    while waiting:
        name, path = waiting.pop()
        if name not in digests:
            digests[name], imported = _scanned(path)
            waiting += imported
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _scanned(path: str) -> tuple[str, list[tuple[str, str]]]:
    """A file's digest, and the names and files of the modules that it may take code from."""
    source, imported = Path(path).read_text(encoding="utf-8"), []
    for package, names in _IMPORT.findall(source):
        prefix = f"{package}." if package else ""
        for name in {package, *(prefix + word for word in re.findall(r"[\w.]+", names))}:
            file = getattr(sys.modules.get(name), "__file__", None) or ""
            is_ours = name.startswith("gpuml.") and name not in _NEVER_COMPILED
            if file.endswith(".py") and (is_ours or Path(file).parent == Path(path).parent):
                imported.append((name, file))
    return hashlib.sha256(source.encode()).hexdigest(), imported
