import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.data import chelsea, coffee
from skimage.restoration import inpaint_biharmonic

from gpuml import inpaint_image
from gpuml.models.image import filling

COLOUR = coffee()[40:168, 150:278]
DOWN, ACROSS = np.indices(COLOUR.shape[:2])
SCATTER = np.random.default_rng(0).random(DOWN.shape)
MASKS = {
    "20%": SCATTER < 0.2,
    "80%": SCATTER < 0.8,
    "scratches": ((DOWN + ACROSS) % 40 < 4) | ((DOWN - 2 * ACROSS) % 90 < 5) | (DOWN == 60),
    "holes": (DOWN % 50 > 29) & (ACROSS % 50 > 29),
    "checkerboard": (DOWN + ACROSS) % 2 == 0,
}


@pytest.mark.parametrize("kind", MASKS)
def test_it_beats_biharmonic_inpainting(kind):
    mask = MASKS[kind]
    damaged = COLOUR * ~mask[:, :, None]
    peer = 255 * inpaint_biharmonic(damaged, mask, channel_axis=-1)
    own = inpaint_image(damaged, mask, device="cpu").astype(float)
    assert 10 * np.log10(np.square(peer - COLOUR).sum() / np.square(own - COLOUR).sum()) > 1


def test_devices_agree(device):
    image, mask = COLOUR[:8, :10] / np.float32(255), SCATTER[:8, :10] < 0.1
    mask[:4, :4] = True
    assert_allclose(inpaint_image(image, mask), inpaint_image(image, mask, device="cpu"), atol=1e-3)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("u2", 257, 0), ("f4", 1e-25, 0), ("f8", 1e300, -1e308)]
)
@pytest.mark.parametrize("n_channels", [1, 2, 3, 4])
def test_units_and_what_lies_under_the_mask_do_not_matter(dtype, scale, offset, n_channels):
    levels = np.dstack([COLOUR, COLOUR[:, :, 0]])[:30, :40, :n_channels].astype(float)
    image, mask = (levels * scale + offset).astype(dtype), MASKS["scratches"][:30, :40]
    image[mask] = 7 if dtype == "u2" else np.nan
    filled = inpaint_image(image, mask)
    assert_array_equal(filled[~mask], image[~mask], strict=True)
    assert_allclose((filled.astype(float) - offset) / scale, inpaint_image(levels, mask), atol=0.05)


@pytest.mark.parametrize("shape", [(1, 2), (4, 5), (1, 70), (70, 3), (90, 80)])
def test_one_known_pixel_fills_the_image(shape):
    mask = np.arange(np.prod(shape)).reshape(shape) != 1
    assert (inpaint_image(np.uint8(9) * ~mask, mask) == 9).all()


def test_an_edge_runs_on_through_a_hole_and_a_low_rank_blurs_it():
    image = 100 + 80 * np.tanh((DOWN - 0.5 * ACROSS - 30) / 1.5)
    mask = np.hypot(DOWN - 62, ACROSS - 64) < 6
    error, at_rank_1 = (np.std((inpaint_image(image, mask, r) - image)[mask]) for r in (None, 1))
    assert error < min(0.25 * image[mask].std(), at_rank_1)


def test_a_bright_spot_at_the_edge_of_a_hole_fades_into_it():
    image = 10 + 200 * np.exp(-((DOWN - 50) ** 2 + (ACROSS - 64) ** 2) / 50)
    mask = (abs(DOWN - 67) < 14) & (abs(ACROSS - 64) < 14)
    own, peer = inpaint_image(image, mask, device="cpu"), inpaint_biharmonic(image, mask)
    assert np.square(own - image).sum() < np.square(peer - image).sum()


def test_a_small_mask_takes_few_patches(monkeypatch):
    image, counts = np.tile(chelsea(), (3, 3, 1)), []
    expectations, mask = filling.expectations, np.zeros(image.shape[:2], bool)

    def counting(backend, patches, *others):
        counts.append(len(patches))
        return expectations(backend, patches, *others)

    monkeypatch.setattr(filling, "expectations", counting)
    mask[[5, 800], [5, 1200]] = True
    assert np.abs(inpaint_image(image * ~mask[:, :, None], mask) - image.astype(int)).max() < 12
    assert 0 < sum(counts) < 1000


def test_threads_do_not_change_the_result(monkeypatch):
    image = chelsea()[:40, :, 0]
    mask = np.random.default_rng(0).random(image.shape) < 0.3
    filled = inpaint_image(image, mask, device="cpu")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(inpaint_image(image, mask, device="cpu"), filled)


@pytest.mark.parametrize(("mask", "message"), [(np.ones((128, 128)), "every"), ([[1]], "shape")])
def test_a_bad_mask_is_named(mask, message):
    with pytest.raises(ValueError, match=message):
        inpaint_image(COLOUR, mask)
