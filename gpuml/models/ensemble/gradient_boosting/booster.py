"""The kernels' rounds as a `Booster`: their losses as scores, and their nodes as a Forest."""

import numpy as np

from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.boost import LOSS_FRACTION, LOSS_SCALE, Objective, Rows, start_rounds
from gpuml.kernels.trees.float_keys import from_ranks
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, MISSING_LEFT, Forest
from gpuml.kernels.trees.grow import BinnedTable
from gpuml.kernels.trees.grow.best_first import Features, NewtonLimits
from gpuml.models.ensemble.gradient_boosting.losses import Units
from gpuml.models.tree.machines import Machines
from gpuml.runtime.backend import HostArray, to_host


class GradientBooster:
    def __init__(
        self,
        table: BinnedTable,
        rows: Rows,
        features: Features,
        limits: NewtonLimits,
        objective: Objective,
        units: Units,
        machines: Machines,
        first_round: int,
    ) -> None:
        all_reduce = machines.all_reduce if machines.count > 1 else None
        self.rounds = start_rounds(table.backend, rows, features, limits, objective, all_reduce)
        self.rows, self.features, self.units, self.machines = rows, features, units, machines
        self.thresholds = _thresholds(table, features.n_bins)
        self.next_round = first_round
        self.n_cells = (
            (rows.n_all_rows + limits.max_leaves * N_BINS) * len(features.n_bins) * len(rows.scores)
        )

    def add_rounds(self, count: int) -> None:
        self.rounds.add(self.next_round, count)
        self.next_round += count

    def loss_sums(self) -> HostArray:
        """(rounds + 1, 2): of the training rows and the held-out ones, in the kernels' units."""
        sums = self.machines.all_reduce(self.rounds.losses(), "sum")
        return (sums[..., 0] + sums[..., 1] / LOSS_FRACTION) / LOSS_SCALE

    def trees(self) -> tuple[Forest, HostArray]:
        records, sizes = self.rounds.nodes()
        nodes = records[_breadth_first(records["left_child"], sizes)]
        is_split = nodes["left_child"] != 0
        feature, sides = nodes["feature"] * is_split, nodes["sides"]
        is_subset = is_split & (self.features.is_categorical[feature] != 0)
        is_ordered = is_split & ~is_subset
        missing_left = is_split & (sides[:, MISSING_BIN >> 5] >> (MISSING_BIN & 31) != 0)
        cuts = self.thresholds[feature, nodes["last_left_bin"] * is_ordered]
        forest = Forest(
            n_features=len(self.thresholds),
            n_classes=0,
            tree_sizes=sizes,
            feature=np.where(is_split, feature, LEAF),
            threshold=np.where(is_ordered, cuts, 0),
            flags=(is_subset * IS_SUBSET | missing_left * MISSING_LEFT).astype(np.uint8),
            gain=np.where(is_split, nodes["gain"], 0) * self.units.loss,
            weight=np.maximum(nodes["n_rows"], 1).astype(np.uint32),
            n_rows=nodes["n_rows"].copy(),
            mean=nodes["value"] * self.units.score,
            n_entries=np.empty(0, np.uint16),
            subsets=sides[is_subset],
            entry_class=np.empty(0, np.uint16),
            entry_weight=np.empty(0, np.uint32),
            surrogates=None,
        )
        return forest, forest.mean


def _thresholds(table: BinnedTable, n_bins: HostArray) -> HostArray:
    """By column and bin, a value that parts it from the next: halfway if that holds only one."""
    is_inner = np.arange(MISSING_BIN) < n_bins[:, None] - 1
    edges = from_ranks(np, to_host(table.edges), table.values.dtype)
    low, high = (np.where(is_inner, part, np.inf) for part in (edges[:, :-1], edges[:, 1:]))
    with np.errstate(under="ignore"):
        middle = low / 2 + high / 2
    is_halfway = (to_host(table.codes.mixed)[:, 1:] == 0) & (low <= middle) & (middle < high)
    return np.where(is_halfway, middle, low)


def _breadth_first(left_children: HostArray, sizes: HostArray) -> HostArray:
    """The nodes' indices in the order of a Forest."""
    roots = np.repeat(np.cumsum(sizes) - sizes, sizes)
    levels = [np.cumsum(sizes) - sizes]
    while len(splits := levels[-1][left_children[levels[-1]] != 0]):
        levels.append(((roots[splits] + left_children[splits])[:, None] + [0, 1]).ravel())
    order = np.concatenate(levels)
    return order[np.argsort(roots[order], kind="stable")]
