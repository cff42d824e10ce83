"""What plain and variational PCA share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuml._docstrings import documented
from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.inference import infer_in_chunks
from gpuml.data.streaming.sources import ArraySource
from gpuml.data.validation import as_array
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.likelihood import mean_and_count
from gpuml.models._base.weight_checks import finite_array
from gpuml.runtime.backend import Array, Backend, HostArray


@documented()
class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Rows as a mean plus a combination of components."""

    components_: HostArray
    mean_: HostArray
    noise_variance_: float

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that these scores stand for.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            The scores, as `transform` gives them.

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            ``X @ components_ + mean_``, after any whitening is undone.
        """
        backend, scores = self._backend_for(X), as_array(X, "X")
        count = self.n_components_
        if scores.ndim != 2 or scores.shape[1] != count:
            raise ValueError(
                f"X must hold {count} scores in a row, but its shape is {scores.shape}."
            )
        with backend.activate():
            columns = Columns(count, None, {}, [], self.columns_.dtype)
            encode, rows = partial(columns.encode, allow_nan=False), self._reconstructor(backend)
            sizes = self._row_bytes(), count * self.components_.itemsize
            return infer_in_chunks(backend, ArraySource(scores), encode, rows, *sizes, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of a row.

        Parameters
        ----------
        $X
        $y_ignored
        $sample_weight

        Returns
        -------
        score : float
            Higher is better.
        """
        return mean_and_count(self, X, sample_weight)[0]

    def check_loaded(self) -> None:
        super().check_loaded()
        finite_array(self.components_, (self.n_components_, self.columns_.count), "components_")
        finite_array(self.mean_, (self.columns_.count,), "mean_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _reconstructor(self, backend: Backend) -> Callable[[Backend, Array], Array]:
        """From scores to rows."""
        raise NotImplementedError

    def _row_bytes(self) -> int:
        self._require_fitted()
        return 2 * self.components_.itemsize * (self.columns_.count + self.n_components_)


def refuse_too_many(count: int, shape: tuple[int, int]) -> None:
    if count > min(shape):
        raise ValueError(
            f"n_components is {count}, but X has n_samples={shape[0]} and n_features={shape[1]}, "
            "and it cannot exceed either."
        )
