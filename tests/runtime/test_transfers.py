"""Copies to a card, between cards, and beside another thread's graph capture."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuml
from gpuml.data.streaming import inference
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.runtime import transfers
from gpuml.runtime.backend import Backend, deliver, gpu_holding, resolve, to_host
from gpuml.runtime.staging import staged
from tests.support.catalogue import NAMES, answers, each_estimator, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SLICE = 4096
TABLE = np.arange(30_000.0).reshape(-1, 6)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(transfers, "SMALL_BYTES", SLICE // 4)
    monkeypatch.setattr(transfers, "SLICE_BYTES", SLICE)


@pytest.fixture
def two_cards(emulated):
    emulated.card.count = 2
    return emulated.cupy


@pytest.mark.usefixtures("small_slices")
@pytest.mark.parametrize("dtype", [None, np.float32])
@pytest.mark.parametrize(
    "array",
    [TABLE, TABLE.T, TABLE[::-2, 1:], TABLE.astype(">i4"), TABLE.reshape(2, 3, -1), TABLE > 99],
    ids=["C", "F", "strided", "big-endian", "long rows", "bool"],
)
def test_an_upload_pins_two_slices(emulated, array, dtype):
    backend = resolve("cuda")
    emulated.counters.reset()
    before = emulated.counters.pinned_bytes
    np.testing.assert_array_equal(to_host(backend.asarray(array, dtype)), array)
    assert emulated.counters.peak_pinned_bytes - before <= 2 * SLICE


@pytest.mark.usefixtures("small_slices")
@pytest.mark.parametrize("shape", [-1, (-1, 6), (2, 3, -1)], ids=str)
def test_a_download_pins_two_slices(emulated, shape):
    backend, array = resolve("cuda"), TABLE.reshape(shape)
    on_card = backend.asarray(array)
    emulated.counters.reset()
    before = emulated.counters.pinned_bytes
    np.testing.assert_array_equal(backend.to_host(on_card), array)
    assert emulated.counters.peak_pinned_bytes - before <= 2 * SLICE
    assert emulated.counters.synchronisations >= array.nbytes // SLICE


@pytest.mark.usefixtures("small_slices")
def test_streamed_chunks_and_results_pin_no_more(emulated):
    ((_, chunk),) = staged(resolve("cuda"), [(0, TABLE)])
    for array in (chunk, deliver(TABLE, chunk)):
        np.testing.assert_array_equal(to_host(array), TABLE)
    assert emulated.counters.largest_pinned_block == SLICE


@each_estimator
def test_no_estimator_pins_its_table(emulated, small_slices, name):
    X, y = problem(name, n_rows=200, n_columns=24)
    answers(make(name).fit(X, y), X)
    assert 0 < emulated.counters.largest_pinned_block < X.nbytes / 2


def strided_on(cupy, index, array):
    with cupy.cuda.Device(index):
        return cupy.asarray(np.repeat(array, 2, axis=-1))[..., ::2]


def assert_same(found, expected, index):
    is_ragged = isinstance(expected, np.ndarray) and expected.dtype == object
    if is_ragged or inspect.isgenerator(expected) or isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, index)
    elif isinstance(expected, np.ndarray):
        assert gpu_holding(found) == index
        np.testing.assert_allclose(to_host(found), expected, rtol=1e-6, atol=1e-9)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected)
    elif hasattr(expected, "toarray"):
        np.testing.assert_allclose(found.toarray(), expected.toarray())


def calls_of(model, **values):
    """Each public method that takes rows, with the arguments that it needs. Fits come last."""
    for name in sorted(dir(type(model)), key=lambda name: "fit" in name):
        if name[0] == "_" or not inspect.isroutine(getattr(type(model), name, None)):
            continue
        if method := getattr(model, name, None):
            wanted = [key for key in inspect.signature(method).parameters if key in values]
            if wanted and wanted[0] in ("X", "depth") and not name.startswith("set_"):
                yield name, {key: values[key] for key in wanted}


@pytest.mark.parametrize("name", [*NAMES, "DepthForest", "PreparedModel"])
@pytest.mark.parametrize("is_awkward", [False, True])
def test_every_method_takes_input_on_another_card(two_cards, name, is_awkward, monkeypatch):
    """The work is on card 0, whose kernels the other tests load too. Card 1 holds the input, and
    is not current. Awkward input comes in chunks, with NaN and categories where they are taken."""
    if name == "DepthForest":
        labels = 1 + np.indices((2, 8, 8))[2] // 4
        model = gpuml.DepthForest(1, 2, 4, 2, 20, random_state=0)
        values = {"depth": 2000.0 + 100 * labels, "labels": labels, "mask": labels > 0}
        values["intrinsics"] = np.array([9.0, 9.0, 4.0, 4.0])
    else:
        X, y = problem("SVR" if name == "PreparedModel" else name, n_rows=36)
        model = PreparedModel(gpuml.SVR()) if name == "PreparedModel" else make(name)
        values = {"X": X, "y": y, "sample_weight": 1.0 + np.arange(len(X)) % 2}
        if is_awkward and model._accepts_nan:
            X[:, 1], X[::7, 2] = np.arange(len(X)) % 4, np.nan
        if is_awkward and "categorical_features" in model.get_params():
            model.set_params(categorical_features=[1])
    if is_awkward:
        monkeypatch.setattr(Backend, "chunk_rows", lambda *_: 20)
        monkeypatch.setattr(inference, "_MOST_AT_ONCE", 0)
    model.set_params(device="cuda:0").fit(**dict(calls_of(model, **values))["fit"])
    for method, arguments in calls_of(model, **values):
        if method == "inverse_transform":
            arguments = {"X": model.transform(X)}
        placed = {key: strided_on(two_cards, 1, value) for key, value in arguments.items()}
        expected = getattr(model, method)(**arguments)
        card = None if method in ("radius_neighbors", "decision_path") else 1  # as documented
        assert_same(getattr(model, method)(**placed), expected, card)


@each_estimator
def test_work_on_a_card_that_is_not_current(two_cards, name):
    X, y = problem(name, n_rows=36)
    expected = answers(make(name).fit(X, y), X)
    with two_cards.cuda.Device(1), gpuml.use_device("cuda:0"):
        for place, index in ((np.asarray, None), (lambda a: strided_on(two_cards, 0, a), 0)):
            assert_same(answers(make(name).fit(place(X), place(y)), place(X)), expected, index)


def test_images_on_another_card(two_cards):
    image = np.outer(np.arange(1, 13), np.arange(1, 13))[:, :, None] * np.ones(3) / 144
    mask = np.eye(12, dtype=bool)
    placed = [strided_on(two_cards, 1, array) for array in (image, mask)]
    expected = gpuml.inpaint_image(image, mask, 1)
    assert_same(gpuml.inpaint_image(*placed, 1, device="cuda:0"), expected, 1)
    packed = gpuml.compress_image(placed[0], 1, device="cuda:0")
    np.testing.assert_allclose(packed.reconstruct(), image, atol=1e-4)


@each_estimator
def test_work_beside_another_threads_graph_capture(emulated, small_slices, name):
    X, y = problem(name)

    def work():
        return answers(make(name, device="cuda").fit(X, y), X)

    with emulated.cupy.cuda.Stream(non_blocking=True) as stream, ThreadPoolExecutor(1) as pool:
        stream.begin_capture()
        try:
            found = pool.submit(work).result()
        finally:
            stream.end_capture()  # It raises if the capture was broken.
    np.testing.assert_array_equal(found, work())
