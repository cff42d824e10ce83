"""Puts NumPy and LAPACK in the place of CUDA's libraries, which come only as machine code.

The routines in `cublas.py` and `cusolver.py` replace CuPy's thinnest wrappers, so all of its own
code around them runs. Any other routine fails.
"""

import re
from functools import cache, partial, wraps
from importlib import import_module
from types import ModuleType

import numpy as np

from tests.support.rig.binding import begin_launch, driver, redirect
from tests.support.rig.host_views import array_at
from tests.support.rig.state import card

_SONAMES = {"cublas": "libcublas.so.12", "cusolver": "libcusolver.so.11"}
_BOOKKEEPING = re.compile(r"(Create|Destroy|Set|Get)([A-Z]\w*)?$")
_PRECISIONS = {"s": np.float32, "d": np.float64}


def load_on_demand():
    """CuPy loads a library when it first needs it, which is when a missing one shows."""
    for module in ("cycublas", "cycusolver", "cycusolverDn"):
        redirect(f"nvmath.bindings.{module}", _native_mock)
    package = import_module("cupy_backends.cuda.libs")

    class Package(ModuleType):
        def __getattribute__(self, name):
            if name in card.missing:
                raise ImportError(f"{_SONAMES[name]}: cannot open shared object file")
            return _replaced(name) if name in _SONAMES else super().__getattribute__(name)

    package.__class__ = Package


def _native_mock(name):
    if name.endswith("GetProperty"):
        return driver().mock_library_version
    is_bookkeeping = _BOOKKEEPING.search(name)
    return driver().mock_library_success if is_bookkeeping else driver().mock_library_failure


@cache
def _replaced(library):
    wrappers = import_module(f"cupy_backends.cuda.libs.{library}")
    own = import_module(f"tests.support.rig.{library}")
    for name in dir(wrappers):
        if name.endswith("_bufferSize"):
            setattr(wrappers, name, partial(_constant, (8, 8) if name[0] == "x" else 8))
        elif hasattr(own, name) and not name.startswith("_"):
            setattr(wrappers, name, _as_launch(getattr(own, name)))
        elif name[0] in _PRECISIONS and hasattr(own, name[1:]):
            setattr(wrappers, name, _as_launch(getattr(own, name[1:]), _PRECISIONS[name[0]]))
    wrappers.create = partial(_constant, 1)
    return wrappers


def _constant(value, *arguments):
    return value


def _as_launch(routine, *first_arguments):
    @wraps(routine)
    def launch(*arguments, **options):
        begin_launch()
        if card.largest_computed_bytes:
            return
        with np.errstate(all="ignore"):
            routine(*first_arguments, *arguments, **options)

    return launch


def _sort(dtype, data, keys, shape, descending=False):
    assert not descending
    array_at(data, dtype, *shape).sort(kind="stable")


def _argsort(dtype, indices, data, keys, shape, descending=False):
    assert not descending
    array_at(indices, np.int64, *shape)[...] = array_at(data, dtype, *shape).argsort(kind="stable")


def _lexsort(dtype, indices, keys, n_keys, length):
    array_at(indices, np.int64, length)[...] = np.lexsort(array_at(keys, dtype, n_keys, length))


def thrust():
    module = ModuleType("cupy.cuda.thrust")
    module.available, module.get_build_version = True, lambda: 0
    module.sort, module.argsort, module.lexsort = map(_as_launch, (_sort, _argsort, _lexsort))
    return module
