"""What the networks and logistic regression ask of a card at the benchmarks' shapes.

Lower a budget when its count falls.
"""

import numpy as np
import pytest

import gpuml
from gpuml.kernels.dense import mlp
from gpuml.kernels.dense.lbfgs_history import history_for
from gpuml.kernels.dense.lbfgs_step import Iterate
from gpuml.kernels.dense.rprop_step import StepRule, rprop_step
from gpuml.runtime.backend import resolve
from tests.support import machine_code
from tests.support.machine_code import FLOAT64

ADAM = mlp.Rule(True, False, 0.9, 0.999, 1e-8, 0.0)
MULTIPROCESSORS = {"sm_75": 40, "sm_90": 132}
MB = 10**6


def learner_of(counters, sizes, n_rows):
    """With its weights and their state. What it then asks for is counted."""
    backend = resolve("cuda")
    xp, loss = backend.xp, mlp.SOFTMAX if sizes[-1] > 1 else mlp.LOGISTIC
    network = mlp.Network.of(sizes, "f4", loss, mlp.Activation(mlp.LEAKY, 0.0))
    inputs = mlp.Inputs(xp.empty((n_rows, sizes[0]), "f4"), *xp.empty((2, sizes[0]), "f4"))
    targets = mlp.Targets(xp.empty(n_rows, "i4"), xp.empty((0, 1), "f4"), xp.empty(0, "f4"))
    weights = xp.empty((3, network.offsets[-1]), "f4")
    counters.reset()
    return mlp.learner_for(backend, network, inputs, targets), weights[0], weights[1:]


@pytest.mark.parametrize(
    ("sizes", "blocks"),
    [
        ([784, 256, 10], {"forward_tiles": 104, "pass_rows": 200, "update_tiles": 417}),
        ([64, 64, 64, 10], {"pass_rows": 200, "update_tiles": 25}),
    ],
)
def test_an_epoch_of_adam(emulated, sizes, blocks):
    counters, order = emulated.counters, np.arange(60_000, dtype=np.int32)
    with emulated.dry_run() as launches:
        learner, weights, state = learner_of(counters, sizes, len(order))
        learner.descend(weights, state, ADAM, 200, order, np.ones(300))
        standardise, *steps = launches
        assert counters.allocated_bytes - standardise.arguments["inputs"] <= 2.5 * MB
        counters.reset()
        learner.descend(weights, state, ADAM, 200, order, np.ones(300))
        assert counters.launches <= 95
        assert counters.synchronisations == 0
    assert [(step.name, step.blocks) for step in steps[: 2 * len(blocks)]] == 2 * [*blocks.items()]
    for step in steps[: len(blocks)]:
        code = machine_code.of(step.kernel)
        assert code.resident_blocks(step.threads) * MULTIPROCESSORS["sm_90"] >= step.blocks
        assert not any(loop.count(*FLOAT64) for loop in code.loops)
        assert step.name == "pass_rows" or code.inner_loop("FFMA").share("FFMA") >= 0.6


@pytest.mark.parametrize("card", MULTIPROCESSORS)
def test_an_epoch_of_rprop(emulated, card):
    counters, rule = emulated.counters, StepRule(1.2, 0.5, 0.0, 50.0, 0.0)
    with emulated.dry_run(card) as launches:
        learner, weights, state = learner_of(counters, [64, 64, 64, 10], 10**6)
        for _ in range(2):
            counters.reset()
            sums = learner.gradient(weights, 0, 10**6)
            rprop_step(resolve("cuda"), weights, state, weights, *sums, rule)
        assert (counters.launches, counters.synchronisations) == (3, 1)
    fused = launches[-3]
    code = machine_code.of(fused.kernel, card)
    n_resident = code.resident_blocks(fused.threads, fused.shared_bytes)
    assert fused.blocks == n_resident * MULTIPROCESSORS[card]
    assert n_resident * fused.threads >= 256
    assert code.spill_bytes == 0
    over_tiles = max(code.loops, key=len)
    assert over_tiles.count("STG", *FLOAT64) == 0
    products = [loop for loop in code.loops if loop.is_innermost and loop.count("FFMA") >= 128]
    assert len(products) >= 5
    assert all(loop.share("FFMA") >= 0.84 and not loop.count("LDG") for loop in products)


@pytest.mark.parametrize(("sizes", "n_rows"), [([64, 1], 2 * 10**6), ([784, 10], 60_000)])
def test_a_linear_model_reads_its_rows_once_and_copies_none(emulated, sizes, n_rows):
    with emulated.dry_run() as launches:
        learner, weights, _ = learner_of(emulated.counters, sizes, n_rows)
        learner.gradient(weights, 0, n_rows)
        assert emulated.counters.allocated_bytes <= 14 * MB
    assert [launch.name for launch in launches] == ["stream_rows", "sum_partials"]
    code = machine_code.of(launches[0].kernel)
    n_resident = code.resident_blocks(launches[0].threads) * MULTIPROCESSORS["sm_90"]
    assert 2 * MULTIPROCESSORS["sm_90"] <= launches[0].blocks <= n_resident
    assert code.spill_bytes == max(code.loops, key=len).count("STG", *FLOAT64) == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_logistic_fit_of_five_iterations(emulated):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 64)).astype("f4")
    X, y = map(emulated.cupy.asarray, (X, X[:, 0] > random.normal(0, 2, 300)))
    emulated.counters.reset()
    assert gpuml.LogisticRegression(max_iter=5, tol=0).fit(X, y).n_iter_ == 5
    assert emulated.counters.launches <= 98
    assert emulated.counters.synchronisations <= 14


def test_a_long_history_of_lbfgs_waits_for_nothing(emulated):
    xp, size = emulated.cupy, 10 * 785
    with emulated.dry_run():
        history, iterate = (
            history_for(resolve("cuda"), size),
            Iterate(xp.empty((5, size)), np.ones((1, 4))),
        )
        for _ in range(3):
            emulated.counters.reset()
            history.add(iterate)
            history.newton_step(iterate.vectors[0], None, lambda rows: rows)
        counts = emulated.counters
        assert (counts.launches, counts.synchronisations, counts.bytes_to_device) == (5, 0, 0)
