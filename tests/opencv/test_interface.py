"""Names, defaults, shapes and conventions, against cv2's."""

import copy
import inspect
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuml
import gpuml.opencv as ml
from tests.opencv.support import KINDS, assert_alike, blobs, created, responses_for, trained

each_kind = pytest.mark.parametrize("kind", KINDS)
QUERIES = blobs(2, 30, seed=1)[0]
_NEED_ARGUMENTS = ("getDefaultGridPtr", "getDecisionFunction", "getVotes")


def public_names(ml):
    def public(thing):
        return {name: getattr(thing, name) for name in dir(thing) if name[0] != "_"}

    names = public(ml)
    classes = {name: value for name, value in names.items() if isinstance(value, type)}
    classes["ParamGrid"] = ml.ParamGrid_create()
    members = {f"{name}.{member}" for name, value in classes.items() for member in public(value)}
    return {*names, *members}, {name: v for name, v in names.items() if isinstance(v, int)}


def test_every_public_name_and_constant_is_there(both):
    (our_names, our_constants), (names, constants) = both(public_names)
    assert len(names) > 450
    assert names - our_names == set()
    assert constants.items() <= our_constants.items()


def keywords(ml):
    """From the first line of each method's docstring."""
    found = {}
    for kind in (*KINDS, "TrainData", "ParamGrid"):
        for name, method in inspect.getmembers(getattr(ml, kind), callable):
            if name[0] != "_":
                found[kind, name] = re.findall(r"\w+", method.__doc__.split(")")[0])[1:]
    return found


def test_keywords_have_cv2s_names_and_order(oracle):
    for (kind, name), expected in oracle(keywords).items():
        owner = getattr(ml, kind)
        own = inspect.signature(owner if name == "create" else getattr(owner, name)).parameters
        if not own.keys() & {"named", "val"}:  # Those take any keyword.
            assert [key for key in own if key != "self"][: len(expected)] == expected, (kind, name)


def getters(model):
    names = [name for name in dir(model) if re.match("get|is|empty", name)]
    skipped = (*_NEED_ARGUMENTS, "getWeights" if hasattr(model, "getLayerSizes") else "")
    return {name: getattr(model, name)() for name in names if name not in skipped}


def defaults(ml, kind):
    found = getters(getattr(ml, kind).create())
    return found | {"getVarCount": 0} if kind == "SVM" else found  # cv2's is uninitialised.


@each_kind
def test_defaults(both, kind):
    assert_alike(*both(defaults, kind), 1e-12)


def after_setters(ml):
    tree, network, sgd = ml.RTrees_create(), ml.ANN_MLP_create(), ml.SVMSGD_create()
    tree.setMaxDepth(val=99)
    tree.setMaxCategories(99)
    tree.setMinSampleCount(0)
    tree.setCVFolds(1)
    tree.setRegressionAccuracy(0.3)
    tree.setPriors(np.float32([[1, 2]]))
    network.setLayerSizes(np.array([2, 3, 1]))
    sgd.setOptimalParameters(ml.SVMSGD_SGD, ml.SVMSGD_HARD_MARGIN)
    seen = [getters(tree), getters(sgd)]
    for arguments in ((0,), (0, 5, 0.3), (1,), (1, 0.2, 0.01), (2, 3, 4)):
        network.setTrainMethod(*arguments)
        seen.append(getters(network))
    grids = [ml.ParamGrid_create(5, 1, 0.2), *map(ml.SVM_getDefaultGridPtr, range(6))]
    return seen, [(grid.minVal, grid.maxVal, grid.logStep) for grid in grids]


def test_setters_clamp_alike(both):
    assert_alike(*both(after_setters), 1e-12)


def everything_trained(ml, kind):
    model, (X, y) = trained(ml, kind), blobs(2)
    data = ml.TrainData_create(X, ml.ROW_SAMPLE, responses_for(kind, y))
    data.setTrainTestSplit(100)
    answers = [model.predict(QUERIES[:n], flags=flags) for n in (1, 5) for flags in (0, 1)]
    return getters(model), answers, [model.calcError(data, test) for test in (False, True)]


@each_kind
def test_results_have_cv2s_types_and_shapes(both, kind):
    assert_alike(*both(everything_trained, kind), tolerance=None)


@each_kind
def test_devices_and_single_rows_agree(device, kind):
    short = {"TermCriteria": (1, 3, 0)}
    settings = {"Boost": {"WeakCount": 3}, "LogisticRegression": {"Iterations": 3}}.get(kind, {})
    settings = short if kind in ("RTrees", "EM", "ANN_MLP", "SVMSGD") else settings
    answers = trained(ml, kind, n_rows=40, **settings).predict(QUERIES)[1]
    with gpuml.use_device("cpu"):
        ml.setRNGSeed(0)
        model = trained(ml, kind, n_rows=40, **settings)
    assert_alike(np.vstack([model.predict(row[None])[1] for row in QUERIES]), answers, 1e-4)


@each_kind
def test_a_copy_and_other_threads_predict_alike(kind):
    model = trained(ml, kind)
    expected = [model.predict(row) for row in QUERIES]
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        with ThreadPoolExecutor(4) as pool:
            assert_alike(list(pool.map(other.predict, QUERIES)), expected, 0)
        assert_alike(getters(other), getters(model), 0)


@each_kind
def test_layouts_types_and_subsets_give_the_model_of_the_plain_table(kind):
    X, y = blobs(2)
    X, y = np.rint(X * 20), responses_for(kind, y)

    def fitted(*arguments, **named):
        ml.setRNGSeed(1)
        model = created(ml, kind)
        model.train(*arguments, **named)
        return model

    expected = fitted(samples=X[:90], layout=ml.ROW_SAMPLE, responses=y[:90]).predict(X)
    model = fitted(
        X[:90].T.astype(np.int64),
        ml.COL_SAMPLE,
        y[None, :90].astype(np.float64 if kind not in ("DTrees", "RTrees") else np.int64),
    )
    assert_alike(model.predict(X.astype(np.int16)), expected)
    wide = np.insert(X, 1, y, axis=1)
    mask, rows = np.uint8([1, 0, 1, 1, 1]), np.arange(90)
    model = fitted(trainData=ml.TrainData_create(wide, 0, y, varIdx=mask, sampleIdx=rows))
    assert_alike(model.predict(wide), expected)
    assert_alike(model.predict(X, None, ml.STAT_MODEL_COMPRESSED_INPUT), expected)


@each_kind
def test_bad_input_is_named_and_the_model_stays(kind):
    with pytest.raises(ValueError, match="not trained"):
        created(ml, kind).predict(QUERIES)
    model, (X, y) = trained(ml, kind), blobs(2)
    before = model.predict(QUERIES)
    with pytest.raises(ValueError, match="takes 4 values for each sample, but got 3"):
        model.predict(X[:1, :3])
    with pytest.raises(ValueError, match="120 samples, but responses"):
        model.train(X, ml.ROW_SAMPLE, y[:7])
    with pytest.raises(ValueError, match="infinity"):
        model.train(X - np.inf, ml.ROW_SAMPLE, y)
    if not isinstance(model, ml.DTrees):
        with pytest.raises(ValueError, match="NaN"):
            model.predict(X[:1] * np.nan)
    assert model.predict(X[:0]) == (0, None)
    assert_alike(model.predict(QUERIES), before, 0)
    model.clear()
    assert model.empty()
    assert model.estimator is None


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="KernelType must be one of 0, 1, 2, 3, 4, 5, not -1"):
        ml.SVM_create().setKernel(ml.SVM_CUSTOM)
    with pytest.raises(ValueError, match=r"TermCriteria must be a tuple \(type"):
        ml.EM_create().setTermCriteria(100)
    with pytest.raises(ValueError, match="Priors has 2 values, but there are 3 classes"):
        trained(ml, "DTrees", 3, Priors=np.ones(2))
    with pytest.raises(ValueError, match="setLayerSizes"):
        ml.ANN_MLP_create().train(QUERIES, 0, QUERIES)


def test_results_go_into_a_buffer_that_fits():
    model, buffer = trained(ml, "SVM"), np.zeros((30, 1), np.float32)
    assert model.predict(QUERIES, buffer)[1] is buffer
    np.testing.assert_array_equal(model.predict(QUERIES, np.zeros(3))[1], buffer)


def with_cv2s_objects(_):
    import cv2

    X, y = blobs()
    data = cv2.ml.TrainData_create(X, ml.ROW_SAMPLE, y)
    data.setTrainTestSplit(80)
    results = []
    for module in (ml, cv2.ml):
        model = module.KNearest_create()
        model.train(data)
        found = model.findNearest(cv2.UMat(QUERIES), 3)
        results.append([[part.get() for part in found[1:]], model.calcError(data, True)])
    return results


def test_cv2s_own_objects_are_taken(oracle):
    assert_alike(*oracle(with_cv2s_objects))


def test_the_estimator_is_handed_out_and_may_be_refitted():
    model, (X, y) = trained(ml, "SVM"), blobs(2)
    assert isinstance(model.estimator, gpuml.SVC)
    assert model.predict(X[:1])[1] == model.estimator.predict(X[:1]) < 100
    model.estimator.fit(X, y + 1000)
    assert model.predict(X[:1])[1] > 100


def test_cv2_is_never_imported():
    code = "import sys, gpuml; gpuml.opencv.SVM_create(); sys.exit('cv2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
