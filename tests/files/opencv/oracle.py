"""What cv2 does. These functions run in a process of their own, since cv2 can crash."""

import numpy as np

MISSING = np.finfo(np.float32).max
CATEGORIES = np.array([-7, 0, 2, 3, 10, 11, 40], np.float32)


def table(n_rows=300, seed=0, *, categorical=False, missing=False):
    """Positive float32 rows, and a score that depends on them."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 2, (n_rows, 5)).astype(np.float32)
    score = X[:, 0] - X[:, 1] + np.sin(3 * X[:, 2]) + random.normal(0, 0.3, n_rows)
    if categorical:
        X[:, 3] = random.choice(CATEGORIES, n_rows)
        score += np.isin(X[:, 3], [0, 10, 40]) - 0.5
        X[:, 0] -= 1
    if missing:
        X[:, [0, 3]] = np.where(random.random((n_rows, 2)) < 0.15, MISSING, X[:, [0, 3]])
    return X, score


def targets(task, score):
    labels = {
        "two": np.where(score > 0, 8, -3),
        "many": np.array([-2, 1, 5, 70])[np.digitize(score, [-0.6, 0, 0.6])],
        "signs": np.where(score > 0, 1, -1),
        "halves": np.digitize(score, [-0.6, 0, 0.6]) / 2,
        "number": score,
        "columns": np.column_stack([score, 10 - score**2]),
    }[task.removeprefix("real ")]
    is_whole = task in ("two", "many")
    return labels.astype(np.int32 if is_whole else np.float32)


def train(kind, task, settings, paths, *, columns=None, flags=0, **options):
    import cv2

    cv2.setRNGSeed(0)
    model = getattr(cv2.ml, kind).create()
    for name, value in settings.items():
        arguments = value if name == "ActivationFunction" else (value,)
        getattr(model, f"set{name}")(*arguments)
    X, score = table(**options)
    y = targets(task, score).reshape(len(X), -1)
    kinds = None
    if options.get("categorical"):
        kinds = np.array([0, 0, 0, 1, 0, y.dtype == np.int32], np.uint8)
    chosen = None if columns is None else np.array(columns, np.int32)
    assert model.train(cv2.ml.TrainData_create(X, 0, y, varIdx=chosen, varType=kinds), flags)
    for path in paths:
        model.save(str(path))


def _load(kind, path, node_name=None):
    import cv2

    return getattr(cv2.ml, kind).load(str(path), *filter(None, [node_name]))


def predict(kind, path, X, flags=0, node_name=None):
    return _load(kind, path, node_name).predict(X.astype(np.float32), None, flags)[1].squeeze()


def ask(kind, path, method, *arguments):
    return getattr(_load(kind, path), method)(*arguments)


def settings(kind, path, names):
    model = _load(kind, path)
    return {name: getattr(model, f"get{name}")() for name in names if hasattr(model, f"get{name}")}


def append_notes(path):
    import cv2

    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_APPEND)
    storage.writeComment("written later")
    storage.write("note", 'it\'s 50%: "good" <b> & {so:on} # \\ // /* .Inf')
    storage.write("mean", np.array([[np.nan, -np.inf, 1]], np.float32))
    storage.write("pixels", np.zeros((2, 2, 3), np.uint8))
    storage.release()


def save_untrained(kind, path):
    import cv2

    getattr(cv2.ml, kind).create().save(str(path))


def copy_matrix(source, target):
    import cv2

    given = cv2.FileStorage(str(source), cv2.FILE_STORAGE_READ)
    matrix, storage = given.getNode("matrix").mat(), cv2.FileStorage(str(target), 1)
    storage.write("matrix", matrix)
    storage.release()
    return matrix
