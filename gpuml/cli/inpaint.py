"""`gpuml inpaint`"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpuml
from gpuml.cli import options
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import note, say
from gpuml.files.atomic import replacing

if TYPE_CHECKING:
    from gpuml.data.images.decoding import ImageFile
    from gpuml.runtime.backend import HostArray


def register(commands: Any) -> None:
    parser = commands.add_parser("inpaint", help="fill in the missing pixels of an image")
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE")
    add("--mask", type=Path, required=True, help="an image that is white where pixels are missing")
    add(
        "--mask-fits",
        choices=("shown", "stored"),
        help="whether the mask lines up with the image after their EXIF tags turn them, or before",
    )
    add("-o", "--output", type=Path, metavar="IMAGE", help="default: NAME-inpainted.png")
    add("--rank", type=int, metavar="M", help="the most axes of each PCA; default: all")
    options.add_force(parser)
    options.add_device(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from gpuml.data.images import arrays as images
    from gpuml.data.images import files as image_files

    output = arguments.output = arguments.output or _default_output(arguments.image)
    image_files.format_of(output)
    with guarding_files(arguments), options.chosen_device(arguments):
        file = image_files.read_image(arguments.image)
        image = images.as_image(file.pixels)
        mask = _lined_up(image_files.read_mask(arguments.mask), file, arguments)
        image_files.check_format_holds(output, image.shape, image.dtype.name)
        if not mask.any():
            raise ValueError(f"{arguments.mask} is all black. Paint the missing pixels white.")
        filled = gpuml.inpaint_image(image, mask, arguments.rank, verbose=sys.stderr.isatty())
        with replacing(output) as stream:
            image_files.write_image(filled, output, stream)
    note(*file.notes)
    say(f"Filled in {mask.sum():,} pixels ({mask.mean():.1%}), and saved the image to {output}")


def _lined_up(mask: "ImageFile", image: "ImageFile", arguments: argparse.Namespace) -> "HostArray":
    """Some programs obey an EXIF tag and some do not, so a mask may be drawn either way."""
    from gpuml.data.images.decoding import reoriented

    shown, shape = mask.pixels, image.pixels.shape[:2]
    image_turn, mask_turn = image.orientation, mask.orientation
    stored = reoriented(shown, mask_turn, image_turn)
    if arguments.mask_fits:
        return stored if arguments.mask_fits == "stored" else shown
    if (image_turn == 1) == (mask_turn == 1) or stored.shape != shape:
        return shown
    turned, other = (arguments.image, arguments.mask)[:: 1 if mask_turn == 1 else -1]
    cause = f"{turned} is turned by its EXIF tag and {other} is not"
    if shown.shape != shape:
        image.notes.append(f"{cause}. They fit only as they are stored, and are lined up that way.")
    elif (shown != stored).any():
        raise ValueError(
            f"{cause}, so the mask is ambiguous. Give --mask-fits shown if they line up as a "
            "viewer shows them, or --mask-fits stored if they do with the tag ignored."
        )
    return stored


def _default_output(image: Path) -> Path:
    suffix = image.suffix if image.suffix.lower() in (".npy", ".tif", ".tiff") else ".png"
    return image.parent / f"{image.stem}-inpainted{suffix}"
