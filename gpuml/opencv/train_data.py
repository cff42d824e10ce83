"""`cv2.ml.TrainData`: samples with their responses, weights, variable types and split."""

import os
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml.models._base import params
from gpuml.opencv.arrays import MISSING, as_indices, as_labels, as_mat, as_matrix, is_absent
from gpuml.opencv.constants import COL_SAMPLE, ROW_SAMPLE, VAR_CATEGORICAL
from gpuml.opencv.errors import raise_as_cv2
from gpuml.opencv.glossary import GLOSSARY
from gpuml.opencv.seeds import next_seed
from gpuml.runtime.backend import HostArray


@raise_as_cv2
@documented(GLOSSARY)
class TrainData(Persistent):
    """Samples with their responses, weights and split, as `cv2.ml.TrainData`.

    As in cv2, a getter returns a copy, and None for an empty matrix.

    Parameters
    ----------
    $training_samples
    varIdx, sampleIdx : array-like, default=None
        The variables and the samples to use, as indices or as a uint8 mask. None is all.
    sampleWeights : array-like of shape (n_samples,), default=None
        A weight for each sample.
    varType : array-like, default=None
        VAR_ORDERED or VAR_CATEGORICAL for each variable and then each response. With None,
        only a single response of a whole-number type is categorical.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> data = ml.TrainData_create(X, ml.ROW_SAMPLE, np.arange(8) // 4)
    >>> data.setTrainTestSplitRatio(0.75)
    >>> data.getNTrainSamples(), data.getTestSamples().shape
    (6, (2, 1))
    """

    def __init__(
        self,
        samples: Any,
        layout: int,
        responses: Any,
        varIdx: Any = None,
        sampleIdx: Any = None,
        sampleWeights: Any = None,
        varType: Any = None,
    ) -> None:
        if not isinstance(layout, int | np.integer) or layout not in (ROW_SAMPLE, COL_SAMPLE):
            raise ValueError(f"layout must be ROW_SAMPLE or COL_SAMPLE, not {layout!r:.40}.")
        self._layout = int(layout)
        matrix = as_matrix(samples, "samples")
        self._rows = matrix.T if layout == COL_SAMPLE else matrix
        n_rows, n_columns = self._rows.shape
        if matrix.size == 0:
            raise ValueError(f"samples is empty: its shape is {matrix.shape}.")
        self._given, self._responses = _responses(responses, n_rows, layout)
        self._active = None
        if not is_absent(varIdx):
            self._active = np.unique(as_indices(varIdx, "varIdx", n_columns))
        self._chosen = None if is_absent(sampleIdx) else as_indices(sampleIdx, "sampleIdx", n_rows)
        self._weights = None
        if not is_absent(sampleWeights):
            self._weights = as_mat(sampleWeights, "sampleWeights").astype(np.float32)
            if self._weights.size != n_rows:
                raise ValueError(f"sampleWeights has {self._weights.size} values, not {n_rows}.")
        self._types = np.zeros((1, n_columns + self._responses.shape[1]), np.uint8)
        if not is_absent(varType):
            given = as_mat(varType, "varType")
            if given.size != self._types.size or not np.isin(given, (0, 1)).all():
                raise ValueError(
                    f"varType needs a 0 or a 1 for each of {self._types.size} variables, with the "
                    "responses last."
                )
            self._types = given.astype(np.uint8)
        elif self._responses.shape[1] == 1 and self._responses.dtype.kind != "f":
            self._types[0, -1] = VAR_CATEGORICAL
        self._split: tuple[HostArray, HostArray] | None = None
        self._names: list[str] = []
        self._symbolic: HostArray | None = None

    @classmethod
    def create(cls, *arguments: Any, **named: Any) -> Self:
        """Return a `TrainData`.

        Parameters
        ----------
        *arguments, **named
            ``(samples, layout, responses[, varIdx[, sampleIdx[, sampleWeights[, varType]]]])``,
            as the class describes them.
        """
        return cls(*arguments, **named)

    @classmethod
    def loadFromCSV(
        cls,
        filename: str | os.PathLike[str],
        headerLineCount: int,
        responseStartIdx: int = -1,
        responseEndIdx: int = -1,
        varTypeSpec: str = "",
        delimiter: str = ",",
        missch: str = "?",
    ) -> Self:
        """Read a delimited file, which OpenCV offers only in C++.

        Words get the codes 1, 2 and so on, in order of first appearance anywhere in the file. A
        word in a column of numbers is an error, unless the column is declared categorical.
        Unlike OpenCV's reader, it honours quotes, keeps spaces inside a field, takes an empty
        field as missing and reads on past a blank line.

        Parameters
        ----------
        filename : str or path
            UTF-8 text. Blank lines and those that start with ``#`` are skipped.
        headerLineCount : int
            The lines to skip at the start.
        responseStartIdx : int, default=-1
            The first column of responses. -1 is the last column, and -2 means none.
        responseEndIdx : int, default=-1
            The column after the responses. -1 means that there is one response.
        varTypeSpec : str, default=""
            ``"ord"``, ``"cat"``, or like ``"ord[0-2,5]cat[3,4]"``, covering all the file's
            columns. Without it, columns of words and a single response of whole numbers are
            categorical.
        delimiter : str, default=","
            One character. A line without it is split at spaces.
        missch : str, default="?"
            The mark of a missing cell, which becomes ``FLT_MAX``.
        """
        from gpuml.opencv.csv_files import read_csv

        span = responseStartIdx, responseEndIdx
        table = read_csv(filename, headerLineCount, span, varTypeSpec, delimiter, missch)
        data = cls(table.samples, ROW_SAMPLE, table.responses, varType=table.types[None])
        data._names, data._symbolic = table.names, table.symbolic[None]
        return data

    @staticmethod
    def getSubMatrix(matrix: Any, idx: Any, layout: int) -> HostArray:
        """Return some rows or columns of a matrix.

        Parameters
        ----------
        matrix : array-like
            The matrix.
        idx : array-like or None
            Indices or a uint8 mask. None is all.
        layout : {ROW_SAMPLE, COL_SAMPLE}
            Whether to choose rows or columns.
        """
        given = as_mat(matrix, "matrix")
        if is_absent(idx):
            return given.copy()
        given, axis = given.reshape(len(given), -1), int(layout == COL_SAMPLE)
        return given.take(as_indices(idx, "idx", given.shape[axis]), axis)

    @staticmethod
    def getSubVector(vec: Any, idx: Any) -> HostArray:
        """Return some entries of a row or a column.

        Parameters
        ----------
        vec : array-like
            The row or column.
        idx : array-like or None
            Indices or a uint8 mask. None is all.
        """
        given = as_mat(vec, "vec")
        return TrainData.getSubMatrix(given, idx, int(given.ndim == 2 and len(given) == 1))

    def setTrainTestSplit(self, count: int, shuffle: bool = True) -> None:
        """Split the samples into a training and a test part.

        Parameters
        ----------
        count : int
            The number of training samples. 0 removes the split.
        $shuffle
        """
        count = params.whole_number("count", count, 0, self.getNSamples() - 1)
        chosen = (
            np.arange(len(self._rows), dtype=np.int32) if self._chosen is None else self._chosen
        )
        self._split = (chosen[:count], chosen[count:]) if count else None
        if shuffle:
            self.shuffleTrainTest()

    def setTrainTestSplitRatio(self, ratio: float, shuffle: bool = True) -> None:
        """Split the samples by a share.

        Parameters
        ----------
        ratio : float
            The share of training samples. 0 or 1 removes the split.
        $shuffle
        """
        count = round(params.real_number("ratio", ratio, 0, 1) * self.getNSamples())
        self.setTrainTestSplit(count % self.getNSamples(), shuffle)

    def shuffleTrainTest(self) -> None:
        """Draw a new split of the same sizes, if there is a split."""
        if self._split:
            mixed = np.random.default_rng(next_seed()).permutation(np.hstack(self._split))
            self._split = mixed[: len(self._split[0])], mixed[len(self._split[0]) :]

    def getLayout(self) -> int:
        """Return ROW_SAMPLE or COL_SAMPLE."""
        return self._layout

    def getNAllVars(self) -> int:
        """Return the number of variables, whatever `varIdx` is."""
        return int(self._rows.shape[1])

    def getNVars(self) -> int:
        """Return the number of variables in use."""
        return self.getNAllVars() if self._active is None else len(self._active)

    def getNSamples(self) -> int:
        """Return the number of samples in use."""
        return len(self._rows if self._chosen is None else self._chosen)

    def getNTrainSamples(self) -> int:
        """Return the number of training samples: without a split, all in use."""
        return len(self._split[0]) if self._split else self.getNSamples()

    def getNTestSamples(self) -> int:
        """Return the number of test samples: without a split, 0."""
        return len(self._split[1]) if self._split else 0

    def getSamples(self) -> Any:
        """Return all samples as float32, in the layout given."""
        return _laid_out(self._rows, self._layout)

    def getTrainSamples(
        self, layout: int = ROW_SAMPLE, compressSamples: bool = True, compressVars: bool = True
    ) -> Any:
        """Return the training samples as float32.

        Parameters
        ----------
        layout : {ROW_SAMPLE, COL_SAMPLE}, default=ROW_SAMPLE
            The layout of the result.
        compressSamples, compressVars : bool, default=True
            Whether to leave out the other samples, and the variables not in use. cv2 always
            does.
        """
        rows = self._part(self._rows) if compressSamples else self._rows
        return _laid_out(self._narrowed(rows) if compressVars else rows, layout)

    def getTestSamples(self) -> Any:
        """Return the test samples with all variables, in the layout given."""
        return _laid_out(self._test_part(self._rows), self._layout)

    def getResponses(self) -> Any:
        """Return all responses as int32 or float32, in the shape given."""
        return _copy(self._given)

    def getTrainResponses(self) -> Any:
        """Return the responses of the training samples."""
        is_whole = self._split is None and self._chosen is None
        return _copy(self._given if is_whole else self._part(self._responses))

    def getTestResponses(self) -> Any:
        """Return the responses of the test samples."""
        return _copy(self._test_part(self._responses))

    def getNormCatResponses(self) -> Any:
        """Return a column of each sample's position in `getClassLabels`."""
        return _copy(self._classes[1])

    def getTrainNormCatResponses(self) -> Any:
        """Return `getNormCatResponses` for the training samples."""
        return _copy(self._part(self._classes[1]))

    def getTestNormCatResponses(self) -> Any:
        """Return `getNormCatResponses` for the test samples."""
        return _copy(self._test_part(self._classes[1]))

    def getClassLabels(self) -> Any:
        """Return a column of the sorted labels, or None if the response is not categorical."""
        return _copy(self._classes[0][:, None])

    def getSampleWeights(self) -> Any:
        """Return all samples' weights, which are 1 if none were given."""
        return self._weight_column() if self._weights is None else self._weights.copy()

    def getTrainSampleWeights(self) -> Any:
        """Return a column of the training samples' weights."""
        return _copy(self._part(self._weight_column()))

    def getTestSampleWeights(self) -> Any:
        """Return a column of the test samples' weights."""
        return _copy(self._test_part(self._weight_column()))

    def getTrainSampleIdx(self) -> Any:
        """Return the indices of the training samples, or None if they are all."""
        return _copy(self._split[0][None] if self._split else self._chosen)

    def getTestSampleIdx(self) -> Any:
        """Return a row of the test samples' indices."""
        return _copy(self._split[1][None] if self._split else None)

    def getVarIdx(self) -> Any:
        """Return a column of the variables in use, or None if no `varIdx` was given."""
        return None if self._active is None else self._active[:, None].copy()

    def getVarType(self) -> Any:
        """Return VAR_ORDERED or VAR_CATEGORICAL for each variable and then each response."""
        return self._types.copy()

    def getVarSymbolFlags(self) -> Any:
        """For a CSV file, return 1 for each variable and response that holds words."""
        return _copy(self._symbolic)

    def getResponseType(self) -> int:
        """Return VAR_CATEGORICAL for a single categorical response, or else VAR_ORDERED."""
        return int(self._has_classes())

    def getMissing(self) -> Any:
        """For a CSV file, return a uint8 matrix with 1 for each missing cell."""
        return None if self._symbolic is None else (self._rows == MISSING).astype(np.uint8)

    def getDefaultSubstValues(self) -> Any:
        """Return what trees put in place of a missing value: 0, or -1 for a category."""
        values = np.zeros((1, self._types.size), np.float32)
        values[0, self._categorical()] = -1
        return values

    def getCatCount(self, vi: int) -> int:
        """Return the number of a variable's categories, or 0 if it is ordered.

        Parameters
        ----------
        $vi
        """
        start, stop = self._categories[1][params.whole_number("vi", vi, 0, self.getNAllVars() - 1)]
        return int(stop - start)

    def getCatMap(self) -> Any:
        """Return a column of the categorical variables' sorted values, one set after another."""
        return _copy(self._categories[0][:, None])

    def getCatOfs(self) -> Any:
        """Return each variable's start and end in `getCatMap`, as (n_variables, 1, 2)."""
        return _copy(self._categories[1][:, None])

    def getNames(self, names: list[str] | None = None) -> None:
        """Fill a list with a CSV file's words, each at the position of its code.

        Parameters
        ----------
        names : list, default=None
            The list to fill.
        """
        if isinstance(names, list):
            names[:] = self._names

    def getSample(self, varIdx: Any, sidx: int, buf: Any) -> None:
        """Fill an array with one sample.

        Parameters
        ----------
        varIdx : array-like or None
            The variables to take. None is all.
        sidx : int
            The sample's index.
        buf : ndarray
            The array to fill.
        """
        if isinstance(buf, np.ndarray):
            buf.flat[:] = self.getSubVector(self._rows[sidx], varIdx)

    def getValues(self, vi: int, sidx: Any, values: Any) -> None:
        """Fill an array with one variable, with substitutes for missing values.

        Parameters
        ----------
        $vi
        sidx : array-like or None
            The samples to take. None is all.
        values : ndarray
            The array to fill.
        """
        if isinstance(values, np.ndarray):
            found = self.getSubVector(self._rows[:, vi], sidx)
            values.flat[:] = np.where(found == MISSING, self.getDefaultSubstValues()[0, vi], found)

    def _part(self, values: HostArray, test: bool = False) -> HostArray:
        """The training or the test rows. Without a split, either is all the chosen ones."""
        rows = self._split[bool(test)] if self._split else self._chosen
        return values if rows is None else values[rows]

    def _test_part(self, values: HostArray) -> HostArray | None:
        return self._part(values, test=True) if self._split else None

    def _narrowed(self, rows: HostArray) -> HostArray:
        return rows if self._active is None else rows[:, self._active]

    def _train_rows(self) -> HostArray:
        return self._narrowed(self._part(self._rows))

    def _train_weights(self) -> HostArray | None:
        return None if self._weights is None else self._part(self._weights.ravel())

    def _train_targets(self) -> HostArray:
        if self._responses.shape[1] != 1:
            raise ValueError(
                f"This model needs one response for each sample, not {self._responses.shape[1]}."
            )
        return self._part(self._responses[:, 0])

    def _train_labels(self) -> HostArray:
        return as_labels(self._train_targets(), "A classifier's responses")

    def _has_classes(self) -> bool:
        return bool(self._responses.shape[1] == 1 and self._types.flat[-1] == VAR_CATEGORICAL)

    def _weight_column(self) -> HostArray:
        weights = np.ones(len(self._rows), np.float32) if self._weights is None else self._weights
        return weights.reshape(-1, 1)

    def _categorical(self) -> HostArray:
        return np.flatnonzero(self._types.ravel()[: self._rows.shape[1]])

    @cached_property
    def _classes(self) -> tuple[HostArray, HostArray]:
        """The sorted labels, and a column of each row's place among them."""
        if not self._has_classes():
            return np.empty(0, np.int32), np.empty((len(self._rows), 0), np.int32)
        labels = as_labels(self._responses[:, 0], "Categorical responses")
        classes, codes = np.unique(labels, return_inverse=True)
        return classes, codes.astype(np.int32)[:, None]

    @cached_property
    def _categories(self) -> tuple[HostArray, HostArray]:
        """Each variable's sorted values, and its range in them. Equal sets share a range."""
        joined: list[int] = []
        ranges, seen = np.zeros((self._rows.shape[1], 2), np.int32), {}
        for at in self._categorical():
            cells = np.where(self._rows[:, at] == MISSING, -1, self._rows[:, at])
            values = tuple(np.unique(as_labels(cells, f"The categories of variable {at}")).tolist())
            if values not in seen:
                seen[values] = len(joined), len(joined) + len(values)
                joined += values
            ranges[at] = seen[values]
        return np.array(joined, np.int32), ranges


def _responses(responses: Any, n_rows: int, layout: int) -> tuple[HostArray, HostArray]:
    """As int32 or float32: in the shape given, and with a row for each sample."""
    if is_absent(responses):
        return np.empty(0, np.float32), np.empty((n_rows, 0), np.float32)
    given = as_mat(responses, "responses")
    if given.dtype.kind == "f":
        given = given.astype(np.float32, copy=False)
    elif given.dtype != np.int32:
        given = as_labels(given.ravel(), "Integer responses").reshape(given.shape)
    if given.size == n_rows:
        return given, given.reshape(n_rows, 1)
    if given.ndim == 2 and given.shape[layout] == n_rows:
        return given, given.T if layout == COL_SAMPLE else given
    raise ValueError(f"There are {n_rows} samples, but responses has the shape {given.shape}.")


def _copy(values: HostArray | None) -> HostArray | None:
    return None if values is None or values.size == 0 else np.array(values, order="C")


def _laid_out(rows: HostArray | None, layout: int) -> HostArray | None:
    return _copy(rows.T if rows is not None and layout == COL_SAMPLE else rows)
