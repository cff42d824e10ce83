"""How many threads a call may use."""

from functools import cache
from numbers import Integral
from typing import Any


def thread_count(n_jobs: Any) -> int:
    if n_jobs is None:
        return _core_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    count = int(n_jobs)
    return count if count > 0 else max(1, _core_count() + 1 + count)


@cache
def _core_count() -> int:
    from joblib import cpu_count  # Unlike os.cpu_count, it honours a container's quota.

    return int(cpu_count())
