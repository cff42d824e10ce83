"""What `gpuml.explain` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.models._base import params
from gpuml.models.explain import summary_plot
from gpuml.runtime.backend import Array, to_host


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The SHAP values of some rows, from `gpuml.explain`.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        What each column adds to the raw output, as float64. There is a third axis if the model has
        several outputs, such as the probabilities of a forest.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The output before any column is known. It is the same in every row.
    data : ndarray of shape (n_samples, n_features)
        The rows, in the model's order of columns. With text or dates its dtype is object.
        Unless they came in a DataFrame, an unseen category is NaN, as the model reads it.
    feature_names : list of str
        The columns' names, or else "column 0" and so on.
    output_names : list or None
        The class of each output. A lone score is that of the second class. None for a regressor.

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> gpuml.explain(gpuml.DecisionTreeClassifier().fit(X, y), X)
    <Explanation of 150 rows, 4 columns and 3 outputs>
    """

    values: Array
    base_values: Array
    data: Array
    feature_names: list[str]
    output_names: list[Any] | None

    def __repr__(self) -> str:
        rows, columns, outputs = (
            f"{count:,} {noun}{'s' * (count != 1)}"
            for count, noun in zip(
                (*self.values.shape, 1), ("row", "column", "output"), strict=False
            )
        )
        return f"<Explanation of {rows}, {columns} and {outputs}>"

    def to_shap(self) -> Any:
        """The same numbers on the host, for shap's plots. It needs the shap package.

        Returns
        -------
        explanation : shap.Explanation
            Index it for one row, ``[0]``, or for one class, ``[:, :, 1]``.
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the shap package: pip install shap") from error
        arrays = map(to_host, (self.values, self.base_values, self.data))
        has_names = self.values.ndim == 3 and self.output_names
        outputs = [str(name) for name in self.output_names or ()] if has_names else None
        return shap.Explanation(*arrays, feature_names=self.feature_names, output_names=outputs)

    def plot(self, max_display: int = 15, *, output: Any = None, ax: Any = None) -> Any:
        """Draw a summary, with the columns that matter most on top. It needs Matplotlib, from the
        ``plot`` extra.

        One output gets a beeswarm: a dot for each row, coloured by the rank of its value in the
        column. Several get a bar for each column, of its mean absolute values.

        Parameters
        ----------
        max_display : int, default=15
            The most columns to show.
        output : label, int or None, default=None
            One of `output_names`, or for a regressor the target's index. None shows all outputs,
            or the second of two classes.
        ax : matplotlib.axes.Axes or None, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.
        """
        params.whole_number("max_display", max_display, 1)
        values = np.atleast_3d(to_host(self.values))
        names = self.output_names or list(range(values.shape[2]))
        if not len(values):
            raise ValueError("There are no rows to plot.")
        if output is None and len(names) > (2 if self.output_names else 1):
            return summary_plot.bars(values, self.feature_names, names, max_display, ax)
        if output is not None and output not in names:
            raise ValueError(f"output must be one of {names}, not {output!r}.")
        index = -1 if output is None else names.index(output)
        subject = names[index] if self.output_names or len(names) > 1 else None
        return summary_plot.beeswarm(
            values[:, :, index], to_host(self.data), self.feature_names, subject, max_display, ax
        )
