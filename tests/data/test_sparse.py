"""Sparse input in every form, and the estimators that make it dense."""

import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

import gpuml
from gpuml.data.sparse import canonical
from gpuml.data.streaming.chunks import Batch
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import gpu_holding, to_host
from tests.support.catalogue import answers, each_estimator, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DENSE = np.array([[0, 9, 0, 1], [0, 0, 0, 0], [4, 0, 11, 0.0]])
UNTIDY = np.array([1, 2, 3, 4, 5, 4, 6.0]), np.array([3, 1, 1, 1, 2, 0, 2]), np.array([0, 4, 4, 7])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_every_format_is_read_and_left_as_it_was(form, kind):
    X = kind(UNTIDY, shape=DENSE.shape, copy=True).asformat(form)
    before = pickle.dumps(X)
    rows = canonical(X)
    rows.check()
    np.testing.assert_array_equal(rows.dense(), DENSE)
    assert pickle.dumps(X) == before


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_many_unsorted_cells_are_sorted(has_duplicates):
    random, lengths = np.random.default_rng(0), [0, 1, 31, 33, 1024, 1025, 70_000]
    columns = np.concatenate([random.choice(90_000, n, replace=has_duplicates) for n in lengths])
    cells = np.arange(len(columns), dtype=float), 2**24 - 1 - columns, np.cumsum([0, *lengths])
    X = sparse.csr_array(cells, shape=(len(lengths), 2**24))
    rows = canonical(X)
    rows.check()
    X.sum_duplicates()
    np.testing.assert_array_equal([rows.columns, rows.values], [X.indices, X.data])


def test_long_indices_and_a_stale_flag_do_no_harm():
    X = sparse.csr_array(UNTIDY, shape=DENSE.shape, copy=True)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    X.has_canonical_format = True
    canonical(X).check()


@pytest.mark.parametrize("index", [-1, 4, 2**32])
def test_an_index_out_of_range_is_refused(index):
    X = sparse.csr_array(DENSE)
    X.indices = np.array([index, 3, 0, 2])
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        gpuml.KMeans(1).fit(X)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_cupy_matrices_stay_on_the_card(rig, form, monkeypatch):
    import cupy
    import cupyx.scipy.sparse

    # CuPy makes a descriptor with each matrix. Any other use of cuSPARSE fails here.
    monkeypatch.setitem(vars(cupyx), "cusparse", Mock(["MatDescriptor"]))
    kind, given = getattr(cupyx.scipy.sparse, f"{form}_matrix"), [*map(cupy.asarray, UNTIDY)]
    expected = DENSE.T if form == "csc" else DENSE
    if form == "coo":
        given[1:] = [(cupy.asarray([0, 0, 0, 0, 2, 2, 2]), given[1])]
    X = kind(tuple(given), shape=expected.shape)
    rows = canonical(X)
    rows.on_host().check()
    np.testing.assert_array_equal(to_host(rows.dense()), expected)
    np.testing.assert_array_equal(X.data.get(), UNTIDY[0])
    y = np.arange(len(expected)) % 2
    predicted = gpuml.DecisionTreeClassifier().fit(X, y).predict(X)
    assert gpu_holding(predicted) == 0
    np.testing.assert_array_equal(predicted.get(), y)


def test_pieces_are_cut_by_their_cells():
    rows = SparseRows.of(np.repeat([[1.0] * 10, [0] * 10], [4, 36], axis=0))
    pieces = list(Batch(rows).pieces(20, rows.cells_per_row))
    assert [(len(piece.table), piece.table.nnz) for piece in pieces] == [(2, 20), (20, 20), (18, 0)]


@each_estimator
def test_every_estimator_gives_the_dense_result(name):
    X, y = problem(name)
    X[np.abs(X) < 0.7] = 0
    expected = answers(make(name).fit(X, y), X)
    model = make(name).fit(sparse.coo_array(X), y)
    np.testing.assert_allclose(answers(model, X), expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(answers(model, sparse.csc_matrix(X)), answers(model, X), atol=1e-7)
    X[7, 2] = np.inf
    with pytest.raises(ValueError, match=r"column 2 contains infinity.* row 7"):
        make(name).fit(sparse.csr_array(X), y)
    with pytest.raises(ValueError, match=r"column 2 contains infinity.* row 7"):
        answers(model, sparse.csr_array(X))


def test_rows_are_made_dense_within_the_budget(device):
    X, y = problem("NormalBayesClassifier", n_rows=600)
    X[np.abs(X) < 0.7] = 0
    expected = gpuml.NormalBayesClassifier().fit(X, y).predict_proba(X)
    rows = sparse.csr_array(X)
    batches = gpuml.TrainData.from_batches([(rows[:250], y[:250]), (X[250:], y[250:])])
    with gpuml.use_memory_budget("40 kB"):
        for data in (gpuml.TrainData(rows, y), batches):
            found = gpuml.NormalBayesClassifier().fit(data).predict_proba(data)
            np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["SVC", "RandomForestClassifier"])
def test_what_cannot_fit_is_refused_with_the_bytes_needed(name):
    X = sparse.eye_array(2**20, 2**24, format="csr")
    with pytest.raises(MemoryError, match=r"[\d,]{14,} bytes are needed"):
        make(name).fit(X, np.arange(2**20) % 2)


def test_a_dense_copy_beyond_the_budget_is_refused():
    with gpuml.use_memory_budget("50 kB"), pytest.raises(MemoryError, match="80,000 bytes are"):
        gpuml.SVC().fit(sparse.eye_array(100), np.arange(100) % 2)


def test_train_data_keeps_sparse_rows_sparse():
    data = gpuml.TrainData(sparse.coo_array(DENSE), [0, np.nan, 1])
    part = pickle.loads(pickle.dumps(data)).subset([1, 0], [2, 1])
    np.testing.assert_array_equal(part.X.toarray(), [[11, 0], [0, 9]])
    assert (len(data), data.variable_types) == (2, ["number"] * 4)


def test_declared_categories_include_the_zeros():
    model = gpuml.DecisionTreeClassifier(categorical_features=[1])
    model.fit(X := sparse.csr_array(DENSE), [1, 0, 0])
    assert model.columns_.categories[1].tolist() == [0, 9]
    assert model.predict(X).tolist() == [1, 0, 0]
