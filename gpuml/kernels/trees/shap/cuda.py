import math
from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.trees.shap.tours import Tours
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("shap.cu")
VARIANTS = [{"REAL": np.dtype(real), "POINTS": n} for real in ("f4", "f8") for n in (4, 8)]

_THREADS = 128
_BLOCKS_PER_MULTIPROCESSOR = 5  # Their registers let all of these run at once.
_STEP_COST = 4  # for a point, in float64 multiply-adds
_FRACTION_BITS = 57  # A credit or a total is at most a few times its output's bound.


def shap_values(backend: Backend, tours: Tours, X: Array) -> Array:
    xp, (n_rows, n_features), n_tours = backend.xp, X.shape, len(tours.outputs)
    credits = xp.zeros((len(tours.expected), n_features, n_rows), np.uint64)
    exponents = np.maximum(np.frexp(tours.bounds)[1], -900)
    scales = backend.asarray(np.ldexp(1.0, _FRACTION_BITS - exponents))
    n_points = 4 if tours.usual_points <= 4 else 8  # for a thread
    n_groups = blocks_for(tours.most_points, n_points)
    n_jobs = n_tours * n_groups * blocks_for(n_rows, _THREADS)
    stack = tours.n_levels, 2, n_points, _THREADS
    n_affordable = max(backend.memory_budget() // (4 * 8 * math.prod(stack)), 1)
    n_blocks = min(n_jobs, _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend), n_affordable)
    backend.require_memory(8 * n_blocks * math.prod(stack), "the paths of so deep a tree")
    stacks = {
        "numbers": xp.empty((n_blocks, *stack)),
        "sides": xp.empty((n_blocks, tours.n_levels, _THREADS), np.uint8),
        "n_levels": tours.n_levels,
    }
    arrays = {name: part for name, part in tours._asdict().items() if isinstance(part, xp.ndarray)}
    job_cost = _STEP_COST * n_points * _THREADS * len(tours.steps) // max(n_tours, 1)
    columns = xp.ascontiguousarray(X.T)
    for jobs in paced(backend, n_jobs, max(items_per_launch(job_cost, np.float64), n_blocks)):
        Kernel(SOURCE, "add_credits", REAL=X.dtype, POINTS=n_points).launch(
            backend,
            n_blocks,
            _THREADS,
            tours=arrays,
            edges=tours.edges._asdict(),
            stacks=stacks,
            columns=columns,
            n_rows=n_rows,
            n_features=n_features,
            n_groups=n_groups,
            first_job=jobs.start,
            stop_job=jobs.stop,
            scales=scales,
            credits=credits,
        )
    values = credits.view(np.int64).T.astype(np.float64, order="C")
    values /= scales
    return values
