"""What PCA asks of a card at the benchmarks' shapes. Lower a budget when its count falls."""

import numpy as np

from gpuml.kernels.linalg.covariance import scatter
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models.decomposition import eigen
from gpuml.runtime.backend import resolve
from tests.support import machine_code
from tests.support.machine_code import FLOAT64

MULTIPROCESSORS = 132


def test_the_scatter_takes_one_triangle_and_no_copy(emulated):
    backend = resolve("cuda")
    with emulated.dry_run() as launches:
        rows = backend.xp.empty((200_000, 784), "f4")
        emulated.counters.reset()
        scatter(backend, rows, rows[0])
        assert (emulated.counters.launches, emulated.counters.synchronisations) == (2, 0)
        assert emulated.counters.allocated_bytes <= rows.nbytes / 8
    product, n_slabs = launches[0], launches[1].arguments["n_slabs"]
    assert product.blocks == 7 * 8 // 2 * n_slabs >= 7 * MULTIPROCESSORS
    for card in ("sm_75", "sm_90"):
        code = machine_code.of(product.kernel, card)
        assert code.resident_blocks(product.threads) == 2
        assert code.inner_loop("FFMA").share("FFMA") >= 0.78
        assert code.inner_loop("FFMA").count(*FLOAT64) == 0


def test_the_leading_subspace_needs_no_full_decomposition(rig, monkeypatch):
    monkeypatch.setattr(eigen, "largest_eigenpairs", None)
    backend, spectrum = resolve("cuda"), 1 + (300 / np.arange(1, 785)) ** 2
    gram = backend.asarray(np.diag(spectrum))
    rig.counters.reset()
    values, _ = eigen.leading_eigenpairs(backend, gram, 64, np.float32, 0)
    np.testing.assert_allclose(values, spectrum[:64], rtol=1e-5)
    assert rig.counters.launches <= 47
    assert rig.counters.synchronisations <= 8


def test_reconstruction_is_one_wave_that_loads_while_it_sums(emulated):
    backend = resolve("cuda")
    with emulated.dry_run() as launches:
        factor = backend.xp.empty((32, 10_000), "f4")
        reconstruct(backend, factor, factor, factor[0], 0, np.uint8)
    (launch,) = launches
    code = machine_code.of(launch.kernel)
    assert 0.95 <= launch.blocks / (MULTIPROCESSORS * code.resident_blocks(launch.threads)) <= 1
    assert machine_code.of(launch.kernel, "sm_75").resident_blocks(launch.threads) == 2
    opcodes = [opcode.split(".")[0] for opcode in code.inner_loop("FFMA").opcodes]
    after_barrier = opcodes[len(opcodes) - opcodes[::-1].index("BAR") :]
    assert "LDG" in after_barrier[: after_barrier.index("FFMA")]
    assert "STS" not in after_barrier
    assert after_barrier.count("FFMA") / len(after_barrier) >= 0.84
