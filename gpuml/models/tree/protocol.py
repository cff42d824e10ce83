"""The interface by which `gpuml.distributed` fits an ensemble of independent trees."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from gpuml.runtime.backend import Backend

Plan = TypeVar("Plan")
Share = TypeVar("Share")


class GrowsInShares(Protocol[Plan, Share]):
    """A fit in three steps, which may run on different machines: plan, grow, merge.

    A tree depends only on the plan, its number and its rows, so the way in which the trees are
    divided into shares does not change the model. Plans and shares can be pickled. `arrays` are
    the three arguments of `fit`, with the table encoded as the plan says.
    """

    verbose: int

    def _fitting(self, X: Any) -> AbstractContextManager[Backend]:
        """The context that a whole fit runs in."""

    def _plan(self, backend: Backend, X: Any) -> Plan:
        """Check the parameters, draw the trees' keys, and learn what all shares must agree on."""

    def _grow_share(
        self, backend: Backend, plan: Plan, numbers: range, arrays: Sequence[Any]
    ) -> Share:
        """The trees with these numbers. The estimator is not changed."""

    def _merge_shares(
        self,
        backend: Backend,
        plan: Plan,
        shares: Iterable[Share],
        arrays: Sequence[Any] | None = None,
    ) -> bool:
        """Set the fitted attributes from the shares, in the trees' order, and say whether the
        model wants no more trees. Only out-of-bag results need the `arrays`."""
