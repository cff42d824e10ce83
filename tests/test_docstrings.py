"""`help()` explains every public name, and its examples run."""

import doctest
import inspect
import re

import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator

from tests.support.public_names import PUBLIC, methods_of

CLASSES = {name: item for name, item in PUBLIC.items() if inspect.isclass(item)}
ESTIMATORS = {name: item for name, item in CLASSES.items() if issubclass(item, BaseEstimator)}
NEED_EXAMPLES = [name for name in PUBLIC if not name.endswith(("Warning", "Error"))]
NOT_FOR_USERS = {"check_loaded"}


def described(text, *sections):
    """Each name of the sections, with its type and its description."""
    parsed = NumpyDocString(text)
    return {
        name.strip(" *\\"): entry
        for section in sections
        for entry in parsed[section]
        for name in entry.name.split(",")
    }


def parameters_of(item):
    try:
        return {k: v for k, v in inspect.signature(item).parameters.items() if k != "self"}
    except ValueError:  # An exception class has no signature.
        return {}


def faults_in(item, *, states_defaults=True):
    text = inspect.cleandoc(item.__doc__ or "") if inspect.isclass(item) else inspect.getdoc(item)
    if not text:
        return ["no docstring"]
    faults = [f"{name} is not filled in" for name in re.findall(r"^\s*(\$\w+)$", text, re.M)]
    entries, actual = described(text, "Parameters", "Other Parameters"), parameters_of(item)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in actual.values()):
        faults += [f"{name} is no parameter" for name in entries.keys() - actual.keys()]
    for name, parameter in actual.items():
        if name not in entries or not entries[name].desc:
            faults.append(f"{name} is not described")
        elif states_defaults and not states_default(entries[name].type, parameter.default):
            faults.append(f"{name} does not say default={parameter.default!r}")
    return faults


def states_default(kind, default):
    if default is inspect.Parameter.empty:
        return "default=" not in kind
    stated = kind.partition("default=")[2]
    try:
        return eval(stated, {"inf": float("inf")}) == default
    except NameError:  # One of cv2's constants, by name.
        return stated.isupper()
    except SyntaxError:
        return False


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_are_described_with_their_defaults(name):
    assert faults_in(PUBLIC[name]) == []


@pytest.mark.parametrize("name", CLASSES)
def test_methods_are_described(name):
    methods = {k: v for k, v in methods_of(CLASSES[name]).items() if k not in NOT_FOR_USERS}
    assert {key: faults for key, method in methods.items() if (faults := faults_in(method))} == {}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fitted_attributes_are_described(name):
    cls = ESTIMATORS[name]
    declared = {key for base in cls.__mro__ for key in inspect.get_annotations(base)}
    declared |= {key for key in dir(cls) if isinstance(getattr(cls, key, None), property)}
    fitted = {key for key in declared if key.endswith("_") and not key.startswith("_")}
    entries = described(inspect.cleandoc(cls.__doc__), "Attributes")
    assert fitted - {key for key, entry in entries.items() if entry.desc} == set()


@pytest.mark.parametrize("name", NEED_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    item = PUBLIC[name]
    assert ">>>" in (item.__doc__ or "")
    members = methods_of(item).values() if inspect.isclass(item) else ()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for text in (part.__doc__ or "" for part in (item, *members)):
        runner.run(doctest.DocTestParser().get_doctest(text, {}, name, None, None))
    assert runner.failures == 0


def test_a_fault_in_a_docstring_is_noticed():
    def function(a, b=1, c=2):
        """Do something.

        Parameters
        ----------
        b : int, default=3
            Something.
        c : int, default=2
            Something.
        d : int
            Something.
        """

    assert faults_in(function) == [
        "d is no parameter",
        "a is not described",
        "b does not say default=1",
    ]
