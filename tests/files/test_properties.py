"""For random models in every format: a round trip changes no answer, and damage is refused or
leaves a model that still answers soundly."""

import io
import json
import re
import zipfile
from contextlib import suppress
from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gpuml

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TEXT_SUFFIXES = ("xml", "yml", "json")
MAKERS = {
    "bayes": lambda: gpuml.NormalBayesClassifier(),
    "knn": lambda: gpuml.KNeighborsClassifier(3),
    "knn regressor": lambda: gpuml.KNeighborsRegressor(2),
    "svc": lambda: gpuml.SVC(),
    "linear svc": lambda: gpuml.SVC(kernel="linear"),
    "svr": lambda: gpuml.SVR(),
    "tree": lambda: gpuml.DecisionTreeClassifier(categorical_features=[0]),
    "forest": lambda: gpuml.RandomForestClassifier(3, voting="hard", categorical_features=[0]),
    "forest regressor": lambda: gpuml.RandomForestRegressor(2, max_depth=3),
    "boost": lambda: gpuml.BoostClassifier(n_estimators=4, max_depth=2),
    "mixture": lambda: gpuml.GaussianMixture(2),
    "mlp": lambda: gpuml.MLPClassifier(3, max_iter=3),
    "mlp regressor": lambda: gpuml.MLPRegressor(3, "tanh", max_iter=3),
    "logistic": lambda: gpuml.LogisticRegression(),
    "sgd": lambda: gpuml.SVMSGDClassifier(max_iter=100),
}
NAMES = st.sampled_from(sorted(MAKERS))
STRANGE = (
    "0",
    "-1",
    "1",
    "2",
    "7",
    "0.5",
    "65536",
    "2147483647",
    "1e30",
    "1e308",
    "1e999",
    "x",
    "",
)


def seeded(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


@cache
def trained(name, seed=0, n_columns=2, n_classes=3, scale=1.0, dtype="float32"):
    random, model = np.random.default_rng(seed), MAKERS[name]()
    X = (random.normal(size=(80, n_columns)) * scale).astype(np.float32)
    if getattr(model, "categorical_features", None):
        X[:, 0] = random.integers(-2, 4, len(X))
    y = np.arange(40) % (2 if name in ("boost", "sgd") else n_classes)
    if "random_state" in model.get_params():
        model.random_state = seed
    return model.fit(X[:40].astype(dtype), 2 * y - 1 if name == "sgd" else y), X[40:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@cache
def saved(name, path):
    gpuml.save(trained(name)[0], path)
    return path.read_bytes()


def assert_refused_or_sound(path, X):
    """Any other error or a crash fails the test."""
    with suppress(ValueError), np.errstate(over="ignore"):
        answers = gpuml.load(path).predict(X)
        assert len(answers) == len(X)
        assert not np.isnan(answers).any()


@seeded(120)
@given(
    NAMES,
    st.sampled_from(["gpuml", "yml.gz", *TEXT_SUFFIXES]),
    st.tuples(
        st.integers(0, 2**32),
        st.integers(1, 10),
        st.integers(2, 5),
        st.sampled_from([1e-3, 1.0, 5.0]),
        st.sampled_from(["float32", "float64"]),
    ),
)
def test_a_round_trip_keeps_the_answers(folder, name, suffix, shape):
    model, X = trained(name, *shape)
    try:
        gpuml.save(model, path := folder / f"model.{suffix}")
    except ValueError as error:
        # On tiny numbers, the scores of several classes may be ties to OpenCV.
        may_tie = name == "logistic" and shape[2] > 2 and shape[3] < 1 and suffix != "gpuml"
        assume(not (may_tie and "too close for OpenCV" in str(error)))
        raise
    tolerance = 0 if suffix == "gpuml" else 1e-4
    np.testing.assert_allclose(gpuml.load(path).predict(X), model.predict(X), 0, tolerance)


@seeded(400)
@given(NAMES, st.sampled_from(["gpuml", "xml.gz", *TEXT_SUFFIXES]), st.data())
def test_a_file_cut_anywhere_is_refused(folder, name, suffix, data):
    content = saved(name, path := folder / f"cut.{suffix}").removesuffix(b"\n")
    path.write_bytes(content[: -data.draw(st.integers(1, len(content)))])
    with pytest.raises(ValueError, match=r"cut short|cannot be loaded"):
        gpuml.load(path)


@seeded(600)
@given(NAMES, st.sampled_from(TEXT_SUFFIXES), st.integers().map(Random))
def test_changed_text_is_refused_or_sound(folder, name, suffix, random):
    text = saved(name, path := folder / f"changed.{suffix}").decode()
    pattern, replacements = random.choice(
        [
            (r"-?\d[-+.\de]*", STRANGE),
            (r"(?<=\w: )\d+|(?<=\": )\d+|(?<=>)\d+", STRANGE),
            (r"[a-z_]+", ("value", "data", "nodes", "rows", "other")),
            (r"\n.*", ("", r"\g<0>\g<0>")),
            (r".", '[]{}<>:,-#"&*!\0 '),
        ]
    )
    found = random.choice(list(re.finditer(pattern, text)))
    new = found.expand(random.choice(replacements))
    path.write_text(text[: found.start()] + new + text[found.end() :])
    assert_refused_or_sound(path, trained(name)[1])


@seeded(600)
@given(NAMES, st.integers().map(Random))
def test_a_changed_native_file_is_refused_or_sound(folder, name, random):
    with zipfile.ZipFile(io.BytesIO(saved(name, path := folder / "changed.gpuml"))) as archive:
        members = {name: bytearray(archive.read(name)) for name in archive.namelist()}
    if random.random() < 0.5:
        member = members[random.choice([name for name in members if name.endswith("npy")])]
        member[random.randrange(min(128, len(member) - 1), len(member))] = random.randrange(256)
    else:
        text = members["model.json"].decode()
        found = random.choice(list(re.finditer(r'(?<=[ \[])(-?\d[-+.\de]*|null|"\w+"(?!:))', text)))
        new = json.dumps(random.choice([0, 1, 2, 5, -1, 0.5, 2**31, 1e308, None, "rbf", [], True]))
        members["model.json"] = (text[: found.start()] + new + text[found.end() :]).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, bytes(content))
    assert_refused_or_sound(path, trained(name)[1])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("tree", b'"surrogates": null', b'"surrogates": 0'), ("mlp", b'"relu", 0.0', b'"relu", null')],
)
def test_a_native_field_of_the_wrong_type_is_refused(folder, name, old, new):
    source = zipfile.ZipFile(io.BytesIO(saved(name, path := folder / "changed.gpuml")))
    with zipfile.ZipFile(path, "w") as archive:
        for member in source.namelist():
            archive.writestr(member, source.read(member).replace(old, new))
    with pytest.raises(ValueError, match="has the wrong type"):
        gpuml.load(path)
