"""The history of a model with too many weights for one block."""

from pathlib import Path

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.dense.lbfgs_history import Preconditioner
from gpuml.kernels.dense.lbfgs_history.pairs import Pairs
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("compact.cu")
VARIANTS: list[dict[str, int]] = [{}]
_THREADS, _WARP, _BLOCKS_PER_MULTIPROCESSOR = 256, 32, 4


class CompactHistory(Pairs):
    """It holds at most 32 pairs."""

    def __init__(self, backend: Backend, size: int, capacity: int) -> None:
        super().__init__(backend, size, capacity)
        self._products = backend.xp.empty((capacity, capacity))
        self._projections = backend.xp.empty(0)

    def newton_step(
        self, subgradient: Array, free: Array | None, precondition: Preconditioner
    ) -> tuple[Array, Array]:
        backend, xp, size, count = (
            self._backend,
            self._backend.xp,
            len(subgradient),
            len(self._by_age),
        )
        pairs = self._pairs[:, : 1 + count]
        steps, changes = pairs if free is None else pairs * free
        products, earlier = self._products, self._projections
        if count:
            self._projections = steps[1:] @ subgradient
            products = products if free is None else steps[1:] @ changes[1:].T
        ring = {
            "products": products,
            "first_factors": xp.empty(_WARP),
            "projections": self._projections,
            "stride": len(products),
            "oldest": self._by_age[0] - 1 if count else 0,
            "count": count,
            "size": size,
        }
        most_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)
        shape = backend, min(blocks_for(size, _THREADS), most_blocks), _THREADS
        vectors, results = xp.empty((2, size)), xp.empty(size + 1)
        Kernel(SOURCE, "subtract_changes").launch(
            *shape,
            ring=ring,
            earlier=earlier,
            has_earlier=free is None,
            curvature=self._newest_curvature,
            subgradient=subgradient,
            changes=changes,
            vectors=vectors,
        )
        vectors = xp.ascontiguousarray(precondition(vectors))
        along = xp.ascontiguousarray(vectors @ changes.T)
        Kernel(SOURCE, "subtract_steps").launch(
            *shape, ring=ring, vectors=vectors, along=along, steps=steps, results=results
        )
        return results[:-1], results[-1]
