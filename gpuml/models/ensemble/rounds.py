"""The round loop of every kind of boosting, with early stopping."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuml.kernels.trees.forest import Forest
from gpuml.runtime.backend import HostArray

_CELLS_PER_BATCH = 2**27  # so that the progress bar moves, and Ctrl-C is heard
_MAX_BATCH = 64


class Booster(Protocol):
    """Holds a fit's state between rounds, on the device."""

    n_cells: int
    """A round's work: about the rows times the columns times its trees."""

    def add_rounds(self, count: int) -> None:
        """Run more rounds. It need not wait for the device."""

    def trees(self) -> tuple[Forest, HostArray]:
        """The trees so far and, by node, what a leaf adds to the score."""


@dataclass(frozen=True)
class EarlyStopping:
    """Stops once `patience` rounds in a row have not beaten the score before them by `tol`."""

    scores: Callable[[], HostArray]
    """At the start and after each round so far. Higher is better."""
    patience: int
    tol: float
    is_stepwise: bool = False
    """Whether a score can only be taken right after its round."""

    def rounds_to_go(self) -> int:
        """How many more are needed, whatever they score."""
        recent = self.scores()[-self.patience - 1 :]
        best_after = np.append(np.maximum.accumulate(recent[::-1])[-2::-1], -np.inf)
        first_unbeaten = int(np.argmax(best_after <= recent + self.tol))
        count = first_unbeaten + self.patience + 1 - len(recent)
        return min(count, 1) if self.is_stepwise else count


def run_rounds(
    booster: Booster,
    n_rounds: int,
    advance: Callable[[int], None],
    stopping: EarlyStopping | None = None,
) -> tuple[Forest, HostArray]:
    """The trees of up to `n_rounds`. They run in batches, between which only scores are read."""
    batch = min(max(_CELLS_PER_BATCH // booster.n_cells, 1), _MAX_BATCH)
    while count := min(n_rounds, batch, stopping.rounds_to_go() if stopping else batch):
        booster.add_rounds(count)
        advance(count)
        n_rounds -= count
    return booster.trees()
