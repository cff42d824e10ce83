"""How many threads a call may use."""

import os
import sys
from functools import cache
from numbers import Integral
from typing import Any


def _omp_setting() -> int:
    """OMP_NUM_THREADS for the outermost level, or 0."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


# Later changes are meant for child processes: starting a Dask cluster sets it to 1.
_setting_at_import = _omp_setting()


def thread_count(n_jobs: Any) -> int:
    """A positive `n_jobs` is taken as it is. None and -1 are all the threads that are allowed."""
    if n_jobs is None:
        return _allowed_threads()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    count = int(n_jobs)
    return count if count > 0 else max(1, _allowed_threads() + 1 + count)


def native_pools(user_api: str) -> Any:
    """threadpoolctl's controller of the "blas" or the "openmp" libraries in this process."""
    return _native_pools(user_api, "sklearn" in sys.modules, "scipy.linalg" in sys.modules)


@cache
def _native_pools(user_api: str, *imported: bool) -> Any:
    """The search is slow, so it is repeated only when an import has brought another library."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=user_api)


def _allowed_threads() -> int:
    """joblib limits its workers through OMP_NUM_THREADS, and `threadpool_limits` through the
    OpenMP runtime that scikit-learn has loaded."""
    count, setting = _core_count(), _omp_setting()
    limits = [runtime.num_threads for runtime in native_pools("openmp").lib_controllers]
    if setting != _setting_at_import:  # A runtime that loaded after the change has taken it over.
        limits = [limit for limit in limits if limit != setting]
    return min(count, _setting_at_import or count, *filter(None, limits))


@cache
def _core_count() -> int:
    from joblib import cpu_count  # Unlike os.cpu_count, it honours a container's quota.

    return int(cpu_count())


if hasattr(os, "register_at_fork"):  # A worker process may be given other cores.
    os.register_at_fork(after_in_child=_core_count.cache_clear)
