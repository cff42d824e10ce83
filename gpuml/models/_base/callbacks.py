"""scikit-learn's callbacks, such as `ScoringMonitor` and `ProgressBar`, which came in its 1.9."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from gpuml.data.arguments import in_memory_samples, unpack
from gpuml.kernels.sparse.rows import SparseRows

Attributes = Callable[[], dict[str, Any]]
"""Gives the fitted attributes that a copy of the model needs to predict in mid-fit."""


class CallbackSupport:
    """For an iterative estimator. `sklearn.callback` is imported only once callbacks are set."""

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Set the callbacks that `fit` tells of each iteration. It needs scikit-learn 1.9.

        Parameters
        ----------
        *callbacks : callback instances
            From `sklearn.callback`, or any that follow its protocol. They replace earlier ones.

        Returns
        -------
        self : object
            The estimator.
        """
        from sklearn.callback import CallbackSupportMixin

        CallbackSupportMixin.set_callbacks(self, *callbacks)
        return self

    @contextmanager
    def _calling_back(
        self, task: str, most: int, X: Any, y: Any, sample_weight: Any
    ) -> Iterator[Callable[[Attributes], None] | None]:
        """Around a fit of at most so many iterations. It yields what to call after each, or None
        if nothing listens."""
        if "_skl_callbacks" not in vars(self):
            yield None
            return
        from sklearn.callback import CallbackSupportMixin
        from sklearn.callback._callback_support import callback_management_context

        given: dict[str, Any] = {"estimator": self}
        if in_memory_samples(X) is not None:  # Batches are not gathered for them.
            X, y, weights = unpack(X, y, sample_weight)
            given |= {"X": X.to_library() if isinstance(X, SparseRows) else X, "y": y}
            given["metadata"] = None if weights is None else {"sample_weight": weights}

        def iterated(attributes: Attributes) -> None:
            own = fit.subcontext(task_name=task).call_on_fit_task_begin(**given)
            own.call_on_fit_task_end(**given, reconstruction_attributes=attributes)

        with callback_management_context(self):
            fit = CallbackSupportMixin._init_callback_context(self, max_subtasks=most)
            fit.call_on_fit_task_begin(**given)
            yield iterated
            fit.call_on_fit_task_end(**given, reconstruction_attributes={})
