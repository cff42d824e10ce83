"""NormalBayesClassifier. OpenCV picks the least c + Mahalanobis², so priors go into c."""

from typing import Any

import numpy as np
from scipy.special import softmax

from gpuml.files.opencv.fields import INT_MAX, Fields, chosen_columns
from gpuml.files.opencv.fitting import class_labels, fitted
from gpuml.files.opencv.kinds import Settings
from gpuml.files.opencv.mixture import whiteners_of
from gpuml.files.opencv.storage.writing import Records
from gpuml.models.discriminant_analysis.normal_bayes import NormalBayesClassifier
from gpuml.models.mixture.covariances import outer

_ROUNDING = 1e-6


def read(fields: Fields) -> tuple[Any, Settings]:
    if fields.real("var_count") == 0:
        fields.refuse("var_count", "is 0, so it was not trained")
    n, classes = fields.integer("var_count", 1), fields.labels("cls_labels")
    count = len(classes)
    means, precisions = (fields.stacked(key, count, n) for key in ("avg", "inv_eigen_values"))
    axes, products = (
        fields.stacked(key, count, n * n).reshape(count, n, n)
        for key in ("cov_rotate_mats", "productsum")
    )
    counts = fields.stacked("count", count, n)[:, 0]
    if (precisions <= 0).any() or (counts <= 0).any():
        raise ValueError("its counts and inv_eigen_values are not all above zero")
    settings = chosen_columns(fields, fields.integer("var_all", n))
    if len(settings.get("VarIdx", range(n))) != n:
        fields.refuse("var_idx", "does not fit var_count")
    priors = _priors(fields, np.log(precisions).sum(axis=1))
    model = NormalBayesClassifier(priors="uniform" if priors is None else priors, shrinkage=0)
    return fitted(
        model,
        n,
        "float64",
        classes_=classes,
        priors_=np.full(count, 1 / count) if priors is None else priors,
        class_count_=counts,
        means_=means,
        scatters_=products - counts[:, None, None] * outer(means),
        precisions_cholesky_=whiteners_of(axes.mT, precisions),
    ), settings


def _priors(fields: Fields, log_precisions: Any) -> Any:
    """What c holds beyond the determinants, or None. OpenCV lets those overflow."""
    stored = fields.child("c").raw("data") if isinstance(fields.raw("c"), dict) else fields.raw("c")
    if not np.isfinite(np.asarray(stored, float)).all():
        return None
    excess = fields.reals("c", len(log_precisions)) + log_precisions
    return None if np.ptp(excess) < _ROUNDING else softmax(-excess / 2)


def write(model: Any, settings: Settings) -> dict[str, Any]:
    used = (model.class_count_ > 0) & (model.priors_ > 0)
    counts, means, priors = model.class_count_[used], model.means_[used], model.priors_[used]
    # The sums serve only further training, which takes whole counts.
    int_counts = np.clip(np.rint(counts), 1, INT_MAX)[:, None]
    scatters = model.scatters_[used] * (int_counts / counts[:, None])[:, None]
    axes, roots, _ = np.linalg.svd(model.precisions_cholesky_[used])
    n, chosen = model.n_features_in_, settings.get("VarIdx")
    return {
        "var_count": n,
        "var_all": n if chosen is None else int(settings["NAllVars"]),
        **({} if chosen is None else {"var_idx": np.asarray(chosen, np.int32).reshape(1, n)}),
        "cls_labels": class_labels(model.classes_[used])[:, None],
        "count": Records.of(np.repeat(int_counts.astype(np.int32), n, axis=1)[:, None]),
        "sum": Records.of((means * int_counts)[:, None]),
        "productsum": Records.of(scatters + int_counts[:, None] * outer(means)),
        "avg": Records.of(means[:, None]),
        "inv_eigen_values": Records.of(np.square(roots)[:, ::-1, None]),
        "cov_rotate_mats": Records.of(axes.mT[:, ::-1]),
        "c": -2 * (np.log(roots).sum(axis=1) + np.log(priors / priors.max()))[None],
    }
