"""Grown trees as flat NumPy arrays: what the grower returns and a model file holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuml._persistence import Persistent
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray

LEAF = -1
MISSING_LEFT, IS_SUBSET = 1, 2
IS_REVERSED = 1
SUBSET_WORDS = 8

_DTYPES = {
    "tree_sizes": np.int64,
    "feature": np.int32,
    "flags": np.uint8,
    "gain": np.float64,
    "weight": np.uint32,
    "n_rows": np.int32,
    "mean": np.float64,
    "subsets": np.uint32,
    "n_entries": np.uint16,
    "entry_class": np.uint16,
    "entry_weight": np.uint32,
}


@dataclass(frozen=True)
class Surrogates(Persistent):
    """Each split's surrogates for a missing value, in node order and then best first.

    The first that can answer decides. An ordered one sends values up to `threshold` left, or
    right if IS_REVERSED. A subset lists the categories that go left and then those that go right,
    and has no answer for others.
    """

    counts: HostArray
    """By node."""
    feature: HostArray
    threshold: HostArray
    flags: HostArray
    agreement: HostArray
    """How much of what the majority direction gets wrong it gets right, from 0 to 1."""
    subsets: HostArray

    def keeping(self, kept_nodes: HostArray, cleared_nodes: HostArray) -> "Surrogates":
        kept = np.repeat(kept_nodes & ~cleared_nodes, self.counts)
        return Surrogates(
            (self.counts * ~cleared_nodes)[kept_nodes],
            self.feature[kept],
            self.threshold[kept],
            self.flags[kept],
            self.agreement[kept],
            self.subsets[kept[self.flags & IS_SUBSET != 0]],
        )

    def check(self) -> None:
        n_subsets, total = np.count_nonzero(self.flags & IS_SUBSET), int(self.counts.sum())
        layout = [(part.dtype.name, part.shape) for part in vars(self).values()]
        real = self.threshold.dtype.name
        if layout != [
            ("uint8", (len(self.counts),)),
            *((dtype, (total,)) for dtype in ("int32", real, "uint8", "float64")),
            ("uint32", (n_subsets, 2 * SUBSET_WORDS)),
        ] or not (np.isfinite(self.agreement).all() and (self.feature >= 0).all()):
            raise ValueError("the arrays of its surrogate splits do not fit together")


@dataclass(frozen=True)
class Forest(Persistent):
    """The trees lie one after another, each in breadth-first order with left before right.

    Children are therefore implied: those of a tree's j-th split are its nodes 2j + 1 and 2j + 2.
    A row goes left if its value is at most `threshold` or, at a subset split, if the bit for its
    value rounded up is set. NaN follows the surrogates, and then goes left if MISSING_LEFT is set.
    """

    n_features: int
    n_classes: int
    """0 for regression."""
    tree_sizes: HostArray

    # By node
    feature: HostArray
    threshold: HostArray
    flags: HostArray
    gain: HostArray
    """The fall in impurity times `weight`."""
    weight: HostArray
    """In integer units, which may differ from tree to tree."""
    n_rows: HostArray
    """Distinct training rows."""
    mean: HostArray
    """(nodes,), or (nodes, responses) for several. Empty for classification."""
    n_entries: HostArray
    """The number of classes in a leaf, and 0 at a split. Empty for regression."""

    # By subset split, in node order
    subsets: HostArray

    # By class present in a leaf, in node order and then in class order
    entry_class: HostArray
    entry_weight: HostArray

    surrogates: Surrogates | None
    leaf_impurities: HostArray | None = None
    """By regression leaf of several rows, in node order: their variance, say. None where
    they were not measured, as in boosting and in files of format version 1."""

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> None:
        state.setdefault("leaf_impurities", None)

    @property
    def n_outputs(self) -> int:
        """The classes or the responses."""
        return self.n_classes or (self.mean.shape[1] if self.mean.ndim > 1 else 1)

    @property
    def n_trees(self) -> int:
        return len(self.tree_sizes)

    @property
    def roots(self) -> HostArray:
        roots: HostArray = np.cumsum(self.tree_sizes) - self.tree_sizes
        return roots

    def tree_of_nodes(self) -> HostArray:
        return np.repeat(np.arange(self.n_trees), self.tree_sizes)

    def left_children(self) -> HostArray:
        """Each split's left child, as an index into the whole forest. A leaf has itself."""
        children: HostArray = left_children(np, self.feature, self.roots)
        return children

    def keeping(self, kept: HostArray, **changes: Any) -> "Forest":
        """The forest of the nodes in a mask, after `changes` to whole fields."""
        changed = replace(self, **changes)
        by_node = ("feature", "threshold", "flags", "gain", "weight", "n_rows", "mean", "n_entries")
        parts = {name: part[kept] for name in by_node if len(part := getattr(changed, name))}
        sizes = np.add.reduceat(kept, self.roots, dtype=np.int64)
        kept_entries = np.repeat(kept, changed.n_entries) if self.n_classes else kept[:0]
        if (variances := changed.leaf_impurities) is not None:
            parts["leaf_impurities"] = variances[
                kept[is_shared_leaf(changed.feature, changed.n_rows)]
            ]
        return replace(
            changed,
            tree_sizes=sizes[sizes > 0],
            surrogates=self.surrogates and self.surrogates.keeping(kept, changed.feature == LEAF),
            subsets=changed.subsets[kept[changed.flags & IS_SUBSET != 0]],
            entry_class=changed.entry_class[kept_entries],
            entry_weight=changed.entry_weight[kept_entries],
            **parts,
        )

    def split(self) -> list["Forest"]:
        """Each tree as a forest of its own."""
        if self.n_trees == 1:
            return [self]
        is_early = self.tree_of_nodes() < self.n_trees // 2  # Halving keeps this from n squared.
        return self.keeping(is_early).split() + self.keeping(~is_early).split()

    @staticmethod
    def join(parts: Sequence["Forest"]) -> "Forest":
        limits.refuse_above(limits.MAX_NODES, sum(len(p.feature) for p in parts), "tree nodes")
        if len(parts) == 1:
            return parts[0]
        if len({part.surrogates is None for part in parts}) > 1:
            raise ValueError("Trees with and without surrogate splits cannot be joined.")
        if any(part.leaf_impurities is None for part in parts):
            parts = [replace(part, leaf_impurities=None) for part in parts]
        surrogates = parts[0].surrogates and _joined([part.surrogates for part in parts])
        joined: Forest = _joined(parts)
        return replace(joined, surrogates=surrogates)

    def check(self) -> None:
        """Raise unless kernels, which check no bounds, can walk every tree."""
        self._check_shapes()
        is_split = self.feature != LEAF
        if self.feature.min() < LEAF or self.feature.max() >= self.n_features:
            raise ValueError("a tree splits on a column that does not exist")
        n_splits = np.add.reduceat(is_split, self.roots, dtype=np.int64)
        if (self.tree_sizes != 2 * n_splits + 1).any():
            raise ValueError("a tree's size does not match its splits")
        if (is_split & (self.left_children() <= np.arange(len(is_split)))).any():
            raise ValueError("a node's children come before it")
        if (self.flags > np.where(is_split, MISSING_LEFT | IS_SUBSET, 0)).any():
            raise ValueError("a node has unknown flags")
        finite = np.isfinite(self.gain).all() and np.isfinite(self.mean).all()
        if not finite or np.isnan(self.threshold).any() or self.weight.min() == 0:
            raise ValueError("a node holds an impossible number")
        if self.n_classes and (
            ((self.n_entries == 0) != is_split).any() or self.entry_class.max() >= self.n_classes
        ):
            raise ValueError("a leaf's classes are out of range")
        owners = np.repeat(np.arange(len(self.n_entries)), self.n_entries)
        if (np.bincount(owners, self.entry_weight)[owners] != self.weight[owners]).any():
            raise ValueError("a leaf's classes do not add up to its weight")
        if (variances := self.leaf_impurities) is not None and not (
            variances.shape == (np.count_nonzero(is_shared_leaf(self.feature, self.n_rows)),)
            and variances.dtype == np.float64
            and ((variances >= 0) & (variances < np.inf)).all()
        ):
            raise ValueError("its impurities do not fit its leaves")
        if self.surrogates is None:
            return
        self.surrogates.check()
        if not (
            self.surrogates.counts.shape == is_split.shape
            and not self.surrogates.counts[~is_split].any()
            and self.surrogates.threshold.dtype == self.threshold.dtype
            and (self.surrogates.feature < self.n_features).all()
        ):
            raise ValueError("its surrogate splits do not fit its trees")

    def _check_shapes(self) -> None:
        n_nodes = len(self.feature)
        well_typed = (
            type(self.n_features) is type(self.n_classes) is int
            and 0 < self.n_features <= limits.MAX_COLUMNS
            and 0 <= self.n_classes <= limits.MAX_CLASSES
            and self.n_outputs <= limits.MAX_CLASSES
            and 0 < n_nodes <= limits.MAX_NODES
            and self.threshold.dtype in (np.float32, np.float64)
            and all(getattr(self, name).dtype == dtype for name, dtype in _DTYPES.items())
        )
        shapes = dict.fromkeys(
            ("feature", "threshold", "flags", "gain", "weight", "n_rows"), (n_nodes,)
        ) | {
            "tree_sizes": (self.n_trees,),
            "mean": (0,)
            if self.n_classes
            else (n_nodes, *(self.n_outputs,) * (self.n_outputs > 1)),
            "n_entries": (n_nodes if self.n_classes else 0,),
            "subsets": (np.count_nonzero(self.flags & IS_SUBSET), SUBSET_WORDS),
            "entry_class": (self.n_entries.sum(),),
            "entry_weight": (self.n_entries.sum(),),
        }
        if not (
            well_typed
            and all(getattr(self, name).shape == shape for name, shape in shapes.items())
            and ((self.tree_sizes > 0) & (self.tree_sizes <= n_nodes)).all()
            and self.tree_sizes.sum() == n_nodes
        ):
            raise ValueError("the arrays of its trees do not fit together")


def _joined(parts: Sequence[Any]) -> Any:
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    return replace(parts[0], **{n: np.concatenate([getattr(p, n) for p in parts]) for n in names})


def is_shared_leaf(feature: Array, n_rows: Array) -> Array:
    """A mask of the leaves of several rows, which `leaf_impurities` lists."""
    return (feature == LEAF) & (n_rows > 1)


def left_children(xp: Any, feature: Array, roots: Array) -> Array:
    """As `Forest.left_children`, for arrays on any device."""
    is_split = feature != LEAF
    # Each earlier split accounts for two nodes, and each tree so far for one more.
    steps = is_split.astype(np.int32) * 2
    steps[roots] += 1
    first_free = xp.cumsum(steps, dtype=np.int32) - 2
    return xp.where(is_split, first_free, xp.arange(len(feature), dtype=np.int32))
