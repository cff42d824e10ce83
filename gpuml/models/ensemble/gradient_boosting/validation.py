"""The rows that early stopping looks at, and their scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models.tree.binning import stratified_sample
from gpuml.models.tree.machines import Machines
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class GivenRows(NamedTuple):
    """Those of X_val. A machine has a stretch of them, if any, and all their responses."""

    rows: ChunkedRows | None
    first_row: int
    n_all_rows: int
    y: Any
    weights: Any

    @staticmethod
    def of(rows: ChunkedRows) -> "GivenRows":
        return GivenRows(rows, 0, len(rows), *rows.responses())


def require_rows(X_val: Any, y_val: Any, sample_weight_val: Any) -> None:
    if X_val is None and not (y_val is None and sample_weight_val is None):
        raise ValueError("y_val and sample_weight_val need X_val.")


@contextmanager
def validation_errors() -> Iterator[None]:
    """The checks speak of X and y, whichever rows they are given."""
    try:
        yield
    except ValueError as error:
        error.args = (f"In the validation rows (X_val, y_val): {error}",)
        raise


def hold_out(
    backend: Backend, strata: Array, n_strata: int, fraction: float, seed: int, machines: Machines
) -> Array | None:
    """A mask of the same fraction, rounded down, of each stratum but the last. If that makes no
    rows, one of the largest; or None if it cannot spare that."""
    xp = backend.xp
    own_counts = to_host(xp.bincount(strata, minlength=n_strata + 1))[:n_strata]
    earlier, counts = machines.place(own_counts)
    n_held = (fraction * counts).astype(np.int64)
    if not n_held.any():
        n_held[counts.argmax()] = counts.max() > 1
    places, starts = [], np.cumsum(own_counts) - own_counts
    for stratum in np.flatnonzero(n_held):
        key = (seed + int(stratum)) % 2**64
        own = stratified_sample(key, counts[stratum], n_held[stratum]) - earlier[stratum]
        places.append(starts[stratum] + own[(own >= 0) & (own < own_counts[stratum])])
    if not places:
        return None
    is_held_out = xp.zeros(len(strata), bool)
    order = xp.argsort(strata.astype(np.uint16), kind="stable")
    is_held_out[order[backend.asarray(np.concatenate(places))]] = True
    return is_held_out


class ScoredRows(NamedTuple):
    """Some of a fit's rows, as a scorer takes them."""

    indices: Array
    X: Any
    y: HostArray
    weights: HostArray | None


class ScorerHistory:
    """A scikit-learn scorer's verdicts on sets of rows, round by round."""

    def __init__(
        self, scorer: Callable[..., float], sets: list[ScoredRows], stand_in: Callable[..., Any]
    ) -> None:
        """`stand_in(rows)` is a model that answers for those rows from the fit's own scores."""
        self.scorer, self.sets, self.stand_in = scorer, sets, stand_in
        self.scores: list[list[float]] = []

    def up_to(self, n_rounds: int) -> HostArray:
        """(rounds + 1, sets), to be asked for after every round."""
        if len(self.scores) == n_rounds:
            self.scores.append([*map(self._score, self.sets)])
        return np.array(self.scores)

    def _score(self, rows: ScoredRows) -> float:
        options = {} if rows.weights is None else {"sample_weight": rows.weights}
        score = float(self.scorer(self.stand_in(rows), rows.X, rows.y, **options))
        if np.isnan(score):
            raise ValueError("scoring gave NaN, by which early stopping cannot choose a round.")
        return score
