"""What any format version saved loads and answers the same, and new pickles name no module."""

import copy
import io
import pickle
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import gpuml
from gpuml import _persistence
from tests.files.stored_samples import FOLDER, NO_MODEL_FILE, answer_of
from tests.support.catalogue import answers, make, problem

SAMPLES = [
    (path.name, name.removesuffix(".pickle"))
    for path in sorted(FOLDER.glob("*-samples.zip"))
    for name in zipfile.Path(path).root.namelist()
    if name.endswith(".pickle")
]
each_sample = pytest.mark.parametrize(("archive", "name"), SAMPLES)


class OwnTree(gpuml.DecisionTreeClassifier):
    pass


def stored(archive, name):
    with zipfile.ZipFile(FOLDER / archive) as members:
        expected = np.load(io.BytesIO(members.read(f"{name}.npy")), allow_pickle=True)
        return pickle.loads(members.read(f"{name}.pickle")), expected


def assert_same(found, expected):
    if expected.dtype == object:
        np.testing.assert_array_equal(found, expected)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def modules_named_by(content):
    named = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    return Noting(io.BytesIO(content)).load(), named


@each_sample
def test_a_stored_pickle_answers_as_when_it_was_made(archive, name):
    item, expected = stored(archive, name)
    assert_same(answer_of(name, item), expected)
    if isinstance(item, BaseEstimator):
        assert clone(item).get_params().keys() == item.get_params().keys()


@pytest.mark.parametrize(
    ("archive", "name"), [pair for pair in SAMPLES if not pair[1].startswith(NO_MODEL_FILE)]
)
def test_a_stored_model_file_answers_as_when_it_was_made(archive, name, tmp_path):
    with zipfile.ZipFile(FOLDER / archive) as members:
        model = gpuml.load(members.extract(f"{name}.gpuml", tmp_path))
    gpuml.save(model, tmp_path / "again")
    for item in (model, gpuml.load(tmp_path / "again")):
        expected = stored(archive, name)[1]
        assert_same(answer_of(name, item), expected)


@each_sample
def test_a_new_pickle_names_no_module_that_may_move(archive, name):
    item, expected = stored(archive, name)
    again, named = modules_named_by(pickle.dumps(item))
    assert {module for module in named if module.startswith("gpuml")} == {"gpuml._persistence"}
    assert_same(answer_of(name, again), expected)


def test_each_format_version_has_stored_pickles():
    versions = range(1, _persistence.FORMAT_VERSION + 1)
    assert {archive for archive, _ in SAMPLES} == {f"{number}-samples.zip" for number in versions}


def test_an_old_pickle_loads_in_a_program_that_has_not_imported_gpuml():
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    with zipfile.ZipFile(FOLDER / "1-samples.zip") as members:
        content = members.read("SVC.pickle")
    done = subprocess.run([sys.executable, "-c", code], input=content, capture_output=True)
    assert done.stdout.split() == [b"SVC"], done.stderr


def test_an_old_pickle_may_name_an_image_function():
    assert pickle.loads(b"cgpuml.models.pca.compression\ncompress_image\n.") is gpuml.compress_image
    assert pickle.loads(b"cgpuml.models.pca.inpainting\ninpaint_image\n.") is gpuml.inpaint_image


def test_a_pickle_from_a_later_version_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_persistence, "FORMAT_VERSION", 99)
        content = pickle.dumps(gpuml.SVC())
    with pytest.raises(ValueError, match=r"version 99 .* upgrade gpuml"):
        pickle.loads(content)


def test_a_users_subclass_is_copied_as_itself():
    X, y = problem("SVC")
    model = OwnTree().fit(X, y)
    twin = copy.deepcopy(model)
    assert type(twin) is OwnTree
    np.testing.assert_array_equal(twin.predict(X), y)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "KNeighborsClassifier", "KMeans"])
def test_joblib_can_map_a_pickle(name, tmp_path):
    X, y = problem(name)
    model = make(name).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(answers(mapped, X), answers(model, X))
