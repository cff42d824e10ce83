"""Parts of docstrings that several public names share, written once.

A docstring line that holds only `$name` is replaced by that entry, at the line's indentation.
"""

import re
from collections.abc import Callable, Mapping
from inspect import cleandoc, isfunction
from textwrap import indent
from typing import Any, TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"^( *)\$(\w+)$", re.MULTILINE)

COMMON = {
    "device": """
        device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
            Where to compute. None defers to `gpuml.use_device`, then to the environment variable
            ``GPUML_DEVICE``, and then means "auto": a working GPU, or else the CPU.""",
    "n_jobs": """
        n_jobs : int or None, default=None
            The number of CPU threads. Unlike in scikit-learn, None means all cores, as -1 does, or
            as few as ``OMP_NUM_THREADS``, threadpoolctl or a joblib worker allows; -2 means one
            fewer. Results do not depend on it.""",
    "random_state": """
        random_state : int, RandomState, Generator or None, default=None
            Seeds the random choices. None draws a seed from NumPy's global generator.""",
    "verbose": """
        verbose : bool, default=False
            Whether to show a progress bar.""",
    "X_fit": """
        X : {array-like, sparse matrix} of shape (n_samples, n_features), DataFrame or TrainData
            The training rows, on the host or on a GPU. A `TrainData` brings its own responses
            and weights.""",
    "X": """
        X : {array-like, sparse matrix} of shape (n_samples, n_features), DataFrame or TrainData
            The rows. Named columns are matched by name. Numeric results are CuPy arrays if `X`
            is on a GPU, and otherwise NumPy arrays.""",
    "y_labels": """
        y : array-like of shape (n_samples,), default=None
            Class labels of any sortable type. Leave it out with a `TrainData`.""",
    "y_values": """
        y : array-like of shape (n_samples,), default=None
            The target values. Leave it out with a `TrainData`.""",
    "y_ignored": """
        y : None, default=None
            Ignored.""",
    "sample_weight": """
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of zero or more for each row. None weighs all rows alike.""",
    "self": """
        self : object
            The fitted estimator.""",
    "classes_": """
        classes_ : ndarray of shape (n_classes,)
            The class labels, sorted.""",
    "columns_": """
        n_features_in_ : int
            The number of columns seen in `fit`.
        feature_names_in_ : ndarray of shape (n_features_in_,)
            Their names. Present only if they had names.
        columns_ : Columns
            The names, types and categories of those columns, by which later tables are encoded.
        table_layout_ : TableLayout
            How the training file was laid out. Present only after a fit on
            `TrainData.from_file`.""",
}


def documented(*glossaries: Mapping[str, str]) -> Callable[[Documented], Documented]:
    """Fill in the docstring of a function, or those of a class and its own methods, from `COMMON`
    and from a family's own `glossaries`."""
    entries = {name: text for known in (COMMON, *glossaries) for name, text in known.items()}

    def fill(item: Any) -> None:
        if item.__doc__:  # Python's -OO strips them.
            item.__doc__ = _PLACEHOLDER.sub(
                lambda line: indent(cleandoc(entries[line[2]]), line[1]), item.__doc__
            )

    def decorate(item: Documented) -> Documented:
        fill(item)
        for member in vars(item).values() if isinstance(item, type) else ():
            # A classmethod or staticmethod, and scikit-learn's `available_if`, wrap the function.
            function = getattr(member, "__func__", None) or getattr(member, "fn", member)
            if isfunction(function):
                fill(function)
        return item

    return decorate
