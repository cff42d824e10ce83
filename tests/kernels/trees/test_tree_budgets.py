"""What the benchmarks' trees ask of a GPU: a million rows, of 28 columns in boosting and 64 in
forests. Lower a budget when its count falls."""

from dataclasses import replace

import numpy as np
import pytest

from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.trees import adaboost, boost
from gpuml.kernels.trees.binning import N_BINS, Codes
from gpuml.kernels.trees.boost import cuda as boost_cuda
from gpuml.kernels.trees.grow import (
    ENTROPY,
    GINI,
    BinnedTable,
    Limits,
    Probes,
    Targets,
    cuda_large_nodes,
    cuda_subtrees,
    grow_trees,
)
from gpuml.kernels.trees.grow import cuda as grow_cuda
from gpuml.kernels.trees.grow.best_first import Features, NewtonLimits
from gpuml.kernels.trees.grow.cuda import Batch
from gpuml.kernels.trees.grow.cuda_nodes import Level
from gpuml.kernels.trees.predict import NodeTable, Votes, add_votes
from gpuml.kernels.trees.predict import cuda as predict_cuda
from gpuml.models.tree.binning import bin_table
from gpuml.runtime.backend import resolve
from tests.support import machine_code, trees

N_ROWS, N_MULTIPROCESSORS = 10**6, 132
each_architecture = pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])

# One tree of the forest's benchmark from depth 1 on: its nodes of up to 256 rows, of up to 8,192
# and of more, and its subtrees of up to 32.
LEVELS = np.loadtxt(
    """
    0 0 0 0  4 12 28  53 106 214 430 738 1161 1701 2247 2618 2901 2959 2912 2722
    0 0 2 7 11 24 55 117 200 315 418 539  607  612  573  506  440  378  328  276
    2 4 6 9 17 24 28  21  16  11   7   2    1    0    0    0    0    0    0    0
    0 0 0 0  0  4  9  31  60 102 223 421  753 1185 1718 2364 2703 3051 3048 2982
    """.splitlines(),
    int,
)
NODES_IN_A_SUBTREE = 3.63


def empty_table(n_columns):
    backend = resolve("cuda")
    empty = backend.xp.empty
    shapes = (N_ROWS, n_columns), (n_columns, N_ROWS), (n_columns, N_BINS), n_columns
    codes = Codes(*(empty(shape, np.uint8) for shape in shapes))
    values, edges = empty(shapes[0], np.float32), empty(shapes[2], np.int64)
    return BinnedTable(backend, values, codes, edges, codes.has_missing, N_BINS, False)


def cost_of_ten_rounds(emulated, add_rounds):
    """Launches, waits and bytes moved, once the graph is captured."""
    add_rounds(0, 2)
    counts = emulated.counters
    counts.reset()
    add_rounds(2, 10)
    assert counts.allocated_bytes == 0
    return counts.launches, counts.synchronisations, counts.bytes_to_host + counts.bytes_to_device


@pytest.mark.parametrize(("depth", "n_kernels"), [(1, 16), (6, 46)])
def test_a_round_of_adaboost_is_one_graph(emulated, depth, n_kernels):
    with emulated.dry_run() as launches:
        source, xp = empty_table(28), emulated.cupy
        rounds = adaboost.start_rounds(
            source,
            xp.empty(N_ROWS, np.uint16),
            xp.empty(N_ROWS),
            Limits(28, depth, 2, 1, 0.0, 0.0, 0.0, 2, 0, True),
            adaboost.Settings(adaboost.GENTLE, 0.95, 0.3),
            np.arange(100, dtype=np.uint64),
        )
        assert emulated.counters.allocated_bytes < 270e6  # 168 MB are the table's
        assert cost_of_ten_rounds(emulated, lambda _, n: rounds.add_rounds(n)) == (20, 1, 0)
    assert len(launches) <= 1 + 2 * n_kernels  # directly, and then in the capture
    searches = [launch.blocks for launch in launches if launch.name == "split_nodes"]
    assert sum(searches) <= 2 * 6 * 2**depth
    for launch in launches:
        if launch.name in ("sum_nodes", "route_nodes"):
            assert launch.blocks >= 3 * N_MULTIPROCESSORS


@pytest.mark.parametrize(("max_leaves", "max_depth", "n_steps"), [(31, 99, 14), (64, 6, 6)])
def test_a_round_of_gradient_boosting_is_one_graph(emulated, max_leaves, max_depth, n_steps):
    with emulated.dry_run() as launches:
        table, xp, flags = empty_table(28), emulated.cupy, np.zeros(28, np.uint8)
        arrays = xp.empty(N_ROWS), xp.empty(0), xp.empty(0, np.uint8), xp.empty((1, N_ROWS))
        rounds = boost.start_rounds(
            table.backend,
            boost.Rows(table.codes, *arrays, 0, N_ROWS),
            Features(np.full(28, 255, np.int32), flags, flags.view("i1"), np.empty((28, 0), "u8")),
            NewtonLimits(max_leaves, max_depth, 20, 1e-3, 0.0, 1.0, 10.0, 0.0),
            boost.Objective(boost.BINOMIAL, 0.5, 0.1, 1.0, 0, False),
        )
        assert emulated.counters.allocated_bytes < 270e6
        assert cost_of_ten_rounds(emulated, rounds.add) == (11, 1, 0)
    assert len(launches) == 2 * (4 + 4 * n_steps)
    for launch in launches:
        if launch.name in ("sum_histograms", "search_columns", "route_rows"):
            assert launch.blocks >= 3 * N_MULTIPROCESSORS


@each_architecture
@pytest.mark.parametrize(
    ("kernel", "atomics_per_code", "instructions_per_code"),
    [
        (Kernel(boost_cuda.SOURCE, "sum_histograms"), 4, 26),
        (Kernel(cuda_large_nodes.SOURCE, "sum_nodes", **cuda_large_nodes.VARIANTS[0]), 1, 13),
    ],
    ids=["gradients", "classes"],
)
def test_a_histogram_tile_loads_eight_codes_at_once(
    kernel, atomics_per_code, instructions_per_code, architecture
):
    code = machine_code.of(kernel, architecture)
    loop = code.inner_loop("ATOMS")
    assert loop.count("ATOMS") == 8 * atomics_per_code
    assert len(loop) <= 8 * instructions_per_code
    assert loop.count("LDG") <= 3
    assert not loop.count(*machine_code.FLOAT64)
    assert code.resident_blocks(512) >= 2


def test_the_growth_of_a_forest(emulated, monkeypatch):
    def stand_in(name, arguments):
        if name == "open_children":
            *lists, n_subtrees = 100 * LEVELS[:, arguments["child_depth"] - 1]
            arguments["counts"].set(np.array([*lists, sum(lists), n_subtrees], np.uint32))
        elif name == "grow_subtrees":
            arguments["n_nodes"].fill(int(NODES_IN_A_SUBTREE * arguments["n_roots"]))

    monkeypatch.setattr(grow_cuda, "as_forest", lambda *_: None)  # It needs real nodes.
    xp, counts = emulated.cupy, emulated.counters
    with emulated.dry_run(stand_in=stand_in) as launches:
        targets, limits = (
            Targets(xp.empty(N_ROWS, "u2"), 2, GINI),
            Limits(8, 20, 2, 1, 0.0, 0.0, 0.0, 2),
        )
        batch = Batch(empty_table(64), targets, limits, 100, 2**21)
        batch.grow(np.arange(100, dtype=np.uint64), lambda _: xp.empty((100, N_ROWS), "u4"))
        assert counts.launches <= 286
        assert counts.synchronisations <= 35
        assert counts.peak_used_bytes <= 3.2e9
    subtrees = [launch for launch in launches if launch.name == "grow_subtrees"]
    assert sum(launch.arguments["n_roots"] for launch in subtrees) == 100 * LEVELS[3].sum()
    assert all(launch.blocks >= 5 * N_MULTIPROCESSORS for launch in subtrees)


def test_small_nodes_leave_the_levels_for_one_launch(emulated, monkeypatch):
    X, signal, _ = trees.few_valued(500)
    backend, seen, launch = resolve("cuda"), {"split_nodes": 0, "grow_subtrees": 0}, Kernel.launch

    def counted(kernel, *others, **given):
        if kernel.name in seen:
            seen[kernel.name] += given["frontier"]["n_listed"] if "frontier" in given else 1
        launch(kernel, *others, **given)

    monkeypatch.setattr(Kernel, "launch", counted)
    forest = grow_trees(
        bin_table(backend, X, []),
        Targets(backend.asarray(signal > 0.9, np.uint16), 2, GINI),
        lambda keys: backend.xp.ones((len(keys), len(X)), np.uint32),
        np.arange(2, dtype=np.uint64),
        Limits(2, 99, 2, 1, 0.0, 0.0, 0.0, 2),
    )
    assert seen == {"split_nodes": np.count_nonzero(forest.n_rows > 32), "grow_subtrees": 1}
    assert seen["split_nodes"] < len(forest.n_rows) / 4


@pytest.mark.parametrize(("architecture", "n_warps"), [("sm_75", 12), ("sm_90", 20)])
def test_a_subtree_needs_no_histogram(architecture, n_warps):
    kernel = Kernel(cuda_subtrees.SOURCE, "grow_subtrees", **cuda_subtrees.VARIANTS[0])
    code = machine_code.of(kernel, architecture)
    assert not code.count("ATOMS", "BAR")
    assert 4 * code.resident_blocks(128) >= n_warps


@pytest.mark.parametrize(("card", "n_warps"), [("sm_75", 21), ("sm_90", 28)])
@pytest.mark.parametrize("n_pixels", [600_000, 200])
def test_a_lane_takes_a_pair_of_offsets(emulated, card, n_warps, n_pixels):
    """The root of a depth forest's tree, and a small node."""
    xp, limits = emulated.cupy, Limits(2000, 1, 2, 1, 0.0, 0.0, 0.0, 2, in_column_order=True)
    with emulated.dry_run(card) as launches:
        layouts = ((300, 480, 640), "u2"), ((n_pixels, 2), "i4"), ((2000, 4), "f4"), (2**17, "u1")
        probes = Probes(*(xp.empty(*layout) for layout in layouts))
        source = replace(empty_table(2000), n_bins=51, probes=probes)
        batch = Batch(source, Targets(xp.empty(n_pixels, "u2"), 19, ENTROPY), limits, 1, 4)
        level = Level.empty(source, batch.targets, limits, 1)
        frontier = batch.frontier(xp.empty(1, "i4"), xp.empty(1, "u8"), 0)
        for launch in batch.splitting(batch.root_shape, frontier, level, batch.stats_for(0, 0)):
            launch()
    search, split = launches[1:]
    assert (search.name, search.blocks, split.blocks) == ("search_probes", 63, 1)
    code = machine_code.of(search.kernel, card)
    assert (
        code.resident_blocks(search.threads, search.shared_bytes) * search.threads >= 32 * n_warps
    )
    responses = code.inner_loop("F2I")
    assert responses.count("ATOMS") == 2
    assert len(responses) <= 2 * 45
    assert not responses.count("MUFU", *machine_code.FLOAT64)


def test_a_forest_predicts_in_groups_that_do_not_wait(emulated):
    n_nodes, backend, xp = 100 * 45_000, resolve("cuda"), emulated.cupy
    with emulated.dry_run() as launches:
        nodes, roots, none = xp.empty((n_nodes, 2), "u4"), xp.empty(100, "i4"), xp.empty(0, "i8")
        table = NodeTable(nodes, 6, xp.empty(0, "u4"), roots, 16, False, 45_000, none, none)
        votes, X = Votes.dense(backend, xp.empty(2 * n_nodes)), xp.empty((N_ROWS, 64), "f4")
        add_votes(backend, table, votes, X, xp.empty((N_ROWS, 2)))
        assert (emulated.counters.launches, emulated.counters.synchronisations) == (7, 0)
    assert all(launch.arguments["batch"]["is_aligned"] for launch in launches)


@each_architecture
def test_a_step_down_a_plain_tree_only_compares(architecture):
    code = machine_code.of(
        Kernel(predict_cuda.SOURCE, "add_votes", **predict_cuda.VARIANTS[2]), architecture
    )
    step = code.inner_loop("LDS")
    assert step.count("LDS") == step.count("LDG") == 8
    assert len(step) <= 8 * 17
    assert code.inner_loop("STS").count("LDG.128") == 4
