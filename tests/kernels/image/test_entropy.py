import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuml.kernels.image import entropy
from gpuml.kernels.image.trellis import LARGEST_VALUE, quantise
from gpuml.models.image.patch_codec import mixture
from gpuml.runtime.backend import resolve

MODEL = mixture.stored()[1]
QUADTREE = np.repeat(np.uint8([55, 33, 17, 2, 5, 31, 47]), [64, 16, 4, 1, 3, 8, 32])


@pytest.mark.parametrize("scale", [0, 0.4, 3, 1000, LARGEST_VALUE])
@pytest.mark.parametrize("n_across", [1, 3, 6])
def test_what_is_written_is_read(scale, n_across):
    random, labels = np.random.default_rng(0), np.tile(QUADTREE, 3)
    coefficients = scale * random.uniform(-0.99, 0.99, 16 * len(labels)) ** 9
    values = quantise(resolve("cpu"), coefficients.astype(np.float32), labels, 0.999)
    stream, _ = entropy.encode(MODEL, labels, values, n_across)
    found_labels, found = entropy.decode(MODEL, stream, 6, n_across)
    assert_array_equal(found, values)
    assert_array_equal(
        found_labels, labels if scale > 100 else found_labels % 16 + labels // 16 * 16
    )


def test_a_laplace_source_takes_little_more_than_its_entropy():
    labels = np.full(64 * 64, 32, np.uint8)
    coefficients = np.random.default_rng(0).laplace(0, 20, 16 * len(labels)).astype(np.float32)
    values = quantise(resolve("cpu"), coefficients, labels, 1.0)
    bits = np.log2(2 * np.e * 20 / 2)  # Each quantiser's values lie two steps apart.
    assert bits < 8 * len(entropy.encode(MODEL, labels, values, 8)[0]) / len(values) < 1.03 * bits


def test_bytes_that_no_encoder_wrote_are_refused():
    random = np.random.default_rng(0)
    streams = [b"", bytes(5000), b"\xff" * 5000, *(random.bytes(n) for n in range(7, 9000, 45))]
    for stream in streams:
        with pytest.raises(ValueError, match="damaged"):
            entropy.decode(MODEL, stream, 6, 3)


def test_no_machine_can_round_the_tables_another_way():
    with np.load(mixture.TABLES) as tables:
        rotations = [mixture.orthonormal(tables[f"rotations{level}"]) for level in range(4)]
    edges = [mixture.edge_values(mixture.cosine_basis(4 << i), r) for i, r in enumerate(rotations)]
    for table in (*edges, 2**16 / (1 + np.exp(np.arange(-511, 512) / 64))):
        assert np.abs(table % 1 - 0.5).min() > 1e-8
