from pathlib import Path

import numpy as np
import pytest

import gpuml
from gpuml import DepthForest
from gpuml.data.images.depth_frames import DepthFrames
from gpuml.datasets import make_depth_figures
from gpuml.models.depth import features
from gpuml.runtime.backend import gpu_holding, resolve, to_host
from tests.support import trees
from tests.support.probes import responses

SMALL = make_depth_figures(6, height=45, width=62, random_state=0)


def small_forest(**options):
    return DepthForest(
        **{"n_estimators": 2, "max_depth": 5, "n_offsets": 20, "random_state": 0} | options
    )


@pytest.fixture(scope="module")
def trained():
    data = make_depth_figures(150, height=120, width=160, random_state=0)
    model = DepthForest(n_offsets=150, pixels_per_image=250, random_state=0, device="cpu")
    return model.fit(data.depth, data.labels)


@pytest.mark.parametrize("n_offsets", [1, 33])
def test_each_tree_equals_one_grown_on_its_stored_responses(device, n_offsets):
    model = small_forest(n_offsets=n_offsets, pixels_per_image=100).fit(SMALL.depth, SMALL.labels)
    frames = DepthFrames.of(SMALL.depth, None)
    for number, tree in enumerate(model.forest_.split()):
        key = trees.hashed(0, 0, number)
        sample = features.draw_pixels(resolve("cpu"), frames, SMALL.depth, SMALL.labels, 100, key)
        table = responses(
            SMALL.depth, *sample[:3], model.offsets_[number * n_offsets :][:n_offsets]
        )
        bins = np.searchsorted(model.thresholds_, table).astype(np.float32)
        stored = gpuml.DecisionTreeClassifier(criterion="entropy", max_depth=5, device="cpu")
        stored = stored.fit(bins, sample.label).forest_
        assert np.array_equal(np.maximum(tree.feature - number * n_offsets, -1), stored.feature)
        for name in ("threshold", "gain", "n_rows", "entry_weight"):
            assert np.array_equal(getattr(tree, name), getattr(stored, name))


@pytest.mark.parametrize("shape", [(45, 62), (1, 1), (31, 33)])
def test_maps_equal_a_direct_walk(device, shape):
    model = small_forest(device="cpu").fit(SMALL.depth, SMALL.labels).set_params(device=device)
    depth = SMALL.depth[:2, -shape[0] :, : shape[1]].copy()
    depth[:, 0, 0] = 2000
    seen, forest = np.nonzero(depth), model.forest_
    bins = np.searchsorted(model.thresholds_, responses(depth, *seen, model.offsets_))
    leaves = trees.leaves_of(forest, bins.astype(np.float32))
    expected = np.zeros((*depth.shape, len(model.classes_)))
    expected[..., 0] = depth == 0
    expected[*seen, 1:] = (trees.class_weights(forest) / forest.weight[:, None])[leaves].mean(
        axis=1
    )
    shares = model.predict_proba(depth)
    np.testing.assert_allclose(shares, expected, atol=1e-6)
    assert np.array_equal(model.predict(depth), model.classes_[shares.argmax(axis=3)])
    assert np.array_equal(model.predict(depth[1]), model.predict(depth)[1])
    assert model.predict(depth[:0]).shape == (0, *shape)


@pytest.mark.parametrize("n_parts", [18, 230])
def test_devices_and_thread_counts_agree(gpu, n_parts):
    labels = (
        SMALL.labels
        if n_parts == 18
        else np.indices(SMALL.depth.shape).sum(axis=0) * 7 % n_parts + 1
    )
    options = {"n_estimators": 1, "max_depth": 3, "n_offsets": 400 if n_parts == 18 else 20}
    expected = small_forest(n_jobs=1, device="cpu", **options).fit(SMALL.depth, labels)
    threaded = small_forest(n_jobs=3, device="cpu", **options).fit(SMALL.depth, labels)
    depth = resolve(gpu).asarray(SMALL.depth)
    on_gpu = small_forest(**options).fit(depth, resolve(gpu).asarray(labels))
    trees.assert_same_forest(threaded.forest_, expected.forest_)
    trees.assert_same_forest(on_gpu.forest_, expected.forest_)
    assert gpu_holding(on_gpu.predict(depth)) == 0
    assert np.array_equal(to_host(on_gpu.predict_proba(depth)), expected.predict_proba(SMALL.depth))


def test_pixels_are_distinct_labelled_and_differ_by_tree():
    frames, labels = DepthFrames.of(SMALL.depth, None), SMALL.labels * (SMALL.labels != 3)
    first, second = (
        features.draw_pixels(resolve(), frames, SMALL.depth, labels, 30, key) for key in (1, 2)
    )
    assert len({*zip(*first[:3], strict=True)}) == len(first.label) == 6 * 30
    assert np.array_equal(first.label, labels[first[:3]])
    assert first.label.all()
    assert not np.array_equal(first.image, second.image)


def test_masks_nan_and_memory_maps_give_the_same_forest(device, tmp_path):
    expected = small_forest().fit(SMALL.depth, SMALL.labels)
    np.save(tmp_path / "depth.npy", np.where(SMALL.depth, SMALL.depth, 6000))
    room, mask = np.load(tmp_path / "depth.npy", mmap_mode="r"), SMALL.depth > 0
    masked = small_forest().fit(room, SMALL.labels + ~mask, mask)
    trees.assert_same_forest(masked.forest_, expected.forest_)
    answer = expected.predict(SMALL.depth)
    assert np.array_equal(masked.predict(room, mask), answer)
    assert np.array_equal(masked.predict(np.where(mask, SMALL.depth, np.nan)), answer)
    assert np.array_equal(answer != 0, mask)


def test_the_unit_of_depth_does_not_matter(device):
    metres, microns = (SMALL.depth * scale for scale in (2.0**-10, 2.0**10))
    first, second = (small_forest().fit(depth, SMALL.labels * 100.0) for depth in (metres, microns))
    assert np.array_equal(first.predict(metres), second.predict(microns))
    assert set(first.predict(metres).flat) <= set(range(0, 1900, 100))
    assert second.max_offset_ == first.max_offset_ * 2**20
    in_millimetres = small_forest().fit(SMALL.depth, SMALL.labels)
    for model, wrong in ((first, SMALL.depth), (in_millimetres, metres)):
        with pytest.raises(ValueError, match="unit that the model was trained on"):
            model.predict(wrong)


def test_a_stray_reading_spoils_nothing():
    metres = SMALL.depth / 1000
    expected = small_forest().fit(metres, SMALL.labels)
    metres[0, 0, 0] = 65_535
    model = small_forest().fit(metres, SMALL.labels)
    assert model.depth_unit_ == pytest.approx(expected.depth_unit_, rel=0.02)
    assert np.array_equal(expected.predict(metres)[1:], expected.predict(metres[1:]))


def test_max_offset_bounds_the_offsets():
    model = small_forest(max_offset=20.0, n_offsets=200).fit(SMALL.depth / 1000, SMALL.labels)
    longest = np.hypot(*model.offsets_.reshape(-1, 2).T).max() * model.depth_unit_
    assert 19 < longest <= 20


def test_figures_are_labelled_at_any_distance(trained):
    near, far = (
        make_depth_figures(20, height=120, width=160, distance=span, random_state=1)
        for span in ((2500, 3500), (3750, 5250))
    )
    score = trained.score(near.depth, near.labels)
    assert score > 0.65
    assert trained.score(far.depth, far.labels) > score - 0.03


def test_parts_are_located(trained, device):
    data = make_depth_figures(4, height=120, width=160, random_state=2)
    fx, fy, cx, cy = data.intrinsics
    trained.set_params(device=device)
    positions, confidences = trained.locate_parts(data.depth, data.intrinsics)
    # A camera sees the surface, which lies one radius before the centre.
    assert np.median(np.linalg.norm((positions - data.centres)[..., :2], axis=2)) < 50
    assert -120 < np.median((positions - data.centres)[..., 2]) < -30
    assert 0.2 < np.median(confidences) <= confidences.max() <= 1
    alone, _ = trained.locate_parts(data.depth[1], [[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    np.testing.assert_allclose(alone, positions[1])
    assert not np.any(trained.locate_parts(np.zeros((9, 9)), data.intrinsics)[1])
    trained.set_params(device="cpu")


def test_saved_models_come_back_and_are_checked(device, tmp_path):
    model = small_forest().fit(SMALL.depth, SMALL.labels)
    gpuml.save(model, tmp_path / "model")
    assert np.array_equal(
        gpuml.load(tmp_path / "model").predict(SMALL.depth), model.predict(SMALL.depth)
    )
    model.offsets_ = model.offsets_[1:]
    with pytest.raises(ValueError, match="offsets_"):
        model.predict(SMALL.depth)


def test_a_version_1_file_still_loads(device):
    model = gpuml.load(Path(__file__).parents[2] / "files" / "versions" / "1-depth-forest.gpuml")
    step = np.repeat([[1000, 1000, 1200, 1200, 0]], 4, axis=0).astype(np.uint16)
    assert model.predict(step).tolist() == [[1, 1, 2, 2, 0]] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth": SMALL.depth[0, 0]}, "shape"),
        ({"depth": SMALL.depth[0, ..., None]}, "channel axis"),
        ({"depth": SMALL.depth - 1.0}, "negative or infinite in image 0, row 0, column 0"),
        ({"depth": SMALL.depth * 0}, "No pixel has both"),
        ({"depth": SMALL.depth[:0], "labels": SMALL.labels[:0]}, "no images"),
        ({"depth": np.ones((1, 40_000))}, "pixels on a side"),
        ({"labels": SMALL.labels[1:]}, "labels must hold numbers in depth's shape"),
        ({"labels": SMALL.labels / 2}, "integers"),
        ({"labels": SMALL.depth}, "parts in labels"),
        ({"mask": SMALL.labels[0]}, "mask must hold"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        small_forest().fit(**{"depth": SMALL.depth, "labels": SMALL.labels} | change)
