import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut
from skimage.metrics import peak_signal_noise_ratio

PHOTO = astronaut()[:240:2, 100:400:2]
MASK = np.random.default_rng(0).random(PHOTO.shape[:2]) < 0.2


@pytest.fixture(autouse=True)
def _pictures(gpuml):
    Image.fromarray(PHOTO).save("photo.png")
    Image.fromarray(PHOTO * ~MASK[:, :, None]).save("holes.png")
    Image.fromarray(MASK).save("mask.png")
    Image.fromarray(MASK[1:]).save("small.png")
    Image.fromarray(MASK & False).save("black.png")
    Image.fromarray(PHOTO).convert("RGBA").save("alpha.png")


def psnr_of(name):
    with Image.open(name) as picture:
        return peak_signal_noise_ratio(PHOTO, np.asarray(picture))


@pytest.mark.parametrize(("option", "least"), [("--rank 20", 23), ("--psnr 35", 35), ("", 30)])
def test_compress_reports_what_decompress_restores(gpuml, option, least):
    done = gpuml(f"compress photo.png -o photo.gpuml {option}")
    assert gpuml("decompress photo.gpuml -o restored.png").code == 0
    assert psnr_of("restored.png") >= least
    assert done.out.startswith("rank:  20\n" if "rank" in option else "rank:")
    assert f"PSNR:  {psnr_of('restored.png'):.2f} dB" in done.out
    assert f"bytes: {Path('photo.gpuml').stat().st_size} " in done.out
    described = gpuml("info photo.gpuml").out
    assert "150 x 120, colour, uint8" in described
    assert f"{psnr_of('restored.png'):.2f} dB" in described


@pytest.mark.parametrize("option", ["--rank 32", "--psnr 30", "--psnr 900"])
def test_the_plot_has_two_pictures_and_a_curve(gpuml, option):
    assert gpuml(f"compress alpha.png {option} --plot curve.png").code == 0
    with Image.open("curve.png") as picture:
        curve = np.asarray(picture.convert("RGB"))[:, 2 * picture.width // 3 :]
    assert (curve == (31, 119, 180)).all(axis=2).any(axis=1).mean() > 0.4  # Matplotlib's blue


def test_inpaint(gpuml):
    assert f"{MASK.sum():,} pixels" in gpuml("inpaint holes.png --mask mask.png").out
    assert psnr_of("holes-inpainted.png") > psnr_of("holes.png") + 15
    Image.fromarray(PHOTO).save("holes-inpainted.png")
    assert "--force" in gpuml("inpaint holes.png --mask mask.png").err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compress absent.png -o x", "No such file"),
        ("compress shop.csv -o x", "not an image"),
        ("compress photo.png -o photo.png", "named twice"),
        ("compress photo.png -o photo.png --force", "named twice"),
        ("compress photo.png -o mask.png", "--force"),
        ("compress photo.png --plot mask.png", "--force"),
        ("train shop.csv -o alpha.gpuml", "--force"),
        ("compress photo.png -o x --rank 500 --plot x.png", "from 1 to 120"),
        ("compress photo.png -o x --rank 5 --psnr 30", "not allowed"),
        ("decompress photo.png -o x.png", "not a gpuml model"),
        ("decompress alpha.gpuml -o x.jpg", "cannot hold"),
        ("decompress alpha.gpuml -o shop.csv", "must end in"),
        ("predict alpha.gpuml shop.csv", "no predictions"),
        ("inpaint holes.png --mask small.png", "shape"),
        ("inpaint holes.png --mask black.png", "all black"),
        ("inpaint holes.png --mask mask.png -o mask.png", "named twice"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(gpuml, command, cause):
    gpuml("compress alpha.png --rank 2 -o alpha.gpuml")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = gpuml(command)
    assert done.code != 0
    assert cause in done.err
    assert done.err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_image_commands_do_not_wait_for_scikit_learn_to_load(gpuml):
    code = """if True:
        import sys
        from gpuml.cli import main
        assert not main("compress photo.png -o x --device cpu".split())
        assert not main("decompress x -o x.png --device cpu".split())
        import gpuml.models.image.inpainting
        assert not {"sklearn", "pandas"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo_compresses_and_repairs_a_photograph(gpuml):
    said = gpuml("demo --plot demo.png").out
    assert "PSNR:  32.0" in said
    assert float(said.split("inpainted ")[1].split()[0]) > 30
    with Image.open("demo.png") as picture:
        assert picture.width > 3 * picture.height


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "bmp", "npy"])
def test_a_picture_is_replaced_only_if_gpuml_wrote_it(gpuml, suffix):
    assert [gpuml("compress photo.png --rank 2 -o photo.gpuml").code for _ in "12"] == [0, 0]
    command, path = f"decompress photo.gpuml -o out.{suffix}", Path(f"out.{suffix}")
    assert [gpuml(command).code for _ in "12"] == [0, 0]
    np.save(path, PHOTO) if suffix == "npy" else Image.fromarray(PHOTO).save(path)
    photograph = path.read_bytes()
    assert ("--force" in gpuml(command).err, path.read_bytes()) == (True, photograph)
    assert (gpuml(command, "--force").code, path.read_bytes() != photograph) == (0, True)


def save_tagged(pixels, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(name, exif=exif)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("tagged", ["image.png", "image.tif", "mask.png"])
@pytest.mark.parametrize("width", [12, 16])
def test_a_mask_is_not_lined_up_by_a_guess(gpuml, orientation, tagged, width):
    mask, image = np.zeros((12, width), bool), tagged.replace("mask", "image")
    mask[2, 3:5] = True
    for name, pixels in ((image, np.uint8(90) * ~mask), ("mask.png", mask)):
        save_tagged(pixels, name, orientation if name == tagged else 1)
    command = f"inpaint {image} --mask mask.png -o out.npy --force"
    done = gpuml(command)
    if width == 12 or orientation < 5:
        assert done.code != 0
        assert "--mask-fits" in done.err
        assert gpuml(f"{command} --mask-fits shown").code == 0
        assert not np.load("out.npy").all()
        gpuml(f"{command} --mask-fits stored")
    else:
        assert "as they are stored" in done.err
    assert (np.load("out.npy") == 90).all()


def test_a_result_is_larger_than_its_input_only_on_request(gpuml):
    Image.fromarray(PHOTO).save("photo.jpg", quality=90)
    assert "larger" not in gpuml("compress photo.jpg -o photo.gpuml").err
    assert Path("photo.gpuml").stat().st_size < Path("photo.jpg").stat().st_size
    assert "larger than photo.jpg" in gpuml("compress photo.jpg --psnr 55").err
