"""Both steps of EM in one kernel, for mixtures whose sums fit in a block's registers."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, most_shared_bytes
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.distance.packing import largest_coordinate
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.kernels.gaussian.em import Components, Moments, Rows, negligible_responsibility
from gpuml.runtime.backend import Backend

SOURCE = Path(__file__).with_name("fused.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "IS_FULL": is_full, "STAGES_WHITENERS": stages}
    for real in (np.float32, np.float64)
    for is_full, stages in ((False, False), (True, False), (True, True))
]
_WARP, _MOST_THREADS, _SLOTS, _STRIP_BYTES = 32, 256, 2, 32
_MOST_TURNS = 32
_TILES_PER_TURN = 8  # A thread then sums at most 1,024 rows.
# Constants, not the card's own figures, so that every card adds in the same order.
_SHARED_BYTES = 64 * 1024
_BLOCKS_WANTED = 384  # of the largest size


class Plan(NamedTuple):
    n_threads: int
    layout: dict[str, int]
    """`Layout` in fused.cu, less the number of tiles."""
    shared_bytes: int
    """Without the whiteners, which come last."""


@lru_cache(16)
def plan_for(count: int, n_columns: int, itemsize: int, is_full: bool) -> Plan | None:
    """None if a mixture of this shape does not fit."""
    side = _STRIP_BYTES // itemsize
    n_strips = blocks_for(n_columns, side)
    n_patches = n_strips * (n_strips + 1) // 2 if is_full else n_strips
    n_threads = min(max(_WARP * count, PANEL), _MOST_THREADS)
    n_threads = max(n_threads, _WARP * blocks_for(count * n_patches, _SLOTS * _WARP))
    sizes = {
        "tile": n_strips * (PANEL + side // 2 + 1) * _STRIP_BYTES,
        "means": count * n_strips * _STRIP_BYTES,
        "joints": count * PANEL * itemsize,
        "densities": 3 * PANEL * itemsize,
        "scaler": 2 * n_strips * _STRIP_BYTES,
        "lists": count * PANEL,
        "totals": 8 * (PANEL + count),
        "counts": 4 * count,
    }
    ends = list(accumulate(16 * blocks_for(size, 16) for size in sizes.values()))
    if n_threads > _MOST_THREADS or ends[-1] > _SHARED_BYTES:
        return None
    layout = dict(zip([*list(sizes)[1:], "whiteners"], ends, strict=True))
    team = _SLOTS * n_threads // count
    layout |= {"n_strips": n_strips, "n_patches": n_patches, "team": team}
    return Plan(n_threads, layout | {"n_turns": min(team // n_patches, _MOST_TURNS)}, ends[-1])


def fused_moments(
    backend: Backend, rows: Rows, components: Components, struct: dict[str, Any], plan: Plan
) -> Moments:
    """`struct` is the components as kernels take them. There is at least one row."""
    xp, dtype, (count, n_columns) = backend.xp, rows.X.dtype, components.means.shape
    shape = count, *[n_columns] * (1 + components.is_full)
    n_cells = count * n_columns * (1 + n_columns**components.is_full)
    n_resident = _MOST_THREADS // plan.n_threads
    with_whiteners = plan.shared_bytes + components.whiteners.nbytes
    stages = components.is_full and with_whiteners <= most_shared_bytes(backend) // n_resident
    shared_bytes = max(
        with_whiteners if stages else plan.shared_bytes, _SLOTS * plan.n_threads * _STRIP_BYTES
    )
    kernel = Kernel(
        SOURCE,
        "sum_expected_moments",
        REAL=dtype,
        IS_FULL=components.is_full,
        STAGES_WHITENERS=stages,
    )
    source = {"rows": rows.X, "weights": rows.weights, **rows.scaler._asdict()}
    source |= {"largest": largest_coordinate(dtype), "negligible": negligible_responsibility(dtype)}
    n_blocks = _BLOCKS_WANTED * n_resident

    def sums_of(start: int, stop: int) -> Moments:
        n_tiles = blocks_for(stop - start, PANEL * n_blocks)
        totals = xp.empty((blocks_for(stop - start, PANEL * n_tiles), 1 + count))
        partials = xp.zeros((len(totals), n_cells), dtype)
        kernel.launch(
            backend,
            len(totals),
            plan.n_threads,
            shared_bytes,
            source=source | {"start": start, "stop": stop},
            components=struct,
            layout=plan.layout | {"n_tiles": n_tiles},
            totals=totals,
            partials=partials,
            n_cells=n_cells,
        )
        totals, sums = totals.sum(axis=0), partials.sum(axis=0, dtype=np.float64)
        differences, products = sums[: count * n_columns], sums[count * n_columns :]
        return Moments(
            totals[1:], differences.reshape(count, -1), products.reshape(shape), totals[0]
        )

    def parts() -> Iterator[Moments]:
        step = PANEL * _TILES_PER_TURN * plan.layout["n_turns"] * n_blocks
        for own in paced(backend, len(rows.X), step * items_per_launch(step * n_cells, dtype)):
            for start in range(own.start, own.stop, step):
                yield sums_of(start, min(start + step, own.stop))

    return reduce(Moments.plus, parts())
