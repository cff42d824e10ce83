"""SVM. OpenCV's function for a pair of classes is positive for the first, also with only two."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuml.files.opencv.fields import INT_MAX, Fields, chosen_columns, criteria_nodes
from gpuml.files.opencv.fitting import (
    FLT_EPSILON,
    RESCALE,
    as_float32,
    class_labels,
    fitted,
    refuse,
)
from gpuml.files.opencv.kinds import Settings
from gpuml.files.opencv.storage.items import ranges
from gpuml.files.opencv.storage.writing import Records, Slots
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.one_class import OneClassSVM
from gpuml.models.svm.svc import SVC, NuSVC
from gpuml.models.svm.svr import SVR, NuSVR
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

# Each type's estimator, and the parameters that it uses. The first has the constant 100.
TYPES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "C_SVC": (SVC, ("C",)),
    "NU_SVC": (NuSVC, ("nu",)),
    "ONE_CLASS": (OneClassSVM, ("nu",)),
    "EPS_SVR": (SVR, ("C", "p")),
    "NU_SVR": (NuSVR, ("C", "nu")),
}
_FIRST_TYPE = 100
KERNELS = {
    "LINEAR": ("linear", ()),
    "POLY": ("poly", ("degree", "gamma", "coef0")),
    "RBF": ("rbf", ("gamma",)),
    "SIGMOID": ("sigmoid", ("gamma", "coef0")),
    "CHI2": ("chi2", ("gamma",)),
    "INTER": ("intersection", ("gamma",)),
}
PARAMETER_OF = {"C": "C", "nu": "nu", "p": "epsilon"}
# OpenCV refuses a file with any of these out of range, although no prediction uses them.
_RANGES = {"C": (1e-300, 1e300), "nu": (1e-300, 1 - 1e-16), "p": (1e-300, 1e300)}
_LARGEST_SIGMOID_INPUT, _LARGEST_KERNEL_VALUE = 44, 1e35
_FUNCTIONS_KEY, _INTEGER, _REAL = "decision_functions", np.dtype(np.int32), np.dtype(np.float64)


class Functions(NamedTuple):
    counts: HostArray
    """By function, how many of the following it takes."""
    rows: HostArray
    """Of the support vectors."""
    alphas: HostArray


def read(fields: Fields) -> tuple[Any, Settings]:
    type_index = fields.word("svm_type" if "svm_type" in fields else "svmType", list(TYPES))
    estimator_class, used = list(TYPES.values())[type_index]
    kernel, settings = _read_kernel(fields.child("kernel"))
    settings |= {key.capitalize(): fields.real(key, 0.0) for key in PARAMETER_OF}
    settings |= fields.child("term_criteria", is_optional=True).criteria()
    settings["Type"] = _FIRST_TYPE + type_index
    model = estimator_class(
        **dict(zip(("kernel", "gamma", "coef0", "degree"), kernel, strict=True))
    )
    model.set_params(**{PARAMETER_OF[key]: fields.real(key) for key in used})
    n, own, n_groups = fields.integer("var_count", 1), {}, 1
    if estimator_class in (SVC, NuSVC):
        n_groups = fields.integer("class_count", 2, limits.MAX_SVM_CLASSES)
        own = {"classes_": fields.labels("class_labels", n_groups)}
        own["class_weight_"] = np.ones(n_groups)
        if "class_weights" in fields:
            own["class_weight_"] = weights = fields.reals("class_weights", n_groups)
            settings["ClassWeights"] = fields.matrix("class_weights")
            model.class_weight = dict(zip(own["classes_"].tolist(), weights.tolist(), strict=True))
    vectors = fields.stacked("support_vectors", fields.integer("sv_total", 1), n, np.float32)
    if "uncompressed_support_vectors" in fields and fields.real("uncompressed_sv_total", 0):
        count, key = fields.integer("uncompressed_sv_total"), "uncompressed_support_vectors"
        settings["UncompressedSupportVectors"] = fields.stacked(key, count, n, np.float32)
    if "var_all" in fields:
        settings |= chosen_columns(fields, fields.integer("var_all", n))

    functions, rhos = _read_functions(fields, n_groups, len(vectors))
    if kernel[0] == "linear":
        vectors, functions = _as_weights(vectors, functions)
    # Until 2019 the kernel was the negative of today's. Only files before 3.2 show their age.
    if kernel[0] == "sigmoid" and "format" not in fields:
        functions = functions._replace(alphas=-functions.alphas)
    sign = -1 if n_groups == 2 else 1
    support, counts, duals = _by_class(functions, n_groups)
    if len(support) > 2 * len(vectors) + n_groups:
        raise ValueError("its support vectors belong to several classes each")
    return fitted(
        model,
        n,
        "float32",
        kernel_=kernel,
        support_=support,
        support_vectors_=vectors[support],
        n_support_=counts,
        dual_coef_=sign * duals,
        intercept_=-sign * rhos,
        n_iter_=np.zeros(len(rhos), np.int64) if n_groups > 1 else 0,
        fit_status_=0,
        shape_fit_=(len(support), n),
        **own,
    ), settings


def _read_kernel(fields: Fields) -> tuple[tuple[str, float, float, float], Settings]:
    index = fields.word("type", list(KERNELS))
    name, used = list(KERNELS.values())[index]
    unused = {"gamma": 1.0, "coef0": 0.0, "degree": 0.0}
    values = unused | {
        key: fields.real(key, 1.0 if name == "intersection" else None) for key in used
    }
    degree = values["degree"] if "degree" in used else 3
    if degree <= 0:
        raise ValueError(f"its degree is {degree}, and not above 0")
    degree = degree if degree % 1 else int(degree)
    settings = {key.capitalize(): value for key, value in values.items()}
    return (name, values["gamma"], values["coef0"], degree), {"KernelType": index, **settings}


def write(model: Any, settings: Settings) -> dict[str, Any]:
    type_name = next(name for name, (own, _) in TYPES.items() if isinstance(model, own))
    kernel, n_groups = kernel_nodes(model), len(model.n_support_)
    if n_groups > 2 and model.break_ties:
        refuse("votes whose ties are broken by margins", "Set break_ties=False")
    node: dict[str, Any] = {"svmType": type_name, "kernel": kernel}
    for key in TYPES[type_name][1]:
        node[key] = float(np.clip(getattr(model, PARAMETER_OF[key]), *_RANGES[key]))
    steps = model.max_iter if model.max_iter > 0 else INT_MAX
    node["term_criteria"] = criteria_nodes(settings, steps, max(model.tol, FLT_EPSILON))
    node["var_count"] = model.n_features_in_
    if type_name in ("C_SVC", "NU_SVC", "ONE_CLASS"):
        node["class_count"] = n_groups
    if n_groups > 1:
        node["class_labels"] = class_labels(model.classes_)[:, None]
        if type_name == "C_SVC" and (model.class_weight_ != 1).any():
            node["class_weights"] = model.class_weight_.astype(float)[:, None]

    sign, vectors = -1 if n_groups == 2 else 1, as_float32(model.support_vectors_, "rows")
    if kernel["type"] == "LINEAR":
        kept = settings.get("UncompressedSupportVectors", vectors if was_trained(model) else None)
        if kept is not None and len(kept):
            node["uncompressed_sv_total"] = len(kept)
            node["uncompressed_support_vectors"] = Records.of(np.asarray(kept, np.float32))
        vectors = as_float32(sign * model.coef_, "weights")
        functions = _one_for_each(len(vectors))
    else:
        # OpenCV keeps them in the order of the training rows.
        _, firsts, places = np.unique(model.support_, return_index=True, return_inverse=True)
        vectors = vectors[firsts]
        functions = _by_pair(model.n_support_, sign * model.dual_coef_, places)
    if not len(vectors):  # OpenCV needs a vector, also for a constant.
        vectors = np.zeros((1, model.n_features_in_), np.float32)
    return node | {
        "sv_total": len(vectors),
        "support_vectors": Records.of(vectors),
        "decision_functions": _records(functions, -sign * model.intercept_, n_groups),
    }


def was_trained(model: Any) -> bool:
    """Rather than read, which leaves a linear model only its weights for support vectors."""
    return bool(np.any(model.n_iter_) or model.shape_fit_[0] != len(model.support_))


def kernel_nodes(model: Any) -> dict[str, Any]:
    name, gamma, coef0, degree = model.kernel_
    if name in ("precomputed", "callable"):
        refuse(f"a {name} kernel", "Train with one of the named kernels")
    if len(getattr(model, "probA_", ())):
        refuse("an SVM's probabilities", "Train with probability=False")
    word, used = next((word, used) for word, (own, used) in KERNELS.items() if own == name)
    values = {"degree": degree, "gamma": 1 if name == "intersection" else gamma, "coef0": coef0}
    for key in used:
        if key != "coef0" and values[key] <= 0:
            refuse(f"a {key} of {values[key]}", f"Train with a {key} above 0")
    squared_length = np.square(model.support_vectors_, dtype=float).sum(1).max(initial=0)
    largest = gamma * squared_length + abs(coef0)
    if (name == "sigmoid" and largest > _LARGEST_SIGMOID_INPUT) or (
        name == "poly" and largest > _LARGEST_KERNEL_VALUE ** (1 / max(degree, 1))
    ):
        refuse(f"this {name} kernel, which overflows in OpenCV", f"{RESCALE}, lower gamma")
    return {"type": word, **{key: float(values[key]) for key in used}}


def _read_functions(fields: Fields, n_groups: int, n_vectors: int) -> tuple[Functions, HostArray]:
    """The functions and their rhos."""
    ones = np.ones(len(class_pairs(n_groups)), np.int64)
    joined = partial(fields.joined, _FUNCTIONS_KEY)
    counts = joined(ones, "sv_count").integers("sv_count", None, 1, n_vectors)
    alphas, rows = joined(counts, "alpha").reals("alpha"), np.arange(counts[0])
    if n_groups > 1:
        rows = joined(counts, "index").integers("index", None, 0, n_vectors - 1)
    return Functions(counts, rows, alphas), joined(ones, "rho").reals("rho")


def _as_weights(vectors: HostArray, functions: Functions) -> tuple[HostArray, Functions]:
    """Each function's weights w as w/2 less -w/2, since the coefficients must sum to zero."""
    from scipy.sparse import csr_array

    counts, rows, alphas = functions
    _refuse_many_cells(n := len(counts), vectors.shape[1])
    terms = csr_array((alphas / 2, rows, np.append(0, np.cumsum(counts))), (n, len(vectors)))
    halves, pairs = (terms @ vectors).astype(np.float32), np.arange(2 * n).reshape(2, n).T
    doubled = Functions(np.full(n, 2), pairs.ravel(), np.tile([1.0, -1.0], n))
    return np.concatenate([halves, -halves]), doubled


def _by_class(functions: Functions, n_groups: int) -> tuple[HostArray, HostArray, HostArray]:
    """scikit-learn's layout. A coefficient's sign tells the class of its vector."""
    counts, rows, alphas = functions
    first, second = np.repeat(class_pairs(n_groups), counts, axis=0).T
    groups = np.asarray(np.where(alphas > 0, first, second))
    lines = np.where(alphas > 0, np.maximum(second - 1, 0), first)
    used = alphas != 0
    wanted = (groups << 32 | rows)[used]
    ordered = np.sort(wanted)
    keys = ordered[np.diff(ordered, prepend=-1) > 0]
    _refuse_many_cells(height := max(n_groups - 1, 1), len(keys))
    cells = lines[used] * len(keys) + keys.searchsorted(wanted)
    duals = np.bincount(cells, alphas[used], height * len(keys)).astype(float, copy=False)
    counts = np.bincount(keys >> 32, minlength=n_groups)
    return (keys & INT_MAX).astype(np.int32), counts.astype(np.int32), duals.reshape(height, -1)


def _refuse_many_cells(height: int, width: int) -> None:
    limits.refuse_above(limits.MAX_DUAL_VARIABLES, height * width, "coefficients")


def _one_for_each(n_vectors: int) -> Functions:
    return Functions(np.ones(n_vectors, np.int64), np.arange(n_vectors), np.ones(n_vectors))


def _by_pair(sizes: HostArray, duals: HostArray, places: HostArray) -> Functions:
    """From scikit-learn's layout. `places` has each support vector's row in the file."""
    if len(sizes) == 1:  # It takes every vector, in order.
        alphas = np.bincount(places, duals[0], 1).astype(float)
        return Functions(np.array([len(alphas)]), np.arange(len(alphas)), alphas)
    pairs = class_pairs(len(sizes))
    counts = sizes[pairs].ravel()
    members = ranges((np.cumsum(sizes) - sizes)[pairs].ravel(), counts)
    alphas = duals[np.repeat((pairs[:, ::-1] - [1, 0]).ravel(), counts), members].astype(float)
    used = np.flatnonzero(alphas)
    ends = used.searchsorted(np.cumsum(counts)[1::2])
    counts = np.diff(ends, prepend=0)
    empty = ends[counts == 0]  # OpenCV needs a term, also for a constant.
    terms = (np.insert(part, empty, 0) for part in (places[members[used]], alphas[used]))
    return Functions(np.maximum(counts, 1), *terms)


def _records(functions: Functions, rhos: HostArray, n_groups: int) -> Records:
    def layout(count: int) -> dict[str, Any]:
        node = {"sv_count": Slots(_INTEGER), "rho": Slots(_REAL), "alpha": Slots(_REAL, (count,))}
        return node | ({"index": Slots(_INTEGER, (count,))} if n_groups > 1 else {})

    counts, rows, alphas = functions
    sizes = 2 + counts * min(n_groups, 2)
    starts, values = np.cumsum(sizes) - sizes, np.empty(sizes.sum())
    values[starts], values[starts + 1], values[ranges(starts + 2, counts)] = counts, rhos, alphas
    if n_groups > 1:
        values[ranges(starts + 2 + counts, counts)] = rows
    return Records(layout, counts, sizes, values, {})
