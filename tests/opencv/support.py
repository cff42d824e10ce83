"""Data, small models and the comparison that the tests of the drop-in share."""

import numpy as np

KINDS = [
    *("NormalBayesClassifier", "KNearest", "SVM", "DTrees", "Boost"),
    *("RTrees", "EM", "ANN_MLP", "LogisticRegression", "SVMSGD"),
]
MISSING = np.finfo(np.float32).max


def on_cv2(program, *arguments):
    import cv2

    cv2.setRNGSeed(0)
    return program(cv2.ml, *arguments)


def blobs(n_classes=3, n_rows=120, seed=0):
    """Overlapping classes, with the labels -4, 3, 10 and so on."""
    random = np.random.default_rng(seed)
    codes = np.arange(n_rows) % n_classes
    X = random.normal(size=(n_rows, 4)) + 2 * np.eye(4)[codes]
    return X.astype(np.float32), (7 * codes - 4).astype(np.int32)


def created(ml, kind, **settings):
    """A model that cv2 too can train."""
    model = getattr(ml, f"{kind}_create")()
    needed = {
        "DTrees": {"CVFolds": 0, "MaxDepth": 6},
        "ANN_MLP": {"LayerSizes": np.int32([4, 5, 1]), "ActivationFunction": 1},
        "EM": {"ClustersNumber": 2},
    }
    for name, value in (needed.get(kind, {}) | settings).items():
        getattr(model, f"set{name}")(value)
    return model


def responses_for(kind, y):
    return y.astype(np.float32) if kind in ("ANN_MLP", "LogisticRegression", "SVMSGD") else y


def trained(ml, kind, n_classes=2, n_rows=120, **settings):
    X, y = blobs(n_classes, n_rows)
    model = created(ml, kind, **settings)
    assert model.train(X, ml.ROW_SAMPLE, responses_for(kind, y)) is True
    return model


def assert_alike(ours, theirs, tolerance=1e-5, where="the result"):
    """Equal types, shapes and dtypes throughout. With a `tolerance`, close values too."""
    assert type(ours) is type(theirs), where
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            assert_alike(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(ours, tuple | list):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_alike(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(ours, np.ndarray | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if tolerance is not None:
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, False, where)
    else:
        assert ours == theirs, where
