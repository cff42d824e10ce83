"""Gaussians as the kernels take them, and what a fitted set of them says about rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml._docstrings import documented
from gpuml.kernels.distance.packing import AffineScaler, Unpacked, largest_coordinate, scale_for
from gpuml.kernels.gaussian.em import Components, Posterior, components_of, posterior
from gpuml.models.cluster.base import ChunkedEstimator
from gpuml.models.mixture.covariances import diagonals
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class Gaussians(NamedTuple):
    """float64. Whiteners are upper triangular, (components or 1, columns, columns), or diagonal,
    (components, columns): the Cholesky factors of the precisions."""

    weights: Array
    means: Array
    whiteners: Array

    def into(self, backend: Backend, affine: AffineScaler) -> "Gaussians":
        """From the units of X on the host to scaled units on the device."""
        weights, means, whiteners = map(backend.asarray, self)
        whiteners = whiteners / self._by_input(affine.scale)
        return Gaussians(weights, (means - affine.centre) * affine.scale, whiteners)

    def out_of(self, affine: AffineScaler) -> "Gaussians":
        """The inverse of `into`."""
        whiteners = self.whiteners * self._by_input(affine.scale)
        return Gaussians(
            *map(to_host, (self.weights, self.means / affine.scale + affine.centre, whiteners))
        )

    def components(self, backend: Backend, dtype: Any) -> Components:
        """Their densities are those in scaled units, which `log_volume` turns into those of X."""
        return components_of(backend, *self, dtype)

    def anchors(self, backend: Backend, dtype: Any) -> Array:
        """The means as the kernels take them."""
        largest = largest_coordinate(dtype)
        return backend.contiguous(backend.xp.clip(self.means, -largest, largest), dtype)

    def shared_columns(self) -> tuple[HostArray, HostArray]:
        """On the host: the columns that all Gaussians treat alike and apart from the others, such
        as constants, and their whiteners."""
        whiteners = self.whiteners
        own = diagonals(whiteners)
        used = self.weights > 0
        means = self.means[used]
        is_shared = (means == means[0]).all(axis=0) & (own == own[0]).all(axis=0)
        if whiteners.ndim == 3:
            is_set = (whiteners != 0).any(axis=0)
            is_shared &= (is_set.sum(axis=0) == 1) & (is_set.sum(axis=1) == 1)
        return np.flatnonzero(is_shared), own[0, is_shared]

    def _by_input(self, scale: Array) -> Array:
        return scale[:, None] if self.whiteners.ndim == 3 else scale


def log_volume(affine: AffineScaler) -> float:
    return float(np.log(to_host(affine.scale)).sum())


@documented()
class DensityEstimator(ChunkedEstimator):
    """An estimator whose fitted state is a weighted set of Gaussians."""

    means_: HostArray
    precisions_cholesky_: HostArray

    def predict_proba(self, X: Any) -> Array:
        """Return the posterior probability of each component or class.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : array of shape (n_samples, n_gaussians)
            float64, with rows that sum to 1.
        """

        def probabilities(backend: Backend, found: Posterior, _: float) -> Array:
            rough = backend.xp.exp(found.log_responsibilities).astype(np.float64, copy=False)
            return backend.contiguous((rough / rough.sum(axis=0)).T)

        return self._map_posterior(X, probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        $X

        Returns
        -------
        log_probabilities : array of shape (n_samples, n_gaussians)
            float64, and accurate also where a probability is rounded to zero.
        """
        return self._map_posterior(
            X,
            lambda backend, found, _: backend.contiguous(found.log_responsibilities.T, np.float64),
        )

    def predict_joint_log_proba(self, X: Any) -> Array:
        """Return the logarithm of each Gaussian's weight times its density.

        Parameters
        ----------
        $X

        Returns
        -------
        log_joints : array of shape (n_samples, n_gaussians)
            float64.
        """

        def joint(backend: Backend, found: Posterior, shift: Any) -> Array:
            totals = found.log_densities.astype(np.float64) + shift
            return backend.contiguous(found.log_responsibilities.T + totals[:, None])

        return self._map_posterior(X, joint)

    def _gaussians(self) -> Gaussians:
        """In the units of X, on the host."""
        raise NotImplementedError

    def _imputed(self, backend: Backend, rows: Array) -> Array:
        """The rows to answer for, without any values that the fit took for missing."""
        return rows

    def _check_whiteners(self) -> None:
        """Kernels read only upper triangles, so a user's other factors are replaced by those."""
        factors = self.precisions_cholesky_
        if not (diagonals(self._gaussians().whiteners) > 0).all():
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        if self._gaussians().whiteners.ndim == 3 and np.tril(factors, -1).any():
            flipped = np.flip(factors @ factors.mT, (-2, -1))
            self.precisions_cholesky_ = np.flip(np.linalg.cholesky(flipped), (-2, -1)).copy()

    def _map_posterior(
        self, X: Any, finish: Callable[[Backend, Posterior, Any], Array], *, best_only: bool = False
    ) -> Array:
        """`finish` also takes what must be added to the log densities."""

        def answer(backend: Backend, rows: Array) -> tuple[Array, float]:
            affine, components, shift, shared = self._cached(
                backend, "density", lambda: self._on(backend)
            )
            rows = self._imputed(backend, rows)
            found = posterior(backend, Unpacked(rows, affine), components, best_only=best_only)
            if shared is not None and not best_only:
                columns, centre, whiteners = shared
                with np.errstate(over="ignore"):
                    shift = shift - (((rows[:, columns] - centre) * whiteners) ** 2).sum(axis=1) / 2
            return finish(backend, found, shift), found.max_abs

        self._require_fitted()
        return self._map_unchecked(X, answer, (8 if best_only else 40) * len(self.means_))

    def _on(
        self, backend: Backend
    ) -> tuple[AffineScaler, Components, float, tuple[Array, ...] | None]:
        gaussians, dtype = self._gaussians(), self.columns_.dtype
        centre, whiteners = gaussians.means[gaussians.weights.argmax()], gaussians.whiteners
        widths = 1 / diagonals(whiteners)
        extents = np.maximum(widths.max(axis=0), np.abs(gaussians.means - centre).max(axis=0))
        affine = AffineScaler(centre.copy(), scale_for(extents, dtype))
        components = gaussians.into(backend, affine.on(backend)).components(backend, dtype)
        shift, (columns, roots) = log_volume(affine), gaussians.shared_columns()
        # Their term is the same for every Gaussian, and could round the differences away.
        affine.scale[columns] = 0
        shared = tuple(map(backend.asarray, (columns, centre[columns], roots)))
        return affine.on(backend), components, shift, shared if len(columns) else None
