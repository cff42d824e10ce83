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
        (DEEP, "npy"),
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
    with path.open("rb") as stream, Image.open(stream) as picture:
        assert_array_equal(as_image(picture), np.rot90(PIXELS, -1))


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
    pixels, notes = read_image(tmp_path / "ink.tif")
    assert pixels.tolist() == [[[255, 0, 0]]]
    assert "CMYK" in notes[0]


def test_what_would_be_lost_is_refused(tmp_path):
    (tmp_path / "deep.png").write_bytes(png(1, 1, 16, 2, bytes(7)))
    (tmp_path / "deep-alpha.png").write_bytes(png(1, 1, 16, 4, bytes(5)))
    (tmp_path / "deep.ppm").write_bytes(b"P6 1 1 65535 " + bytes(6))
    tifffile.imwrite(tmp_path / "deep.tif", DEEP[:, :, :3], photometric="rgb")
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
        assert read_mask(path).tolist() == [[False, True]]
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
    assert_array_equal(read_mask(path), regions > 0)


@pytest.mark.parametrize(
    ("suffix", "options"), [("jpg", {}), ("webp", {}), ("tif", {"compression": "jpeg"})]
)
def test_the_ripples_of_a_lossy_mask_do_not_count(tmp_path, suffix, options):
    mask, path = np.eye(32, dtype=bool), tmp_path / f"mask.{suffix}"
    Image.fromarray(mask).convert("L").save(path, **options)
    assert_array_equal(read_mask(path), mask)
