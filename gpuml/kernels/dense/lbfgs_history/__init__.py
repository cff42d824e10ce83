"""The pairs that L-BFGS remembers, and the step that they give.

Everything is float64 and C-contiguous. The bodies agree within rounding.
"""

from collections.abc import Callable
from typing import Protocol

from gpuml.kernels.dense.lbfgs_step import Iterate
from gpuml.runtime.backend import Array, Backend

_MEMORY, _FEWEST_PAIRS, _HISTORY_CELLS = 30, 5, 2**24

Preconditioner = Callable[[Array], Array]
"""Acts on the rows of a matrix."""


class History(Protocol):
    """The latest steps, and the changes of gradient that they brought."""

    def add(self, iterate: Iterate) -> None: ...

    def clear(self) -> bool:
        """Say whether there was anything to forget."""

    def newton_step(
        self, subgradient: Array, free: Array | None, precondition: Preconditioner
    ) -> tuple[Array, Array]:
        """The two-loop recursion within the `free` coordinates, and the squared Newton decrement,
        which may still be on the device. Pairs without positive curvature there are passed over.
        It is called once after each `add`."""


def history_for(backend: Backend, size: int) -> History:
    capacity = max(_FEWEST_PAIRS, min(_MEMORY, _HISTORY_CELLS // size))
    history: History = backend.body(__name__).history_for(backend, size, capacity)
    return history
