"""One-against-one votes."""

from gpuml.runtime.backend import Array, Backend


def count_votes(backend: Backend, decisions: Array, n_classes: int) -> tuple[Array, Array]:
    """Each class's wins (int32) and summed margins (float64), both (classes, queries).

    `decisions` is C-ordered float64 (pairs, queries), for the pairs (0, 1), (0, 2) ... (1, 2) ...
    A value above zero is a win for the first class, and any other for the second. It adds to the
    first's margin, and is taken from the second's. The bodies agree exactly.
    """
    wins = backend.xp.zeros((n_classes, decisions.shape[1]), "int32")
    margins = backend.xp.zeros(wins.shape)
    backend.body(__name__).count_votes(backend, decisions, wins, margins)
    return wins, margins
