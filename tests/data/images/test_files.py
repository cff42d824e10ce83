import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gpuml.data.images.arrays import as_image
from gpuml.data.images.files import check_format_holds, read_image, read_mask, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
DEEP = PIXELS.astype(np.uint16) * 200


def png(width, height, depth, colour_type, rows=b""):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    ("image", "suffixes"),
    [
        (PIXELS[:, :, 0], "png tif bmp npy"),
        (PIXELS[:, :, :2], "png tif"),
        (PIXELS[:, :, :3], "png tiff bmp"),
        (PIXELS, "PNG tif"),
        (DEEP[:, :, 0], "png tif"),
        (DEEP, "npy tif"),
        (PIXELS[:, :, 0] / np.float32(7), "tif"),
    ],
)
def test_what_is_written_is_read_back(tmp_path, image, suffixes):
    for suffix in suffixes.split():
        path = tmp_path / f"image.{suffix}"
        check_format_holds(path, image.shape, image.dtype.name)
        with path.open("wb") as stream:
            write_image(image, path, stream)
        assert_array_equal(read_image(path)[0], image, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_picture_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert_array_equal(read_image(path)[0], np.rot90(PIXELS, -1))
    for is_loaded in (False, True):
        with path.open("rb") as stream, Image.open(stream) as picture:
            assert not is_loaded or picture.load()
            assert_array_equal(as_image(picture), np.rot90(PIXELS, -1))


def test_a_turned_grey_tiff_that_pillow_would_map(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[:, :, 0], extratags=[(274, "H", 1, 6)])
    with Image.open(tmp_path / "a.tif") as picture:
        assert_array_equal(as_image(picture), np.rot90(PIXELS[:, :, 0], -1))


GREY, OPACITY = DEEP[:, :, 0], np.uint8([[[50, 20, 0, 51]]])
TIFFS = {
    "white is zero": (GREY, {"photometric": "miniswhite"}, 65_535 - GREY),
    "one bit": (GREY > 9999, {"photometric": "miniswhite"}, np.uint8(255) * (GREY <= 9999)),
    "deep colour": (DEEP[:, :, :3], {"photometric": "rgb", "compression": "lzw"}, DEEP[:, :, :3]),
    "planes": (np.moveaxis(DEEP, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, DEEP),
    "infrared": (PIXELS, {"photometric": "rgb", "extrasamples": ["unspecified"]}, PIXELS),
    "premultiplied": (
        OPACITY,
        {"photometric": "rgb", "extrasamples": ["assocalpha"]},
        np.uint8([[[250, 100, 0, 51]]]),
    ),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_means_what_its_tags_say(tmp_path, kind):
    stored, options, expected = TIFFS[kind]
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    file = read_image(tmp_path / "a.tif")
    assert_array_equal(file.pixels, expected, strict=True)
    assert bool(file.notes) == (kind == "infrared")


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "LAB", "RGB"])
def test_a_tiff_of_pillows_has_pillows_colours(tmp_path, mode):
    picture = Image.fromarray(PIXELS[:, :, :3]).convert(mode)
    picture.save(tmp_path / "a.tif", compression="group4" if mode == "1" else "tiff_lzw")
    expected = picture.convert("L" if mode == "1" else "RGB")
    assert_array_equal(read_image(tmp_path / "a.tif").pixels, expected)


def test_a_palette_gives_its_colours_and_its_transparency(tmp_path):
    picture = Image.fromarray(np.uint8([[0, 1]]))
    picture.putpalette([9, 8, 7, 1, 2, 3])
    picture.save(tmp_path / "palette.png", transparency=1)
    assert read_image(tmp_path / "palette.png")[0].tolist() == [[[9, 8, 7, 255], [1, 2, 3, 0]]]


def test_bilevel_big_endian_and_cmyk_files(tmp_path):
    Image.fromarray(np.array([[True, False]])).save(tmp_path / "bits.pbm")
    assert read_image(tmp_path / "bits.pbm")[0].tolist() == [[255, 0]]
    (tmp_path / "plain.pbm").write_text("P1 2 1 0 1")
    assert read_image(tmp_path / "plain.pbm")[0].tolist() == [[255, 0]]
    tifffile.imwrite(tmp_path / "big.tif", DEEP[:, :, 0], byteorder=">")
    assert_array_equal(read_image(tmp_path / "big.tif")[0], DEEP[:, :, 0], strict=True)
    Image.new("CMYK", (1, 1), (0, 255, 255, 0)).save(tmp_path / "ink.tif")
    pixels, notes, *_ = read_image(tmp_path / "ink.tif")
    assert pixels.tolist() == [[[255, 0, 0]]]
    assert "CMYK" in notes[0]


def test_what_would_be_lost_is_refused(tmp_path):
    (tmp_path / "deep.png").write_bytes(png(1, 1, 16, 2, bytes(7)))
    (tmp_path / "deep-alpha.png").write_bytes(png(1, 1, 16, 4, bytes(5)))
    (tmp_path / "deep.ppm").write_bytes(b"P6 1 1 65535 " + bytes(6))
    tifffile.imwrite(tmp_path / "film.tif", DEEP[:2], photometric="minisblack")
    tifffile.imwrite(tmp_path / "short.tif", PIXELS, compression="lzw")
    (tmp_path / "short.tif").write_bytes((tmp_path / "short.tif").read_bytes()[:-150])
    first, second = (Image.fromarray(PIXELS[:, :, channel]) for channel in (0, 1))
    first.save(tmp_path / "film.gif", save_all=True, append_images=[second])
    (tmp_path / "huge.png").write_bytes(png(12_000, 12_000, 8, 0))
    (tmp_path / "huger.png").write_bytes(png(90_000, 90_000, 8, 0))
    (tmp_path / "short.png").write_bytes(png(9, 9, 8, 0, bytes(range(90)))[:60])
    causes = {"deep": "16-bit", "film": "2 frames", "huge": "Too many pixels", "shor": "cannot be"}
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=causes[path.name[:4]]):
            read_image(path)


def test_a_mask_is_its_light_pixels(tmp_path):
    for name, values in (("white", [0, 255]), ("ones", [0, 1])):
        Image.fromarray(np.uint8([values])).convert("RGBA").save(path := tmp_path / f"{name}.png")
        assert read_mask(path).pixels.tolist() == [[False, True]]
    Image.fromarray(PIXELS).save(path)
    with pytest.raises(ValueError, match="transparency"):
        read_mask(path)


@pytest.mark.parametrize("suffix", ["npy", "png", "tif", "bmp", "gif", "webp"])
def test_a_lossless_mask_keeps_every_numbered_region(tmp_path, suffix):
    regions, path = np.uint8([[0, 1, 2, 3]]), tmp_path / f"mask.{suffix}"
    if suffix == "npy":
        np.save(path, regions)
    else:
        Image.fromarray(regions).save(path, lossless=True)
    assert_array_equal(read_mask(path).pixels, regions > 0)


@pytest.mark.parametrize(
    ("suffix", "options"), [("jpg", {}), ("webp", {}), ("tif", {"compression": "jpeg"})]
)
def test_the_ripples_of_a_lossy_mask_do_not_count(tmp_path, suffix, options):
    mask, path = np.eye(32, dtype=bool), tmp_path / f"mask.{suffix}"
    Image.fromarray(mask).convert("L").save(path, **options)
    assert_array_equal(read_mask(path).pixels, mask)
