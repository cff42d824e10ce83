from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.svm.smo import Duals, Settings, WorkingSets
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("smo.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_WARP, _MEMBERS_PER_THREAD, _THREADS = 32, 4, 256


def best_set_size(n_variables: int, n_problems: int) -> int:
    return 1024 if n_problems <= 16 else 512 if n_problems <= 256 else 256


def choose_sets(backend: Backend, duals: Duals, sets: WorkingSets, settings: Settings) -> None:
    length = len(duals.values) // len(duals.gaps)
    Kernel(SOURCE, "choose_sets", **VARIANTS[0]).launch(
        backend,
        len(duals.gaps),
        min(1024, max(_WARP, 1 << (length // 8).bit_length())),
        capacity=sets.members.shape[1],
        **duals._asdict(),
        **sets._asdict(),
        **settings._asdict(),
    )


def solve_sets(
    backend: Backend, duals: Duals, sets: WorkingSets, settings: Settings, first: int, blocks: Array
) -> None:
    capacity = blocks.shape[1]
    Kernel(SOURCE, "solve_sets", REAL=blocks.dtype).launch(
        backend,
        len(blocks),
        _WARP * blocks_for(capacity, _WARP * _MEMBERS_PER_THREAD),
        offsets=duals.offsets,
        costs=duals.costs,
        values=duals.values,
        residuals=duals.residuals,
        gaps=duals.gaps,
        steps=duals.steps,
        members=sets.members,
        sizes=sets.sizes,
        changes=sets.changes,
        capacity=capacity,
        first=first,
        blocks=blocks,
        **settings._asdict(),
    )


def update_gradient(
    backend: Backend, duals: Duals, changes: Array, slots: Array, pool: Array, longest: int
) -> None:
    n_threads = min(_THREADS, _WARP * blocks_for(longest, _WARP))
    blocks_per_side = blocks_for(longest, n_threads)
    Kernel(SOURCE, "update_gradient", REAL=pool.dtype).launch(
        backend,
        2 * len(changes) * blocks_per_side,
        n_threads,
        offsets=duals.offsets,
        first_rows=duals.first_rows,
        residuals=duals.residuals,
        changes=changes,
        slots=slots,
        capacity=changes.shape[1],
        pool=pool,
        n_rows=pool.shape[1],
        blocks_per_side=blocks_per_side,
    )
