import io
import pickle
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from skimage.data import astronaut, camera, chelsea, coffee, gravel
from skimage.metrics import peak_signal_noise_ratio

import gpuml
from gpuml import compress_image
from gpuml.models.image.patch_codec import layout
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


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind, **options)
    return stream


@pytest.mark.parametrize("quality", [30, 90])
@pytest.mark.parametrize("photograph", [chelsea, coffee, gravel])
def test_a_file_is_smaller_than_webp_of_equal_quality(tmp_path, photograph, quality):
    image = photograph()[50:250, 100:400]
    webp = saved(image, "WEBP", quality=quality, method=6)
    n_bytes, mode = webp.tell(), Image.fromarray(image).mode
    psnr = psnr_of(image, np.asarray(Image.open(webp).convert(mode)))
    gpuml.save(result := compress_image(image, psnr=psnr, device="cpu"), tmp_path / "image")
    assert psnr <= psnr_of(image, result.reconstruct("cpu")) < psnr + 0.1
    assert (tmp_path / "image").stat().st_size == result.nbytes + 31 < n_bytes


def drawing():
    pen = ImageDraw.Draw(picture := Image.new("RGB", (200, 150), "white"))
    pen.rectangle((20, 20, 120, 90), "gold", "black")
    pen.line((0, 140, 199, 30), "blue")
    pen.text((30, 110), "A caption", "black")
    return np.asarray(picture)


@pytest.mark.parametrize(
    ("image", "method"),
    [
        (COLOUR, "patches"),
        (np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), "patches"),
        (drawing(), "lossless"),
        (np.uint8(np.random.default_rng(0).random((300, 300)) < 0.001), "lossless"),
        (np.uint8(255) * (camera() > 100), "lossless"),
        (np.full((90, 70, 3), 9, np.uint8), "lossless"),
    ],
)
def test_the_default_is_smaller_than_a_png(image, method):
    result = compress_image(image, device="cpu")
    assert result.nbytes + 31 < saved(image, "PNG", optimize=True).tell()
    assert (result.method, result.psnr >= 40) == (method, True)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("u2", 4, 9000), ("f4", 1e-20, 0), ("f8", 1e200, -1e209)]
)
def test_the_default_goes_by_the_range_that_is_used(dtype, scale, offset):
    image = (COLOUR.astype(float) * scale + offset).astype(dtype)
    restored = compress_image(image, device="cpu").reconstruct("cpu")
    assert 2 < np.std((restored.astype(float) - image) / scale) < 2.56


@pytest.mark.parametrize(
    ("dtype", "outlier", "place"),
    [("u2", 65535, np.s_[3, 3]), ("f4", 1e30, np.s_[3, 3]), ("f4", -9999, np.s_[:20])],
)
def test_outliers_do_not_flatten_the_rest_by_default(dtype, outlier, place):
    image = IMAGES["grey"].astype(dtype)
    image[place] = outlier
    restored = compress_image(image, device="cpu").reconstruct("cpu")
    assert np.std((restored.astype(float) - image)[20:]) < 7


def test_quality_gives_way_to_max_bytes():
    assert 1400 < compress_image(COLOUR, max_bytes=1500, device="cpu").nbytes <= 1500
    for limit in (0, 200):
        with pytest.warns(UserWarning, match="keeps only"):
            assert compress_image(COLOUR, max_bytes=limit, device="cpu").nbytes <= max(limit, 60)


@pytest.mark.parametrize("options", [{"psnr": 30}, {"rank": 12}], ids=str)
@pytest.mark.parametrize("kind", IMAGES)
def test_shape_type_and_alpha_are_kept_through_a_file(tmp_path, kind, options):
    image = IMAGES[kind]
    gpuml.save(compress_image(image, **options), tmp_path / "image")
    result = pickle.loads(pickle.dumps(gpuml.load(tmp_path / "image")))
    restored = result.reconstruct()
    assert (restored.shape, restored.dtype) == (image.shape, image.dtype)
    assert psnr_of(image, restored) == pytest.approx(result.psnr, abs=1e-3)
    assert 30 <= result.psnr < 30.2 if "psnr" in options else result.rank == 12
    if "alpha" in kind:
        assert_array_equal(restored[:, :, -1], image[:, :, -1])


@pytest.mark.parametrize("kind", ["16-bit alpha", "float32"])
def test_devices_agree_within_a_level(device, kind):
    image = IMAGES[kind][:30, :40]
    result, level = compress_image(image, psnr=35), 1e-6 if kind == "float32" else 1
    restored = result.reconstruct()
    assert result.nbytes == pytest.approx(compress_image(image, psnr=35, device="cpu").nbytes, 0.03)
    assert psnr_of(image, restored) >= 35
    assert np.abs(restored.astype(float) - result.reconstruct("cpu")).max() <= level


@pytest.mark.parametrize("n_colours", [1, 2, 3, 5, 17, 256, 257])
@pytest.mark.parametrize(
    ("dtype", "channels"), [("u1", (3,)), ("u2", (4,)), ("f4", ()), ("f8", (3,))]
)
def test_few_colours_are_kept_exactly(n_colours, dtype, channels):
    random = np.random.default_rng(0)
    palette = random.uniform(0, 256, (n_colours, *channels)).astype(dtype)
    image = palette[random.integers(n_colours, size=(50, 61))]
    assert_array_equal(compress_image(image, psnr=900).reconstruct(), image, strict=True)


@pytest.mark.parametrize("psnr", [0, 55, 75, 110, 900])
@pytest.mark.parametrize("kind", ["grey", "16-bit alpha", "float64"])
def test_any_psnr_is_reached(kind, psnr):
    image = IMAGES[kind]
    restored = compress_image(image, psnr=psnr).reconstruct()
    assert (restored == image).all() or psnr_of(image, restored) >= psnr


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (90, 1), (2, 2, 3), (33, 31)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiny_and_flat_images(shape, dtype):
    noise = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    assert_array_equal(compress_image(noise, psnr=200).reconstruct(), noise)
    restored = compress_image(noise, psnr=25).reconstruct()
    assert (restored == noise).all() or psnr_of(noise, restored) >= 25
    for flat, rank in [(np.full(shape, 77, dtype), rank) for rank in (None, 1)]:
        assert_array_equal(compress_image(flat, rank).reconstruct(), flat)


def test_tiles_threads_and_the_memory_budget_leave_no_trace(monkeypatch):
    image = np.tile(chelsea()[100:140], (1, 3, 1))
    monkeypatch.setattr(layout, "_TILE_SIDE", 128)
    result = compress_image(image, psnr=34, device="cpu")
    errors = np.square(result.reconstruct("cpu") - image.astype(float))
    assert len(layout.tiles(image.shape)) == 4
    assert errors.mean() <= 255**2 / 10**3.4
    assert errors.mean(axis=(0, 2)).max() < 4 * errors.mean()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with gpuml.use_memory_budget(2**19):
        assert_array_equal(compress_image(image, psnr=34, device="cpu").codes, result.codes)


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
        {"method": "wavelets"},
        {"gains": np.ones(3, np.float32)},
        {"mean": np.zeros(49, np.float32)},
        {"codes": np.zeros(9, np.uint8)},
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    gpuml.save(replace(compress_image(COLOUR, 4), **damage), tmp_path / "image")
    with pytest.raises(ValueError, match="cannot be loaded"):
        gpuml.load(tmp_path / "image")


@pytest.mark.parametrize("psnr", [25, 900])
def test_any_damage_to_an_image_file_is_refused_or_at_least_harmless(tmp_path, psnr):
    image, path = IMAGES["grey and alpha"][:20, :40] & 0xFE, tmp_path / "image"
    gpuml.save(compress_image(image, psnr=psnr), path)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for at in [*range(60), *range(60, len(whole), 29)]:
        changed = bytearray(whole)
        changed[at] ^= random.integers(1, 256)
        for content in (changed, whole[:at]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|cut short"):
                gpuml.load(path)
        path.write_bytes(changed[:-4] + zlib.crc32(changed[:-4]).to_bytes(4, "little"))
        with suppress(ValueError):  # The checksum now hides the damage.
            assert gpuml.load(path).reconstruct().shape == image.shape


def test_a_stored_file_of_patches_gives_the_pixels_it_gave(device):
    restored = gpuml.load(FIXTURES / "2-image-patches.gpuml").reconstruct()
    with Image.open(FIXTURES / "2-image-patches.png") as expected:
        assert np.abs(restored.astype(int) - np.asarray(expected)).max() <= 1


def test_a_file_of_version_1_loads(device):
    expected = (np.arange(6)[:, None, None] * np.arange(20).reshape(5, 4)).astype(np.uint8)
    assert_array_equal(gpuml.load(FIXTURES / "1-image.gpuml").reconstruct(), expected, strict=True)
