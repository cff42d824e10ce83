import pytest

import gpuml


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("AdaBoostClassifier", "BoostClassifier"),
        ("GaussianNB", "NormalBayes"),
        ("Kmeans", "KMeans"),
    ],
)
def test_a_name_that_we_lack_names_ours(name, ours):
    with pytest.raises(AttributeError, match=f"gpuml.{ours}"):
        getattr(gpuml, name)
    with pytest.raises(ImportError, match=f"gpuml.{ours}"):
        exec(f"from gpuml import {name}")
    assert not hasattr(gpuml, name)


def test_submodules_and_unknown_names_import_as_usual():
    exec("from gpuml import cli, data, datasets, files, kernels, models, runtime")
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        exec("from gpuml import nothing")
