import numpy as np

from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.adaboost import (
    DISCRETE,
    GAIN_UNIT,
    LOGIT,
    MAX_RESPONSE,
    MAX_STEP,
    MIN_GAIN_RATIO,
    MIN_PROBABILITY,
    MIN_VARIANCE,
    REAL,
    Settings,
    own_means,
)
from gpuml.kernels.trees.adaboost.cpu_weights import reweight, trimmed_units
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import BinnedTable, Limits, Targets, grow_trees
from gpuml.kernels.trees.leaf_sums import leaf_means
from gpuml.kernels.trees.portable_math import exp, log
from gpuml.kernels.trees.predict import node_table
from gpuml.kernels.trees.predict.cpu import find_training_leaves
from gpuml.runtime.backend import HostArray


class Rounds:
    def __init__(
        self,
        source: BinnedTable,
        labels: HostArray,
        weights: HostArray,
        limits: Limits,
        settings: Settings,
        keys: HostArray,
    ) -> None:
        self.source, self.labels, self.weights = source, labels, weights
        self.limits, self.settings, self.keys = limits, settings, keys
        self.n_cells, self.signs = source.values.size, labels * 2.0 - 1.0
        self.state = np.ones(len(labels)) if settings.variant == LOGIT else weights.copy()
        self.rounds_untrimmed, self.next_pause = 0, 1
        self.grown: list[tuple[Forest, HostArray]] = []

    def add_rounds(self, count: int) -> None:
        for key in self.keys[len(self.grown) :][:count, None]:
            self.grown.append(self._add_tree(key))

    def trees(self) -> tuple[Forest, HostArray]:
        trees, scores = zip(*self.grown, strict=True)
        return Forest.join(trees), np.concatenate(scores)

    def _add_tree(self, key: HostArray) -> tuple[Forest, HostArray]:
        backend, (variant, trim_rate, learning_rate) = self.source.backend, self.settings
        responses, weights = self._working_responses()
        targets = self.settings.targets(self.labels, responses)
        self.rounds_untrimmed -= 1
        while True:
            rate = trim_rate if self.rounds_untrimmed < 0 else 1.0
            tree = self._grow(targets, trimmed_units(weights, rate), key)
            leaves = find_training_leaves(node_table(backend, tree), self.source)
            shares, means = leaf_means(backend, weights, responses, leaves, len(tree.feature))
            edge = _edge(variant, shares, means)
            if rate == 1 or _gain_holds(variant, tree, edge):
                break
            self.rounds_untrimmed, self.next_pause = self.next_pause, 2 * self.next_pause
        scores, factors = np.empty(len(means)), np.empty((len(means), 2))
        _score_leaves(variant, learning_rate, edge, tree.feature, means, scores, factors)
        factors /= 1 if variant == LOGIT else weights.max()
        reweight(self.state, leaves, self.labels, factors)
        return tree, scores

    def _grow(self, targets: Targets, units: HostArray, key: HostArray) -> Forest:
        return grow_trees(self.source, targets, lambda _: units[None], key, self.limits)

    def _working_responses(self) -> tuple[HostArray, HostArray]:
        """And their weights."""
        if self.settings.variant != LOGIT:
            return self.signs, self.state
        inverse_probability = self.state + 1
        variances = np.maximum(self.state / inverse_probability / inverse_probability, MIN_VARIANCE)
        return np.minimum(inverse_probability, MAX_RESPONSE) * self.signs, variances * self.weights


def _gain_holds(variant: int, tree: Forest, found: float) -> bool:
    own_shares = tree.weight * (tree.feature == LEAF) / tree.weight[0]
    expected = _edge(variant, own_shares, own_means(tree))
    if variant == DISCRETE:
        found, expected = found * found, expected * expected
    return bool(found >= MIN_GAIN_RATIO * expected)


@kernel
def _edge(variant: int, shares: HostArray, means: HostArray) -> float:
    """About how far a round lowers the loss or, for DISCRETE, the root of that."""
    total = 0
    for node in range(len(shares)):
        size = abs(means[node]) if variant == DISCRETE else means[node] * means[node]
        total += int(shares[node] * size * GAIN_UNIT)
    return total / GAIN_UNIT


@inlined
def _log_odds(mean_sign: float) -> float:
    probability = min(max((1 + mean_sign) / 2, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    return log(probability / (1 - probability))


@kernel
def _score_leaves(
    variant: int,
    learning_rate: float,
    edge: float,
    feature: HostArray,
    means: HostArray,
    scores: HostArray,
    factors: HostArray,
) -> None:
    for node in range(len(means)):
        score = means[node]
        if variant in (DISCRETE, REAL):
            odds = _log_odds(edge if variant == DISCRETE else score)
            score = odds / 2 if variant == REAL else odds if score > 0 else -odds
        scores[node] = score = learning_rate * score if feature[node] == LEAF else 0.0
        step = min(max(score, -MAX_STEP), MAX_STEP) * (0.5 if variant == DISCRETE else 1.0)
        factors[node, 0], factors[node, 1] = exp(step), exp(-step)
