"""Known-answer tests: a family of models runs on a card only once it has solved a small problem.

The verdict is cached on disk for the card, its driver, CuPy and gpuml's source.
"""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from contextvars import Context, ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuml._warnings import silenced
from gpuml.data.sparse import is_sparse
from gpuml.models.known_answers.problems import FAMILIES, FEW_ROWS
from gpuml.runtime import cards, disk_cache
from gpuml.runtime.backend import Backend, HostArray, resolve, use_device
from gpuml.runtime.compile_notice import compiling
from gpuml.runtime.memory import use_memory_budget

EXPECTED = Path(__file__).with_name("expected.json")
_ROWS_KEPT = 6
_NO_BUDGET = 2**50
_FAMILY_OF = {member: name for name, family in FAMILIES.items() for member in family.members}

_verdicts: dict[tuple[str, int | None], str | None] = {}
_lock = threading.Lock()
_is_solving = ContextVar("gpuml_known_answer", default=False)


def resolve_for(
    user: Any,
    device: str | None,
    n_jobs: int | None = None,
    data: Any = None,
    *,
    strict: bool = True,
    is_small: bool = False,
) -> Backend:
    """As `resolve`, for an estimator or a public function, on a GPU only if its family passes."""

    def fault_of(backend: Backend) -> str | None:
        if (family := family_of(user)) is None or _is_solving.get():
            return None
        fault = _fault_of(family, backend)
        return fault or (_fault_of("sparse", backend) if is_sparse(data) else None)

    return resolve(device, n_jobs, data, strict=strict, is_small=is_small, fault_of=fault_of)


def family_of(user: Any) -> str | None:
    """Of an instance, a class or a function. A meta-estimator's is that of its `estimator`."""
    inner = getattr(user, "estimator", user)
    kinds = inner, *(inner if isinstance(inner, type) else type(inner)).__mro__
    names = (getattr(kind, "__name__", None) for kind in kinds)
    return next((_FAMILY_OF[name] for name in names if name in _FAMILY_OF), None)


def answers(family: str, device: str, dtype: Any, n_rows: int = FEW_ROWS) -> list[HostArray]:
    """Of each answer, the first rows and the mean and the deviation of all. The caller's budget and
    other settings do not reach the problem."""

    def solve() -> list[HostArray]:
        from sklearn.exceptions import ConvergenceWarning

        _is_solving.set(True)
        np.seterr(all="ignore")  # The verdict is all that a user should hear of a faulty card.
        with use_device(device), use_memory_budget(_NO_BUDGET), silenced(ConvergenceWarning):
            return FAMILIES[family].solve(n_rows, dtype)

    arrays = (np.asarray(array, np.float64) for array in Context().run(solve))
    return [np.append(array[:_ROWS_KEPT], [array.mean(0), array.std(0)]) for array in arrays]


def mismatch(family: str, found: list[HostArray], expected: list[Any]) -> str | None:
    """The first wrong number, in words."""
    for own, wanted in zip(found, map(np.asarray, expected), strict=True):
        if own.shape != wanted.shape:
            return f"{own.size} numbers for {wanted.size}"
        is_right = np.abs(own - wanted) <= FAMILIES[family].tolerance * np.abs(wanted).max()
        if not is_right.all():
            return f"{own[is_right.argmin()]:.6g} for {wanted[is_right.argmin()]:.6g}"
    return None


def expected_answers(family: str) -> list[Any]:
    return list(json.loads(EXPECTED.read_text(encoding="utf-8"))[family])


def examine(family: str, backend: Backend) -> str | None:
    """Solve the problem now, and say what is wrong. A GPU's verdict replaces the stored one."""
    wrong = None
    for dtype in FAMILIES[family].dtypes:
        found = answers(family, backend.name, dtype)
        wrong = mismatch(family, found, expected_answers(family))
        if wrong and backend.gpu_index is not None:
            # A new NumPy may draw other random numbers, which is no fault of the card.
            wrong = mismatch(family, found, answers(family, "cpu", dtype))
        if wrong:
            wrong = f"{wrong} in {np.dtype(dtype)}"
            break
    if backend.gpu_index is not None:
        store(family, cards.identity(backend.gpu_index), wrong)
    return wrong


def store(family: str, card: dict[str, str], wrong: str | None) -> None:
    """Keep a verdict for later processes. `card` is from `cards.identity`."""
    disk_cache.write(_folders(), family, _key(card), (wrong or "").encode())


def _fault_of(family: str, backend: Backend) -> str | None:
    slot = family, backend.gpu_index
    with nullcontext() if slot in _verdicts else _lock:
        try:
            if slot not in _verdicts:
                _verdicts[slot] = _verdict(family, backend)
        except Exception as error:
            if cards.is_out_of_memory(error):  # It says nothing about the next call.
                return f"{backend.name} is full. {cards.FULL}"
            _verdicts[slot] = f"{type(error).__name__}: {cards.first_line(error)}"
            cards.gpu_problem.cache_clear()  # A bad address leaves CUDA unusable for every family.
    return (wrong := _verdicts[slot]) and (
        f"the {family!r} models fail their known-answer test on {backend.name} ({wrong}). Use "
        "device='cpu' for them, update the driver, and report what 'gpuml check' prints."
    )


def _verdict(family: str, backend: Backend) -> str | None:
    assert backend.gpu_index is not None
    stored = disk_cache.read(_folders(), family, _key(cards.identity(backend.gpu_index)))
    if stored is not None:
        return stored.decode() or None
    with compiling():
        return examine(family, backend)


def _folders() -> Iterator[Path]:
    if folder := disk_cache.user_folder():
        yield folder / "known-answers"


def _key(card: dict[str, str]) -> str:
    return repr((card, _source_digest()))


@cache
def _source_digest() -> str:
    """A checkout changes between version numbers."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*")):
        if path.suffix in (".py", ".cu", ".cuh", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
