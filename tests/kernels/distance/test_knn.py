"""Both bodies return the bits of a direct float64 search."""

import warnings
from unittest import mock

import numpy as np
import pytest

from gpuml.kernels.distance.knn import Metric, build_index, cuda_tensor, find_neighbors
from gpuml.kernels.distance.knn.bounds import ErrorBound
from gpuml.kernels.distance.packing import AffineScaler
from gpuml.runtime.backend import Backend, DeviceWarning, resolve, to_host

METRICS = pytest.mark.parametrize("metric", Metric, ids=lambda metric: metric.name)


def direct(rows, queries, k, metric):
    def summed(terms):
        return terms.cumsum(axis=-1)[..., -1]  # in column order, unlike `sum`

    q, x = queries.astype(float)[:, None], rows.astype(float)[None]
    if metric == Metric.COSINE:
        lengths = np.sqrt(summed(q * q)) * np.sqrt(summed(x * x))
        distances = np.clip(1 - summed(q * x) / np.where(lengths > 0, lengths, 1), 0, 2)
    elif metric == Metric.INNER_PRODUCT:
        distances = -summed(q * x)
    else:
        distances = summed(np.abs(q - x) if metric == Metric.MANHATTAN else (q - x) ** 2)
    order = np.argsort(distances, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1), order


def check(backend, rows, queries, k, metric):
    expected = direct(rows, queries, k, metric)
    for tree in (False, True) if backend.name == "cpu" else (None,):
        index = build_index(backend, backend.contiguous(rows), metric, tree)
        found = find_neighbors(backend, index, backend.contiguous(queries), k)
        np.testing.assert_array_equal(to_host(found[1]), expected[1])
        np.testing.assert_array_equal(to_host(found[0]), expected[0])
        if tree is False:  # The CPU has two scans, and takes one by the size of the work.
            for slight in (0, 2**62):
                with mock.patch(
                    "gpuml.kernels.distance.knn.cpu_scan._FEWEST_CELLS_FOR_TILES", slight
                ):
                    found = find_neighbors(backend, index, backend.contiguous(queries, float), k)
                np.testing.assert_array_equal(found, expected)


@METRICS
@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_columns", "k"),
    [
        (1, 1, 1, 1),
        (31, 0, 2, 3),
        (33, 31, 33, 33),
        (300, 2, 31, 300),
        (290, 3, 9, 150),
        (150, 131, 3, 2),
        (1300, 7, 17, 10),
    ],
)
def test_sizes(backend, metric, n_rows, n_queries, n_columns, k):
    values = np.random.default_rng(0).normal(size=(n_rows + n_queries, n_columns))
    check(backend, values[:n_rows].astype(np.float32), values[n_rows:], k, metric)


def hard_rows(case):
    random = np.random.default_rng(1)
    rows = random.normal(size=(700, 6))
    match case:
        case "ties":
            return random.integers(-1, 2, (700, 3)).astype(np.float32)
        case "all equal":
            return np.ones((700, 6))
        case "offset":
            return rows + 1e12
        case "distant clumps":  # Within one, float32 sees nothing but rounding.
            return rows + 1e5 * random.integers(-1, 2, (700, 1)) ** 3
        case "outliers":
            rows[::50] *= 10.0 ** random.integers(5, 90, (14, 1))
            return rows
        case "largest float32":
            return (np.sign(rows) * 3e38 / (1 + rows**2)).astype(np.float32)
        case "subnormal float32":
            return (rows * 1e-42).astype(np.float32)
        case "finer than float32":
            return np.sign(rows) + 1e-9 * random.normal(size=rows.shape)
        case "finer than float16":
            return np.sign(rows) + 2.0**-11 + 1e-4 * random.normal(size=rows.shape)
        case "columns of many scales":
            return rows.round() * 10.0 ** np.arange(-6, 6, 2)
        case "beyond float16":
            return rows + 1e5 * (rows[:, :1] > 1)
        case _:
            return np.sort(rows, axis=0)


HARD_CASES = [
    *("ties", "all equal", "offset", "distant clumps", "outliers", "sorted"),
    *("largest float32", "subnormal float32", "finer than float32"),
]
HARD_FOR_FLOAT16 = ["finer than float16", "columns of many scales", "beyond float16"]


@METRICS
@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_rows(backend, metric, case):
    rows = hard_rows(case)
    queries = np.concatenate([rows[::175], rows[3:6] / 2, 0 * rows[:1]])
    check(backend, rows, queries, 4, metric)


@pytest.fixture
def on_tensor_cores(gpu, monkeypatch):
    """A backend that takes them for any rows."""
    for name, value in (("_FEWEST_COLUMNS", 0), ("_FEWEST_CELLS", 0), ("_MOST_BLURRED", np.inf)):
        monkeypatch.setattr(cuda_tensor, name, value)
    with warnings.catch_warnings(action="error", category=DeviceWarning):
        yield resolve(gpu)


@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_columns", "k"),
    [(129, 1, 1, 1), (1300, 67, 17, 10), (300, 3, 33, 2), (330, 2, 128, 3), (450, 2, 131, 3)],
)
def test_tensor_cores_at_each_width(on_tensor_cores, n_rows, n_queries, n_columns, k):
    values = np.random.default_rng(0).normal(size=(n_rows + n_queries, n_columns))
    rows, queries = values[:n_rows].astype(np.float32), values[n_rows:]
    check(on_tensor_cores, rows, queries, k, Metric.EUCLIDEAN)


@pytest.mark.parametrize(
    "metric", sorted({*Metric} - {Metric.MANHATTAN}), ids=lambda each: each.name
)
@pytest.mark.parametrize("case", HARD_CASES + HARD_FOR_FLOAT16)
def test_tensor_cores_on_hard_rows(on_tensor_cores, metric, case):
    rows = hard_rows(case)
    queries = np.concatenate([rows[::25], rows[3:6] / 2, 0 * rows[:1]])
    check(on_tensor_cores, rows, queries, 4, metric)


def candidates(backend, screen, queries, distances, n_rows):
    """Whether each place passes the filter when the k-th distances are these."""
    xp, packed = backend.xp, screen.pack(backend, backend.contiguous(queries))
    thresholds = np.full(len(packed.offsets), -np.inf, np.float32)
    offsets = to_host(packed.offsets)[: len(queries)]
    thresholds[: len(queries)] = distances * screen.distance_scale - offsets
    places = xp.full((len(queries), n_rows), n_rows, np.int32)
    lists = {"counts": xp.zeros(len(queries), np.int32), "places": places, "capacity": n_rows}
    lists |= {"thresholds": xp.array(thresholds), "n_queries": len(queries)}
    screen.list_candidates(backend, packed, 0, n_rows, lists)
    return (to_host(places)[:, :, None] == np.arange(n_rows)).any(axis=1)


@pytest.mark.parametrize("gap", [2.0**-21, 2.0**-10, 2.0**-4, 2.0**-1, 1])
def test_the_margin_holds_where_every_rounding_parts_the_rows(gpu, gap):
    """Each query and its row lie on either side of a value that is halfway between two float16."""
    backend, random = resolve(gpu), np.random.default_rng(0)
    steps = np.round(gap * 512) * 2.0**-10 + 2.0**-22
    halfway = (1 + 2.0**-11 + random.integers(256, 512, (64, 32)) * 2.0**-10) * 2.0**3
    signs = random.choice([-1, 1], halfway.shape)
    rows, queries = signs * (halfway + 8 * steps), signs * (halfway - 8 * steps)
    scaler = AffineScaler(np.zeros(32), np.ones(32)).on(backend)
    bound, order = ErrorBound(Metric.EUCLIDEAN, scaler, 1.0), backend.xp.arange(64, dtype=np.int32)
    screen = cuda_tensor.TensorFilter.of(backend, backend.contiguous(rows), bound, order)
    distances = np.square(rows - queries).sum(axis=1)
    assert candidates(backend, screen, queries, distances, 64).diagonal().all()


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_margin_holds_where_every_rounding_lowers_a_product(gpu, sign):
    backend, random = resolve(gpu), np.random.default_rng(0)
    rows = 1 + 2.0**-11 + random.integers(0, 4, (64, 32)) * 2.0**-10 - sign * 2.0**-22
    scaler = AffineScaler(np.zeros(32), np.ones(32)).on(backend)
    bound = ErrorBound(Metric.INNER_PRODUCT, scaler, 1.0)
    order = backend.xp.arange(64, dtype=np.int32)
    screen = cuda_tensor.TensorFilter.of(backend, backend.contiguous(rows), bound, order)
    distances = -sign * np.square(rows).sum(axis=1)
    assert candidates(backend, screen, sign * rows, distances, 64).diagonal().all()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e20, 1e27)])
def test_the_margin_lets_few_more_rows_through(on_tensor_cores, scale, offset):
    backend = on_tensor_cores
    values = np.random.default_rng(0).normal(size=(520, 128)) * scale + offset
    rows, queries = values[:512], values[512:]
    screen = build_index(backend, backend.contiguous(rows), Metric.EUCLIDEAN).filter
    assert isinstance(screen, cuda_tensor.TensorFilter)
    distances = direct(rows, queries, 20, Metric.EUCLIDEAN)[0][:, -1]
    assert 20 <= candidates(backend, screen, queries, distances, 512).sum(axis=1).mean() < 22


@pytest.mark.parametrize(("spread", "suits"), [(1, True), (4e-3, False), (0, True)])
def test_clusters_too_tight_for_float16_keep_the_plain_filter(gpu, spread, suits):
    backend, random = resolve(gpu), np.random.default_rng(0)
    centres = random.normal(size=(9, 16))[random.integers(0, 9, 2**14)]
    rows = backend.contiguous(centres + spread * random.normal(size=centres.shape))
    bound = ErrorBound.of(backend, rows, Metric.EUCLIDEAN)
    assert cuda_tensor.suits_tensor_cores(backend, rows, bound) == suits


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("make_uint2(row.z, row.w)", "make_uint2(row.w, row.z)", "a wrong sum"),
        (
            "fragment[2] = next_starts[i / 4].x",
            "fragment[2] = next_starts[i / 4].x * 1.0002f",
            "sum",
        ),
        ("constexpr int QUEUE", "unknown int QUEUE", "known-answer test"),
    ],
    ids=["layout", "rounding", "compiler"],
)
def test_faulty_tensor_cores_give_way_to_the_plain_filter(
    emulated, monkeypatch, tmp_path, right, wrong, fault
):
    source = cuda_tensor.SOURCE.read_text().replace(right, wrong)
    faulty = tmp_path / "faulty.cu"
    faulty.write_text(source.replace('#include "', f'#include "{cuda_tensor.SOURCE.parent}/'))
    monkeypatch.setattr(cuda_tensor, "SOURCE", faulty)
    monkeypatch.setattr(cuda_tensor, "_FEWEST_CELLS", 0)
    monkeypatch.setattr(cuda_tensor, "_passes", cuda_tensor._passes.__wrapped__)
    rows = np.random.default_rng(0).normal(size=(300, 12))
    with pytest.warns(DeviceWarning, match=fault):
        check(resolve("cuda"), rows, rows[:3] / 2, 2, Metric.EUCLIDEAN)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(("n_columns", "n_queries"), [(100, 1), (100, 2), (8, 50)])
def test_threads_share_rows_or_queries(n_threads, n_columns, n_queries):
    rows = np.random.default_rng(2).integers(0, 2, (32_000, n_columns)).astype(np.float32)
    check(Backend(np, None, n_threads), rows, rows[:n_queries], 20, Metric.EUCLIDEAN)


@pytest.mark.parametrize("case", ["plain", "flat", "ties", "offset", "outliers"])
@pytest.mark.parametrize(("n_threads", "n_queries"), [(1, 0), (1, 40), (2, 3)])
def test_sketches_lose_no_neighbour(case, n_threads, n_queries, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.distance.knn.cpu_scan._CELLS_FOR_A_THREAD", 2**10)
    random, backend = np.random.default_rng(3), Backend(np, None, n_threads)
    latent = random.integers(0, 4, (4200, 4)) if case == "ties" else random.normal(size=(4200, 4))
    rows = latent @ random.integers(-3, 4, (4, 100)).astype(float)
    if case not in ("flat", "ties"):  # Without noise, a sketch's distance is the row's own.
        rows += 0.3 * random.normal(size=rows.shape) + (1e13 if case == "offset" else 0)
    if case == "outliers":
        rows[::60] *= 10.0 ** random.integers(3, 90, (70, 1))
    assert build_index(backend, rows, Metric.EUCLIDEAN)._sketcher is not None
    queries = rows[: 20 * n_queries : 20].copy()
    queries[1::2] = queries[1::2] / 2 + rows[1] / 2
    check(backend, rows, queries, 7, Metric.EUCLIDEAN)
