import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from skimage.data import astronaut, camera
from skimage.metrics import peak_signal_noise_ratio
from sklearn.datasets import load_sample_image

import gpuml
from gpuml import VariationalPCA, compress_image, inpaint_image
from gpuml.runtime.backend import resolve

FIXTURES = Path(__file__).parents[2] / "files" / "versions"
COLOUR = astronaut()[:200:4, 100:380:4]
OPACITY = np.random.default_rng(0).integers(0, 256, COLOUR.shape[:2], np.uint8)
IMAGES = {
    "grey": COLOUR[:, :, 0],
    "tall": COLOUR[:, :20, :1],
    "colour": COLOUR,
    "grey and alpha": np.dstack([COLOUR[:, :, 0], OPACITY]),
    "16-bit alpha": np.dstack([COLOUR, OPACITY]).astype(np.uint16) * 257,
    "float32": COLOUR / np.float32(255),
    "float64": COLOUR / 255,
}


def psnr_of(image, restored):
    return peak_signal_noise_ratio(image, restored, data_range=None if image.max() > 1 else 1)


@pytest.mark.parametrize(
    ("rank", "svd"), [(8, 21.70), (32, 26.73), (64, 30.10), (128, 34.79), (256, 44.22)]
)
def test_a_rank_gives_nearly_the_quality_of_the_svd(rank, svd):
    result = compress_image(camera(), rank=rank)
    assert result.rank == rank
    assert psnr_of(camera(), result.reconstruct()) > svd - 0.5
    assert result.nbytes < rank * 1024  # under a byte for each entry of the factors


def test_without_a_rank_the_model_chooses():
    random = np.random.default_rng(0)
    image = random.normal(camera()[::4, ::4], 20).clip(0, 255).astype(np.uint8)
    assert compress_image(image).rank == VariationalPCA().fit(image.T).effective_rank_


def test_the_default_is_smaller_than_a_lossless_file():
    image, png = load_sample_image("flower.jpg")[100:300, 200:400], io.BytesIO()
    Image.fromarray(image).save(png, "PNG", optimize=True)
    result = compress_image(image)
    assert result.nbytes < 0.7 * png.tell()
    assert result.psnr > 30
    smaller = compress_image(image, max_bytes=15_000)
    assert smaller.nbytes <= 15_000 < compress_image(image, smaller.rank + 1).nbytes


def test_an_image_that_does_not_compress_warns():
    with pytest.warns(UserWarning, match="keeps only"):
        compress_image(camera()[::2, ::2], max_bytes=2000)


@pytest.mark.parametrize("kind", IMAGES)
def test_shape_type_and_alpha_are_kept_through_a_file(device, tmp_path, kind):
    image = IMAGES[kind]
    gpuml.save(compress_image(image, psnr=30), tmp_path / "image")
    result = gpuml.load(tmp_path / "image")
    restored = result.reconstruct()
    assert (restored.shape, restored.dtype) == (image.shape, image.dtype)
    assert psnr_of(image, restored) == pytest.approx(result.psnr, abs=1e-4)
    assert compress_image(image, result.rank - 1).psnr < 30 <= result.psnr
    if "alpha" in kind:
        assert_array_equal(restored[:, :, -1], image[:, :, -1])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2, 3), (40, 30)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiny_and_flat_images_and_full_rank(device, shape, dtype):
    noise = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    assert_array_equal(compress_image(noise, psnr=200).reconstruct(), noise)
    assert compress_image(noise).reconstruct().shape == shape
    flat = np.full(shape, 77, dtype)
    assert_array_equal(compress_image(flat).reconstruct(), flat)


def test_an_image_on_the_device_is_compressed_there(emulated):
    image = resolve("cuda").asarray(COLOUR)
    emulated.counters.reset()
    result = compress_image(image, rank=4)
    assert emulated.counters.bytes_to_host < COLOUR.nbytes / 2
    assert emulated.counters.synchronisations <= 8
    assert_array_equal(result.reconstruct(), result.reconstruct("cpu"))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (COLOUR, {"rank": 51}, "from 1 to 50"),
        (COLOUR, {"rank": 5, "psnr": 30}, "not both"),
        (COLOUR / 255, {"psnr": 900}, "out of reach"),
        (COLOUR.T, {}, "1 to 4 channels"),
        (COLOUR.astype(np.int64), {}, "not int64"),
        (np.array([[0, 1], [np.nan, 2]]), {}, "row 1, column 0"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), {}, "Too many pixels"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        compress_image(image, **options)


@pytest.mark.parametrize(
    "damage",
    [
        {"shape": (50, 10**9, 3)},
        {"shape": (50, 71, 3)},
        {"shape": (50, 70, 4)},
        {"dtype": "object"},
        {"gains": np.ones(3, np.float32)},
        {"mean": np.zeros(49, np.float32)},
        {"codes": np.zeros(9, np.uint8)},
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    gpuml.save(replace(compress_image(COLOUR, 4), **damage), tmp_path / "image")
    with pytest.raises(ValueError, match="cannot be loaded"):
        gpuml.load(tmp_path / "image")


def test_a_file_of_version_1_loads(device):
    expected = (np.arange(6)[:, None, None] * np.arange(20).reshape(5, 4)).astype(np.uint8)
    assert_array_equal(gpuml.load(FIXTURES / "1-image.gpuml").reconstruct(), expected, strict=True)


@pytest.mark.parametrize("kind", ["grey", "16-bit alpha", "float32"])
def test_inpainting_beats_the_mean_and_keeps_known_pixels(device, kind):
    image = IMAGES[kind]
    mask = np.random.default_rng(0).random(image.shape[:2]) < 0.2
    mask[20] = mask[:, 0] = mask[:, 30] = True
    damaged = image.copy()
    damaged[mask] = np.nan if kind == "float32" else 0
    filled = inpaint_image(damaged, mask)
    assert filled.dtype == image.dtype
    assert_array_equal(filled[~mask], image[~mask])
    truth, found = (np.atleast_3d(pixels)[:, :, :3].astype(float) for pixels in (image, filled))
    for part in (mask, np.s_[20], np.s_[:, 30]):
        assert np.mean((found - truth)[part] ** 2) < 0.3 * truth.var()


def inpainting_error(image, mask):
    return np.sqrt(np.mean((inpaint_image(image * ~mask, mask) - image.astype(float))[mask] ** 2))


@pytest.mark.parametrize(
    ("scratch", "most"),
    [(np.s_[20:180], 17), (np.s_[60:140], 25), (np.s_[90:112], 32), (np.arange(200) % 10 > 0, 25)],
)
def test_a_long_scratch_is_filled_from_the_lines_beside_it(device, scratch, most):
    image = load_sample_image("flower.jpg")[100:260, 200:400, 1]
    mask = np.zeros(image.shape, bool)
    mask[80, scratch] = True
    assert inpainting_error(image, mask) < most  # The mean gives 50 or more.
    assert inpainting_error(image.T, mask.T) < most


@pytest.mark.parametrize("square", [1, 4])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_checkerboard_is_filled_from_neighbours(device, square, is_joined):
    image = load_sample_image("china.jpg")[100:200, :150, 1]
    mask = (np.indices(image.shape) // square).sum(axis=0) % 2 == 0
    mask[0, 0] = not is_joined
    assert inpainting_error(image, mask) < 0.6 * image.std()


def test_one_known_pixel_fills_the_image(device):
    mask = np.arange(20).reshape(4, 5) != 7
    assert (inpaint_image(np.uint8(9) * ~mask, mask) == 9).all()


def test_inpainting_restores_a_pattern_of_low_rank_exactly():
    image = np.add.outer(np.arange(40) % 7 * 20, np.arange(50) % 5 * 25).astype(np.uint8)
    image, mask = np.dstack([image, np.full_like(image, 255)]), np.zeros((40, 50), bool)
    mask[10:22, 10:25] = True
    assert_array_equal(inpaint_image(image * ~mask[:, :, None], mask), image)


@pytest.mark.parametrize(("mask", "message"), [(np.ones((50, 70)), "every"), ([[1]], "shape")])
def test_a_bad_mask_is_named(mask, message):
    with pytest.raises(ValueError, match=message):
        inpaint_image(COLOUR, mask)


def test_the_manuals_table_of_sizes_holds(tmp_path):
    page = (Path(__file__).parents[3] / "docs/pca.md").read_text()
    rows = re.findall(r"^\|([^|]*)\| (\d+) \| ([\d.]+) \| ([\d,]+) \| ([\d,]+) \|$", page, re.M)
    assert len(rows) == 7
    for name, *figures in rows:
        if name.strip():
            image = camera() if "camera" in name else astronaut()
            jpegs = [jpeg_of(image, quality) for quality in range(1, 101)]
        rank, psnr, n_bytes, jpeg_bytes = (float(text.replace(",", "")) for text in figures)
        small = gpuml.compress_image(image, int(rank), device="cpu")
        assert small.psnr == pytest.approx(psnr, abs=0.1)
        gpuml.save(small, tmp_path / "small")
        assert (tmp_path / "small").stat().st_size == pytest.approx(n_bytes, rel=0.03)
        smallest = min(size for size, reached in jpegs if reached >= small.psnr)
        assert smallest == pytest.approx(jpeg_bytes, rel=0.1)


def jpeg_of(image, quality):
    """Its size and its PSNR."""
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "jpeg", quality=quality, optimize=True)
    return stream.tell(), peak_signal_noise_ratio(image, np.asarray(Image.open(stream)))


@pytest.mark.parametrize(("share", "psnr"), [(0.2, 34.0), (0.5, 28.0), (0.8, 22.3)])
def test_inpainting_reaches_the_manuals_figures(share, psnr):
    missing = np.random.default_rng(0).random(camera().shape) < share
    repaired = gpuml.inpaint_image(camera() * ~missing, missing, device="cpu")
    assert peak_signal_noise_ratio(camera(), repaired) == pytest.approx(psnr, abs=0.3)
