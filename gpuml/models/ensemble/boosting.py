"""One class against the rest by boosting, after Friedman, Hastie and Tibshirani (2000).

A row's weight changes by a factor that depends only on its leaf and its class. The factors are
worked out on the host and the products are exact, so every device grows the same trees.
"""

import numpy as np

from gpuml.kernels.trees.boost_weights import leaf_means, reweight, trimmed_units
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import GINI, SQUARED_ERROR, BinnedTable, Limits, Targets, grow_trees
from gpuml.kernels.trees.predict import find_training_leaves, node_table
from gpuml.runtime.backend import Array, HostArray

_MIN_PROBABILITY = 1e-5  # keeps the score of a pure leaf or a perfect tree finite
_MAX_RESPONSE = 10.0
_MIN_VARIANCE = 2.0**-23
_MAX_STEP = 50.0
_MIN_GAIN_RATIO = 0.1


class Booster:
    """Holds the state between rounds, on the device. Subclasses are the variants."""

    LOG_ODDS_PER_SCORE = 1.0

    def __init__(
        self,
        source: BinnedTable,
        is_positive: Array,
        weights: Array,
        limits: Limits,
        trim_rate: float,
        learning_rate: float,
        keys: HostArray,
    ) -> None:
        self.keys, self.n_cells = keys, source.values.size
        self.grown: list[tuple[Forest, HostArray]] = []
        self.source, self.backend, self.limits = source, source.backend, limits
        self.trim_rate, self.learning_rate = trim_rate, learning_rate
        self.labels, self.weights = is_positive.astype(np.uint16), weights.copy()
        self.signs = is_positive * 2.0 - 1.0
        self.rounds_untrimmed, self.next_pause = 0, 1

    def add_rounds(self, count: int) -> None:
        for key in self.keys[len(self.grown) :][:count, None]:
            self.grown.append(self._add_tree(key))

    def trees(self) -> tuple[Forest, HostArray]:
        trees, scores = zip(*self.grown, strict=True)
        return Forest.join(trees), np.concatenate(scores)

    def _add_tree(self, key: HostArray) -> tuple[Forest, HostArray]:
        """Run one round. Returns the tree and, by node, what a leaf adds to the score.

        Trimmed rows have no say in the splits, but the leaves are scored on all rows: a leaf that
        only looked pure would overshoot, and the next round would undo it.
        """
        targets, responses, weights = self._problem()
        self.rounds_untrimmed -= 1
        while True:
            rate = self.trim_rate if self.rounds_untrimmed < 0 else 1.0
            tree = self._grow(targets, trimmed_units(self.backend, weights, rate), key)
            leaves = find_training_leaves(node_table(self.backend, tree), self.source)
            shares, means = leaf_means(self.backend, weights, responses, leaves, len(tree.feature))
            if rate == 1 or self._gain_holds(tree, shares, means):
                break
            # Trimming has misled the tree. The weights would hardly move, nor would the next tree.
            self.rounds_untrimmed, self.next_pause = self.next_pause, 2 * self.next_pause
        scores = self.learning_rate * self._scores(shares, means) * (tree.feature == LEAF)
        self._update(leaves, np.clip(scores, -_MAX_STEP, _MAX_STEP))
        return tree, scores

    def _gain_holds(self, tree: Forest, shares: HostArray, means: HostArray) -> bool:
        own_shares = tree.weight * (tree.feature == LEAF) / tree.weight[0]
        expected = self._gain(own_shares, _own_means(tree))
        return self._gain(shares, means) >= _MIN_GAIN_RATIO * expected

    def _grow(self, targets: Targets, units: Array, key: HostArray) -> Forest:
        return grow_trees(self.source, targets, lambda _: units[None], key, self.limits)

    def _problem(self) -> tuple[Targets, Array, Array]:
        """The targets for the tree, the same as numbers, and the weights."""
        # Least squares on labels of 1 and -1 chooses the same splits as Gini.
        return Targets(self.labels, 2, GINI), self.signs, self.weights

    def _scores(self, shares: HostArray, means: HostArray) -> HostArray:
        """From each leaf's share of the weight and its mean response."""
        return means

    def _gain(self, shares: HostArray, means: HostArray) -> float:
        """About how far a round lowers the loss."""
        return float(shares @ np.square(means))

    def _update(self, leaves: Array, scores: HostArray) -> None:
        steps = scores * (self.LOG_ODDS_PER_SCORE / 2)
        reweight(self.backend, self.weights, leaves, self.labels, np.exp(np.outer(steps, [1, -1])))


class Discrete(Booster):
    def _scores(self, shares: HostArray, means: HostArray) -> HostArray:
        scores: HostArray = np.where(means > 0, 1, -1) * _log_odds(shares @ np.abs(means))
        return scores

    def _gain(self, shares: HostArray, means: HostArray) -> float:
        return float(shares @ np.abs(means)) ** 2


class Real(Booster):
    LOG_ODDS_PER_SCORE = 2.0

    def _scores(self, shares: HostArray, means: HostArray) -> HostArray:
        return _log_odds(means) / 2


class Gentle(Booster):
    LOG_ODDS_PER_SCORE = 2.0


class Logit(Booster):
    """Newton steps on the likelihood. `weights` stay as given; the state is each row's odds
    against its own class."""

    def __init__(self, source: BinnedTable, is_positive: Array, *options: Array) -> None:
        super().__init__(source, is_positive, *options)
        self.odds = self.backend.xp.ones(len(is_positive))

    def _problem(self) -> tuple[Targets, Array, Array]:
        xp, inverse_probability = self.backend.xp, self.odds + 1
        variances = xp.maximum(self.odds / inverse_probability / inverse_probability, _MIN_VARIANCE)
        responses = xp.minimum(inverse_probability, _MAX_RESPONSE) * self.signs
        return (
            Targets(responses, 0, SQUARED_ERROR, _MAX_RESPONSE),
            responses,
            variances * self.weights,
        )

    def _update(self, leaves: Array, scores: HostArray) -> None:
        factors = np.exp(np.outer(scores, [1, -1]))
        reweight(self.backend, self.odds, leaves, self.labels, factors, rescale=False)


VARIANTS: dict[str, type[Booster]] = {
    "discrete": Discrete,
    "real": Real,
    "logit": Logit,
    "gentle": Gentle,
}


def _own_means(tree: Forest) -> HostArray:
    """Each leaf's mean response on the rows that the tree was grown on."""
    if not tree.n_classes:
        return tree.mean
    owners = np.repeat(np.arange(len(tree.feature)), tree.n_entries)
    signed = tree.entry_weight * (2.0 * tree.entry_class - 1)
    means: HostArray = np.bincount(owners, signed, len(tree.feature)) / tree.weight
    return means


def _log_odds(mean_sign: Array) -> HostArray:
    probability = np.clip((1 + mean_sign) / 2, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    odds: HostArray = np.log(probability / (1 - probability))
    return odds
