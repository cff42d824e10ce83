"""All that gpuml uses of Numba's private parts. `jit.py` manages without any that are gone."""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

try:
    from numba.core.compiler import CompileResult
    from numba.core.runtime import rtsys
    from numba.core.serialize import dumps

    _SERIALISATION = CompileResult._reduce, CompileResult._rebuild, rtsys.initialize
except (ImportError, AttributeError):
    _SERIALISATION = None  # type: ignore[assignment]

OPTIONS = {}
with suppress(ImportError, AttributeError):
    from numba.core.options import DefaultOptions

    # Kernels allocate nothing, so they need no reference counting, which is slow across calls.
    OPTIONS = {"_nrt": False} if DefaultOptions._nrt else {}

with suppress(ImportError, AttributeError):
    from numba.core.compiler_lock import global_compiler_lock as _lock

    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Store(Protocol):
    """Bytes by key, for one kernel."""

    def read(self, key: str) -> bytes | None: ...
    def write(self, key: str, content: bytes) -> None: ...


def use_store(dispatcher: Any, store: Store, on_miss: Callable[[], None]) -> bool:
    """Make a dispatcher keep its machine code in `store`, and say whether this Numba allows it."""
    own = getattr(dispatcher, "_cache", None)
    if _SERIALISATION is None or not all(
        hasattr(own, method) for method in ("load_overload", "save_overload")
    ):
        return False
    dispatcher._cache = _Cache(dispatcher.targetctx, store, on_miss)
    return True


class _Cache:
    """What a dispatcher asks of its cache."""

    cache_path = None

    def __init__(self, context: Any, store: Store, on_miss: Callable[[], None]) -> None:
        self._context, self._store, self._on_miss = context, store, on_miss

    def load_overload(self, signature: Any, *_: Any) -> Any:
        rebuild, link_runtime = _SERIALISATION[1:]
        with suppress(Exception):
            if content := self._store.read(self._key(signature)):
                # Numba's own cache fills all typing registries first, which takes 0.25 s.
                link_runtime(self._context)
                return rebuild(self._context, *pickle.loads(content))
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any, *_: Any) -> None:
        with suppress(Exception):
            if not compiled.library.has_dynamic_globals:  # Addresses hold for one process only.
                self._store.write(self._key(signature), dumps(_SERIALISATION[0](compiled)))

    def flush(self) -> None:
        """Entries are named by all that they depend on, so none is ever out of date."""

    def _key(self, signature: Any) -> str:
        return repr(([_spelled(kind) for kind in signature], self._context.codegen().magic_tuple()))


def _spelled(kind: Any) -> Any:
    """A Numba type in full: the name of a named tuple's type leaves out its fields."""
    members = [_spelled(member) for member in getattr(kind, "types", ())]
    return kind.name, list(getattr(kind, "fields", ())), members
