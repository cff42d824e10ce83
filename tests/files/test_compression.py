import io
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import gpuml


@pytest.fixture(scope="module")
def forest():
    random = np.random.default_rng(0)
    X, y = random.integers(100, size=(30_000, 4)).astype(float), random.integers(99, size=30_000)
    return gpuml.RandomForestRegressor(10, random_state=0, device="cpu").fit(X, y)


def test_a_large_forest_takes_under_half_its_bytes_and_loses_nothing(forest, tmp_path):
    gpuml.save(forest, tmp_path / "m")
    loaded, n_bytes = gpuml.load(tmp_path / "m").forest_, 0
    for name, array in vars(forest.forest_).items():
        np.testing.assert_array_equal(getattr(loaded, name), array, strict=True)
        n_bytes += getattr(array, "nbytes", 0)
    assert (tmp_path / "m").stat().st_size < n_bytes / 2


def _zeros():
    np.save(stream := io.BytesIO(), np.zeros(2**23))
    return pa.compress(stream.getvalue(), "zstd", asbytes=True)


@pytest.mark.parametrize(
    "change", [lambda old: old[:-9], lambda old: old * 2, lambda _: b"no", lambda _: _zeros()]
)
def test_a_damaged_or_swollen_member_is_refused(forest, tmp_path, change):
    gpuml.save(forest, tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(".zst") else old.read(name))
    with pytest.raises(ValueError, match=r"\.npy"):
        gpuml.load(tmp_path / "bad")
