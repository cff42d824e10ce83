"""`gpuml compress`"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gpuml
from gpuml.cli import image_plots, options, plots
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import note, say
from gpuml.files.atomic import replacing
from gpuml.files.image import OVERHEAD_BYTES

_SMALL_FILE = 1000  # No limit on so few bytes is worth the loss of quality.


def register(commands: Any) -> None:
    parser = commands.add_parser("compress", help="compress an image by PCA of its patches")
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE")
    add("-o", "--output", type=Path, metavar="FILE", help="where to save the result")
    quality = parser.add_mutually_exclusive_group()
    quality.add_argument(
        "--psnr",
        type=float,
        metavar="DB",
        help="the quality to reach; default: about 40, within the input's size",
    )
    quality.add_argument("--rank", type=int, metavar="M", help="use one PCA of the whole image")
    add("--plot", type=Path, metavar="PNG", help="draw the result and its rate-distortion curve")
    options.add_force(parser)
    options.add_device(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from gpuml.data.images.files import read_image

    if arguments.plot:
        plots.require_matplotlib()
    with guarding_files(arguments), options.chosen_device(arguments), ExitStack() as stack:
        image, notes, *_ = read_image(arguments.image)
        input_bytes = arguments.image.stat().st_size  # A pipe has none.
        is_capped = arguments.rank is None and arguments.psnr is None and input_bytes > _SMALL_FILE
        max_bytes = input_bytes - OVERHEAD_BYTES - 1 if is_capped else None
        result = gpuml.compress_image(
            image, arguments.rank, psnr=arguments.psnr, max_bytes=max_bytes
        )
        if arguments.plot:
            picture = image_plots.rate_distortion_picture(image, result)
            stack.enter_context(replacing(arguments.plot)).write(picture)
        if arguments.output:
            gpuml.save(result, arguments.output)
    note(*notes)
    is_on_disk = arguments.output and arguments.output.is_file()
    n_bytes = arguments.output.stat().st_size if is_on_disk else result.nbytes
    report(result, n_bytes, image.nbytes)
    if 0 < input_bytes < n_bytes:
        note(
            f"The result is larger than {arguments.image} ({input_bytes} bytes). A lower --rank or "
            "--psnr makes it smaller."
        )
    if not (arguments.output or arguments.plot):
        note("Nothing was saved. Give -o FILE to keep the result.")


def report(result: Any, n_bytes: int, raw_bytes: int) -> None:
    say(f"rank:  {result.rank}")
    say(f"PSNR:  {result.psnr:.2f} dB")
    say(f"bytes: {n_bytes} ({n_bytes / raw_bytes:.1%} of the raw pixels)")
