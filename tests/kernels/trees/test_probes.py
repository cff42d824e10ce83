"""The GPU's search among a depth forest's offsets gives the CPU's trees."""

import pytest

from gpuml import DepthForest
from gpuml.datasets import make_depth_figures
from gpuml.kernels.trees.grow import cuda
from tests.support import trees

FIGURES = make_depth_figures(4, height=45, width=62, random_state=0)


@pytest.mark.parametrize(
    ("n_thresholds", "are_large"), [(1, False), (8, False), (50, True), (255, False)]
)
def test_any_number_of_bins(gpu, n_thresholds, are_large, monkeypatch):
    if are_large:
        small, medium, large = cuda._BLOCK_SHAPES
        shapes = small._replace(max_rows=40), medium._replace(max_rows=100), large
        monkeypatch.setattr(cuda, "_BLOCK_SHAPES", shapes)
    on_cpu, on_gpu = (
        DepthForest(1, 2, 35, n_thresholds, 30, random_state=0, device=device)
        .fit(FIGURES.depth, FIGURES.labels)
        .forest_
        for device in ("cpu", gpu)
    )
    trees.assert_same_forest(on_gpu, on_cpu)
