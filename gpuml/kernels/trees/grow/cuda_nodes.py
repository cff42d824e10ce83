"""What the GPU grower's kernels share: their defines, and the nodes that they write."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import SQUARED_ERROR, BinnedTable, Limits, Targets
from gpuml.kernels.trees.grow.nodes import Nodes, assemble
from gpuml.runtime.backend import Array, HostArray, to_host

CHOICE_WORDS = 7  # of a Choice
_FEW_BYTES = 2**16  # of nodes, which the host puts in order sooner than a card could be told to


def defines_for(
    criterion: int,
    categories: bool,
    surrogates: bool,
    in_shared: bool,
    probes: bool = False,
    several_responses: bool = False,
) -> dict[str, Any]:
    is_regression = criterion == SQUARED_ERROR
    needs_registers = surrogates or several_responses or not in_shared
    return {
        "CRITERION": criterion,
        "CELL": np.dtype(np.uint64 if is_regression else np.uint32),
        "TARGET": np.dtype(np.float64 if is_regression else np.uint16),
        "MAX_THREADS": 256 if needs_registers else 512,
        "HAS_CATEGORIES": categories or surrogates,
        "HAS_SURROGATES": surrogates,
        "HAS_PROBES": probes,
        "SEVERAL_RESPONSES": several_responses,
        "CELLS_IN_SHARED": in_shared,
    }


class Level(NamedTuple):
    """Nodes in no fixed order, and the int64 keys that sort them by tree and then breadth first."""

    nodes: Nodes
    sort_key: Array

    @staticmethod
    def empty(
        source: BinnedTable, targets: Targets, limits: Limits, count: int, **known: Array
    ) -> "Level":
        nodes = Nodes.empty(source, targets, limits, count)._replace(**known)
        return Level(nodes, source.backend.xp.empty(count, np.int64))

    @staticmethod
    def of(columns: list[Array]) -> "Level":
        return Level(Nodes(*columns[:-1]), columns[-1])

    def columns(self) -> list[Array]:
        return [*self.nodes, self.sort_key]

    def fields(self) -> dict[str, Array]:
        return self.nodes._asdict() | {"sort_key": self.sort_key}


def as_forest(
    source: BinnedTable,
    targets: Targets,
    levels: list[Level],
    n_trees: int,
    keys_per_tree: int,
    samples: Array,
) -> Forest:
    """Empties `levels`, so that their memory serves again."""
    xp = source.backend.xp
    columns = list(zip(*(level.columns() for level in levels), strict=True))
    levels.clear()
    if sum(part.nbytes for column in columns for part in column) <= _FEW_BYTES:
        xp, joined = np, Level.of(_fetched(xp, columns))
    else:
        joined = Level.of([xp.concatenate(column) for column in columns])
    del columns
    order = xp.argsort(joined.sort_key)
    bounds = xp.searchsorted(joined.sort_key[order], xp.arange(n_trees + 1) * keys_per_tree)
    return assemble(source, targets, joined.nodes, order, np.diff(to_host(bounds)), samples)


def _fetched(xp: Any, columns: list[tuple[Array, ...]]) -> list[HostArray]:
    """Each column's parts joined on the host, in one transfer."""
    parts = [part.reshape(-1).view(np.uint8) for column in columns for part in column if part.size]
    ends = np.cumsum([sum(part.nbytes for part in column) for column in columns])
    pieces = np.split(to_host(xp.concatenate(parts)), ends[:-1])
    return [
        piece.copy().view(column[0].dtype).reshape(sum(map(len, column)), *column[0].shape[1:])
        for piece, column in zip(pieces, columns, strict=True)
    ]
