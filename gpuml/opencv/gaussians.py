"""`NormalBayesClassifier` and `EM`."""

import math
from collections import Counter
from typing import Any, ClassVar

import numpy as np

from gpuml.models.cluster.kmeans import KMeans
from gpuml.models.discriminant_analysis import normal_bayes as bayes
from gpuml.models.mixture.gaussian_mixture import GaussianMixture
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import as_mat, as_matrix, column, handed_out, is_absent
from gpuml.opencv.seeds import next_seed
from gpuml.opencv.settings import Setting, criteria, integer, limits_of, one_of
from gpuml.opencv.stat_model import StatModel, configured, fit_within_budget
from gpuml.opencv.train_data import TrainData
from gpuml.opencv.updates import Updatable
from gpuml.runtime.backend import Array, Backend, HostArray

COVARIANCE_TYPES = ("spherical", "diag", "full")
_KMEANS_ATTEMPTS = _KMEANS_STEPS = 10

Trained = tuple[bool, Any, Any, Any]


class _Gaussians(StatModel):
    def _log_joint(self, rows: HostArray) -> HostArray:
        """The logarithm of each Gaussian's density times its weight: (rows, Gaussians)."""

        def joint(backend: Backend, found: Any, shift: Any) -> Array:
            return backend.contiguous(
                (found.log_responsibilities + (found.log_densities + shift)).T, float
            )

        return np.asarray(self.estimator._map_posterior(rows, joint))


class NormalBayesClassifier(Updatable, _Gaussians):
    """A Gaussian for each class (QDA), as `cv2.ml.NormalBayesClassifier`.

    Covariances are full, and priors equal. `predict` gives an int32 column of labels, or
    with STAT_MODEL_RAW_OUTPUT their positions among the sorted labels.

    Notes
    -----
    Unlike in cv2, determinants cannot overflow, an update may bring new classes, and a
    class with no more samples than variables turns on shrinkage.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.NormalBayesClassifier_create()
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4, 7]
    """

    _NAME = "nbayes"

    def predictProb(
        self, inputs: Any, outputs: Any = None, outputProbs: Any = None, flags: int = 0
    ) -> tuple[float, Any, Any]:
        """Give each sample's class, and its density under each class.

        Parameters
        ----------
        inputs : array-like of shape (n_samples, n_features) or cv2.UMat
            One sample in each row.
        $outputs
        flags : int, default=0
            STAT_MODEL_RAW_OUTPUT gives positions among the sorted labels.

        Returns
        -------
        retval : float
            0.
        outputs : int32 ndarray of shape (n_samples, 1)
            The labels.
        outputProbs : float32 ndarray of shape (n_samples, n_classes)
            As in OpenCV, densities without their factor of 2 pi. They do not sum to 1.
        """
        rows = self._rows(inputs)
        logs, classes = self._log_joint(rows), self.estimator.classes_
        codes = logs.argmax(axis=1)
        logs += math.log(len(classes)) + rows.shape[1] / 2 * math.log(2 * math.pi)
        with np.errstate(over="ignore", under="ignore"):
            densities = np.exp(logs).astype(np.float32)
        labels = column(codes if flags & ml.STAT_MODEL_RAW_OUTPUT else classes[codes], np.int32)
        return 0.0, handed_out(labels, outputs, inputs), handed_out(densities, outputProbs, inputs)

    def _targets(self, data: TrainData) -> HostArray:
        return data._train_labels()

    def _partial_fit(self, model: Any, rows: HostArray, targets: HostArray) -> Any:
        counts = Counter(dict(zip(*np.unique_counts(targets), strict=True)))
        if model is None:
            model = bayes.NormalBayesClassifier(priors="uniform")
        else:
            counts.update(dict(zip(model.classes_, model.class_count_, strict=True)))
        # OpenCV has no shrinkage, but without it a class of so few rows has no density.
        is_singular = min(counts.values()) <= rows.shape[1]
        model.shrinkage = bayes.NormalBayesClassifier().shrinkage * is_singular
        return model.partial_fit(rows, targets)

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        labels = self.estimator.predict(rows)
        if flags & ml.STAT_MODEL_RAW_OUTPUT:
            labels = self.estimator.classes_.searchsorted(labels)
        return 0.0, column(labels, np.int32)


class EM(_Gaussians):
    """A Gaussian mixture fitted by expectation maximisation, as `cv2.ml.EM`.

    `train` ignores the responses and acts as `trainEM`. `predict` gives the first sample's
    cluster, and float64 posterior probabilities of shape (n_samples, n_clusters).

    Notes
    -----
    Unlike in cv2, spherical densities are right, any part of a start is used, and variances
    have the floor of `gpuml.GaussianMixture`.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.EM_create()
    >>> model.setClustersNumber(2)
    >>> _ = model.trainEM(X)
    >>> np.sort(model.getMeans().ravel()).round(1).tolist()
    [1.5, 11.5]
    """

    _NAME = "em"
    _DTYPES = (np.float32, np.float64)
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        "ClustersNumber": integer(ml.EM_DEFAULT_NCLUSTERS, 1),
        "CovarianceMatrixType": one_of(1, range(len(COVARIANCE_TYPES))),
        "TermCriteria": criteria(ml.EM_DEFAULT_MAX_ITERS, 1e-6),
    }

    def getWeights(self) -> Any:
        """Return the clusters' weights as (1, n_clusters), or None before training."""
        return None if self.estimator is None else self.estimator.weights_[None].copy()

    def getMeans(self) -> Any:
        """Return the means as (n_clusters, n_features), or None before training."""
        return None if self.estimator is None else self.estimator.means_.copy()

    def getCovs(self, covs: Any = None) -> tuple[HostArray, ...]:
        """Return a tuple of each cluster's full covariance matrix, whatever their type.

        Parameters
        ----------
        covs : object, default=None
            Ignored.
        """
        if self.estimator is None:
            return ()
        identity = np.eye(self.getVarCount())
        return tuple(c.copy() if c.ndim == 2 else identity * c for c in self.estimator.covariances_)

    def trainEM(
        self, samples: Any, logLikelihoods: Any = None, labels: Any = None, probs: Any = None
    ) -> Trained:
        """Train from the best of ten k-means clusterings.

        Parameters
        ----------
        $em_samples
        $em_buffers

        Returns
        -------
        $em_results
        """
        return self._train_from(samples, {}, logLikelihoods, labels, probs)

    def trainE(
        self,
        samples: Any,
        means0: Any,
        covs0: Any = None,
        weights0: Any = None,
        logLikelihoods: Any = None,
        labels: Any = None,
        probs: Any = None,
    ) -> Trained:
        """Train from given parameters. Those left out come from the samples nearest each mean.

        Parameters
        ----------
        $em_samples
        means0 : array-like of shape (n_clusters, n_features)
            The initial means.
        covs0 : array-like of shape (n_clusters, n_features, n_features), default=None
            The initial covariances.
        weights0 : array-like of shape (n_clusters,), default=None
            The initial weights, which are scaled to sum to 1.
        $em_buffers

        Returns
        -------
        $em_results
        """
        start = {"means_init": as_matrix(means0, "means0", np.float64)}
        if not is_absent(covs0):
            start["precisions_init"] = self._precisions(covs0, *start["means_init"].shape)
        if not is_absent(weights0):
            weights = as_matrix(weights0, "weights0", np.float64).ravel()
            start["weights_init"] = weights / (weights.sum() or 1)
        return self._train_from(samples, start, logLikelihoods, labels, probs)

    def trainM(
        self,
        samples: Any,
        probs0: Any,
        logLikelihoods: Any = None,
        labels: Any = None,
        probs: Any = None,
    ) -> Trained:
        """Train from given responsibilities, beginning with an M-step.

        Parameters
        ----------
        $em_samples
        probs0 : array-like of shape (n_samples, n_clusters)
            Each sample's share in each cluster.
        $em_buffers

        Returns
        -------
        $em_results
        """
        start = {"responsibilities": as_matrix(probs0, "probs0", np.float64)}
        return self._train_from(samples, start, logLikelihoods, labels, probs)

    def predict2(self, sample: Any, probs: Any = None) -> tuple[tuple[float, float], Any]:
        """Answer for one sample.

        Parameters
        ----------
        sample : array-like of shape (n_features,)
            The sample, as a row or a column.
        $probs

        Returns
        -------
        retval : tuple of two floats
            The log-likelihood, and the likeliest cluster.
        probs : float64 ndarray of shape (1, n_clusters)
            The posterior probabilities.
        """
        logs = self._log_joint(self._rows(as_mat(sample, "sample").reshape(1, -1)))
        total = float(np.logaddexp.reduce(logs, None))
        return (total, float(logs.argmax())), handed_out(np.exp(logs - total), probs, sample)

    def _fit(self, data: TrainData, flags: int) -> Any:
        return self._mixture(data._train_rows(), {})

    def _train_from(self, samples: Any, start: dict[str, Any], *buffers: Any) -> Trained:
        is_double = as_mat(samples, "samples").dtype == np.float64
        rows = as_matrix(samples, "samples", np.float64 if is_double else np.float32)
        self.estimator, self._facts = self._mixture(rows, start), {}
        posteriors = self.estimator.predict_proba(rows)
        logs, labels = self.estimator.score_samples(rows), posteriors.argmax(axis=1)
        results = column(logs, np.float64), column(labels, np.int32), posteriors
        logs, labels, posteriors = map(handed_out, results, buffers, [samples] * 3)
        return True, logs, labels, posteriors

    def _mixture(self, rows: HostArray, start: dict[str, Any]) -> Any:
        count, seed = self._settings["ClustersNumber"], next_seed()
        n_steps, epsilon = limits_of(self._settings["TermCriteria"], ml.EM_DEFAULT_MAX_ITERS, 0)
        if not start:
            clusters = KMeans(
                count, n_init=_KMEANS_ATTEMPTS, max_iter=_KMEANS_STEPS, random_state=seed
            )
            fit_within_budget(clusters, rows)
            start = {"means_init": clusters.cluster_centers_}
        responsibilities = start.pop("responsibilities", None)
        kind = COVARIANCE_TYPES[self._settings["CovarianceMatrixType"]]
        mixture = GaussianMixture(count, covariance_type=kind, max_iter=0, random_state=seed)
        configured(mixture, **start).fit(rows, responsibilities=responsibilities)
        # OpenCV counts E-steps and ends on one, and its epsilon is a share of the likelihood.
        tolerance = epsilon * abs(mixture.score(rows))
        configured(mixture, **dict.fromkeys(start), max_iter=n_steps - 1, tol=tolerance)
        fit_within_budget(configured(mixture, warm_start=True), rows)
        return configured(mixture, warm_start=False)

    def _precisions(self, covs0: Any, count: int, width: int) -> HostArray:
        covariances = np.array(covs0, np.float64)
        if covariances.size != count * width**2:
            raise ValueError(f"covs0 must hold {count} matrices of {width} x {width}.")
        covariances = covariances.reshape(count, width, width)
        if not (np.isfinite(covariances).all() and np.linalg.eigvalsh(covariances).min() > 0):
            raise ValueError("Each of covs0 must be positive definite.")
        kind = COVARIANCE_TYPES[self._settings["CovarianceMatrixType"]]
        if kind == "full":
            return np.linalg.inv(covariances)
        variances: HostArray = covariances.diagonal(0, 1, 2)
        return 1 / (variances if kind == "diag" else variances.mean(axis=1))

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        posteriors = self.estimator.predict_proba(rows)
        return float(posteriors[0].argmax()) if len(rows) else 0.0, posteriors

    def _answers(self, rows: HostArray) -> HostArray:
        return column(self.estimator.predict(rows))
