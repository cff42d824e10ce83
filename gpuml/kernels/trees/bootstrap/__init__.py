"""Bootstrap samples as counts."""

from gpuml.runtime.backend import Array, Backend, HostArray


def count_draws(
    backend: Backend, tree_keys: HostArray, n_rows: int, n_draws: int, cumulative: Array | None
) -> Array:
    """How often each tree draws each row in `n_draws` draws with replacement: uint32 (trees, rows).

    Draw i of a tree is `draw(key, FOR_BOOTSTRAP, i)`. With `cumulative`, the int64 running sum
    of integer row weights, rows are drawn in proportion to their weights; equal weights give
    the same counts as none. The bodies agree exactly.
    """
    return backend.body(__name__).count_draws(backend, tree_keys, n_rows, n_draws, cumulative)
