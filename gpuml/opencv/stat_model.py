"""What every class of `cv2.ml` shares: settings, training data, errors and files."""

import os
import textwrap
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml._warnings import silenced
from gpuml.files import opencv as files
from gpuml.opencv import file_storage
from gpuml.opencv.arrays import as_mat, column, handed_out
from gpuml.opencv.errors import raise_as_cv2
from gpuml.opencv.glossary import GLOSSARY
from gpuml.opencv.settings import Setting, accessors, described
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

Path = str | os.PathLike[str]


@raise_as_cv2
@documented(GLOSSARY)
class StatModel(Persistent):
    """The base of the ten model classes, as `cv2.ml.StatModel`.

    Make a model with `create`, change its settings with their setters, and call `train`. A
    trained model does not change with a setter, unless its class says so.

    Attributes
    ----------
    estimator : object or None
        The fitted gpuml estimator that does the work, or None before training.

    Notes
    -----
    Unlike in cv2, objects can be pickled and copied, and samples of any number type are
    converted. Errors are ValueError, TypeError or OSError, and also `cv2.error` if the
    program has imported cv2. The device comes from `gpuml.use_device` or ``GPUML_DEVICE``,
    and results are NumPy arrays.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> model = ml.SVM_create()
    >>> isinstance(model, ml.StatModel), model.isTrained()
    (True, False)
    """

    _NAME: ClassVar[str]
    _SETTINGS: ClassVar[dict[str, Setting]] = {}
    """Each becomes a getter and a setter."""
    _DTYPES: ClassVar[tuple[Any, ...]] = (np.float32,)
    """Samples of any other type are converted to the first."""

    estimator: Any
    _facts: dict[str, Any]
    """What a model file holds beside the estimator and the settings."""

    def __init_subclass__(cls) -> None:
        own = vars(cls).get("_SETTINGS", {})
        texts = {name: described(cls.__name__, name, setting) for name, setting in own.items()}
        for name, text in texts.items():
            for function in accessors(name, text):
                if function.__name__ not in vars(cls):
                    setattr(cls, function.__name__, function)
        listed = (
            textwrap.fill(f"- **{n}**: {t}", 88, subsequent_indent="  ") for n, t in texts.items()
        )
        settings = "\n".join(
            ["", "Each setting has a getter and a setter, named after it:", "", *listed]
        )
        raise_as_cv2(documented(GLOSSARY, {"settings": settings})(cls))

    def __init__(self) -> None:
        self._settings = {name: setting.default for name, setting in self._SETTINGS.items()}
        self.clear()

    @classmethod
    def create(cls) -> Self:
        """Return an untrained model with the default settings."""
        return cls()

    @classmethod
    def load(cls, filepath: Path, nodeName: str = "") -> Self:
        """Return the model in an OpenCV file. cv2 is not needed.

        Parameters
        ----------
        filepath : str or path
            An XML, YAML or JSON file of OpenCV 2 to 5, which may be gzipped.
        nodeName : str, default=""
            The top-level node that holds the model. Without it, the first model is read.
        """
        model = cls()
        model._adopt(files.read(filepath, nodeName or None))
        return model

    def save(self, filename: Path) -> None:
        """Write the model in OpenCV's format. If anything fails, a file already there is kept.

        Parameters
        ----------
        filename : str or path
            The suffix .xml or .json gives that syntax, and any other YAML. A further .gz
            compresses the file.
        """
        files.write(filename, self._stored(), StatModel.getDefaultName(self))

    def read(self, fn: Any) -> None:
        """Replace the model by the one in a node of an open file.

        Parameters
        ----------
        fn : cv2.FileNode
            The node that holds the model's fields.
        """
        self._adopt(files.from_node(file_storage.read_node(fn)))

    def write(self, fs: Any, name: str = "") -> None:
        """Write the model into an open file.

        Parameters
        ----------
        fs : cv2.FileStorage
            A file that is open for writing.
        name : str, default=""
            The new node's name. Without it, the fields go into the structure that is open.
        """
        file_storage.write_node(fs, name, files.to_node(self._stored()))

    def clear(self) -> None:
        """Forget the trained model, and keep the settings."""
        self.estimator, self._facts = None, {}

    def empty(self) -> bool:
        """Return whether there is no trained model."""
        return not self.isTrained()

    def isTrained(self) -> bool:
        """Return whether there is a trained model."""
        return self.estimator is not None

    def isClassifier(self) -> bool:
        """Return whether the model answers with classes."""
        return True

    def getDefaultName(self) -> str:
        """Return the name of the model's node in a file."""
        return f"opencv_ml_{self._NAME}"

    def getVarCount(self) -> int:
        """Return the number of variables that the model uses, or 0 if that is not known yet."""
        return 0 if self.estimator is None else int(self.estimator.n_features_in_)

    def train(self, *arguments: Any, **named: Any) -> bool:
        """Train the model. If training fails, the last model is kept.

        Call it as ``train(samples, layout, responses)`` or as ``train(trainData[, flags])``.

        Parameters
        ----------
        *arguments, **named
            The following, by position or by name.
        $training_samples
        trainData : TrainData or cv2.ml.TrainData
            Its training samples are used.
        flags : int, default=0
            STAT_MODEL_UPDATE_MODEL adds to a `KNearest` or a `NormalBayesClassifier`. `ANN_MLP`
            has flags of its own.

        Returns
        -------
        retval : bool
            True, since a failure raises an error.
        """
        if "trainData" in named or (arguments and hasattr(arguments[0], "getNSamples")):
            return self._train(*arguments, **named)
        return self._train(TrainData(*arguments, **named))

    def predict(self, samples: Any, results: Any = None, flags: int = 0) -> tuple[float, Any]:
        """Answer for each sample. The class says what the answers are.

        Parameters
        ----------
        $samples
        $results
        flags : int, default=0
            STAT_MODEL_RAW_OUTPUT, or for trees also a DTREES_PREDICT constant and
            STAT_MODEL_PREPROCESSED_INPUT, which takes categories as their positions.

        Returns
        -------
        retval : float
            The first sample's answer, or 0 where cv2 gives 0.
        results : ndarray of shape (n_samples, n_outputs)
            The answers, or None if there are no samples.
        """
        rows = self._rows(samples, flags)
        first, answers = self._predict(rows, flags)
        return first, handed_out(answers, results, samples)

    def calcError(self, data: Any, test: bool, resp: Any = None) -> tuple[float, Any]:
        """Measure the model's error, with the samples' weights.

        Parameters
        ----------
        data : TrainData or cv2.ml.TrainData
            The samples and their responses.
        test : bool
            Whether to take the test samples or the training samples. Without a split, either
            means all.
        $resp

        Returns
        -------
        error : float
            A classifier's percentage of wrong answers, or else the mean squared error.
        resp : float32 ndarray of shape (n_samples, n_outputs)
            The answers.
        """
        data = _as_train_data(data)
        answers = self._answers(self._rows(data._part(data._rows, test)))
        truth = self._comparable(data._part(data._responses, test))
        if truth.shape != answers.shape:
            raise ValueError(
                f"The model has {answers.shape[1]} outputs, but each sample has {truth.shape[1]}."
            )
        errors = answers.astype(np.float64) - truth
        losses = 100.0 * (errors != 0) if self.isClassifier() else errors**2
        weights = data._part(data._weight_column()[:, 0], test).astype(np.float64)
        error = np.float32(np.average(losses.mean(axis=1), weights=weights))
        return float(error), handed_out(answers.astype(np.float32), resp)

    def _fit(self, data: TrainData, flags: int) -> Any:
        """A fitted estimator. It may add to `_facts`."""
        raise NotImplementedError

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        raise NotImplementedError

    def _answers(self, rows: HostArray) -> HostArray:
        """What `calcError` compares with the responses."""
        return self._predict(rows, 0)[1]

    def _comparable(self, responses: HostArray) -> HostArray:
        return responses

    def _set(self, name: str, value: Any) -> None:
        try:
            self._settings[name] = self._SETTINGS[name].convert(value)
        except ValueError as error:
            raise ValueError(f"{name} must be {error}, not {value!r:.80}.") from None

    def _train(self, trainData: Any, flags: int = 0) -> bool:
        data, earlier = _as_train_data(trainData), self._facts
        self._facts = {}
        if data._active is not None:
            self._facts = {"VarIdx": data._active, "NAllVars": data.getNAllVars()}
        try:
            self.estimator = self._fit(data, flags)
        except BaseException:
            self._facts = earlier
            raise
        return True

    def _trained(self) -> Any:
        if self.estimator is None:
            raise NotFittedError(f"This {type(self).__name__} is not trained yet.")
        return self.estimator

    def _rows(self, samples: Any, flags: int = 0) -> HostArray:
        """A row for each sample, and the columns that the estimator knows."""
        width, rows = self._trained().columns_.count, as_mat(samples, "samples")
        active, full_width = self._facts.get("VarIdx"), self._facts.get("NAllVars", width)
        if rows.dtype not in self._DTYPES:
            with np.errstate(over="ignore"):
                rows = rows.astype(self._DTYPES[0])
        if rows.ndim == 1:
            rows = rows[:, None] if full_width == 1 else rows[None]
        if active is not None and rows.shape[1] == full_width:
            return rows[:, np.ravel(active)]
        if rows.shape[1] != width:
            raise ValueError(
                f"The model takes {full_width} values for each sample, but got {rows.shape[1]}."
            )
        return rows

    def _stored(self) -> files.Stored:
        return files.Stored(self._kind(), self._trained(), self._settings | self._facts)

    def _adopt(self, stored: files.Stored) -> None:
        if stored.kind != self._kind():
            raise ValueError(f"The file holds a {stored.kind} model, not {self._kind()}.")
        self.estimator, self._facts = stored.estimator, {}
        for name, value in stored.settings.items():
            (self._settings if name in self._settings else self._facts)[name] = value

    def _kind(self) -> str:
        return next(cls.__name__ for cls in type(self).__mro__ if "_NAME" in vars(cls))


def configured(estimator: Any, **parameters: Any) -> Any:
    """As `set_params`, which takes as long as a small fit."""
    vars(estimator).update(parameters)
    return estimator


def fit_within_budget(estimator: Any, *arguments: Any, **named: Any) -> Any:
    """For models whose TermCriteria count is the usual end of training, and so is no fault."""
    with silenced(ConvergenceWarning):
        return estimator.fit(*arguments, **named)


def with_first(answers: HostArray, dtype: Any = np.float32) -> tuple[float, HostArray]:
    """The first answer, and all as a column."""
    results = column(answers, dtype)
    return float(results.item(0)) if len(results) else 0.0, results


def class_weights(weights: Any, labels: HostArray, name: str) -> dict[int, float] | None:
    """From a weight for each class, in the order of the sorted labels."""
    if weights is None:
        return None
    classes, values = np.unique(labels).tolist(), np.ravel(weights).tolist()
    if len(values) != len(classes):
        raise ValueError(f"{name} has {len(values)} values, but there are {len(classes)} classes.")
    return dict(zip(classes, values, strict=True))


def _as_train_data(data: Any) -> TrainData:
    """A cv2.ml.TrainData is read through its getters."""
    if isinstance(data, TrainData):
        return data
    if not hasattr(data, "getNSamples"):
        raise TypeError(f"Expected a TrainData, not {type(data).__name__}.")
    ours = TrainData(
        data.getSamples(),
        data.getLayout(),
        data.getResponses(),
        data.getVarIdx(),
        data.getTrainSampleIdx(),
        data.getSampleWeights(),
        data.getVarType(),
    )
    if data.getNTestSamples():
        ours._split = data.getTrainSampleIdx().ravel(), data.getTestSampleIdx().ravel()
    return ours
