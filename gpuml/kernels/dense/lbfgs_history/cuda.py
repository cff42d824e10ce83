from pathlib import Path

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.dense.lbfgs_history import History, Preconditioner
from gpuml.kernels.dense.lbfgs_history.cuda_compact import CompactHistory
from gpuml.kernels.dense.lbfgs_history.pairs import Pairs
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("lbfgs_history.cu")
VARIANTS: list[dict[str, int]] = [{}]
_LARGEST_SIZE_IN_A_BLOCK = 2048  # Larger ones need the float64 units of the whole card.
_WARP, _MOST_WARPS = 32, 8


def history_for(backend: Backend, size: int, capacity: int) -> History:
    kind = _BlockHistory if size <= _LARGEST_SIZE_IN_A_BLOCK else CompactHistory
    return kind(backend, size, capacity)


class _BlockHistory(Pairs):
    """One block runs each loop of the recursion, and nothing comes to the host."""

    def newton_step(
        self, subgradient: Array, free: Array | None, precondition: Preconditioner
    ) -> tuple[Array, Array]:
        backend, xp, size = self._backend, self._backend.xp, len(subgradient)
        n_threads = _WARP * min(blocks_for(size, 4 * _WARP), _MOST_WARPS)
        history = {
            "steps": self._pairs[0],
            "changes": self._pairs[1],
            "size": size,
            "capacity": self._capacity,
            "oldest": self._by_age[0] if self._by_age else 0,
            "count": len(self._by_age),
            "free": xp.empty(0, bool) if free is None else free,
            "is_masked": free is not None,
            "factors": xp.empty((self._capacity, 2)),
        }
        vectors, results = xp.empty((2, size)), xp.empty(size + 1)
        given = {"history": history, "subgradient": subgradient}
        Kernel(SOURCE, "first_loop").launch(backend, 1, n_threads, **given, vectors=vectors)
        vectors = xp.ascontiguousarray(precondition(vectors))
        Kernel(SOURCE, "second_loop").launch(
            backend, 1, n_threads, **given, vectors=vectors, results=results
        )
        return results[:-1], results[-1]
