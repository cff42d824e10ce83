"""`gpuml decompress`"""

import argparse
from pathlib import Path
from typing import Any

import gpuml
from gpuml.cli import options
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import say
from gpuml.files.atomic import replacing


def register(commands: Any) -> None:
    parser = commands.add_parser("decompress", help="restore an image that compress saved")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("-o", "--output", type=Path, metavar="IMAGE", required=True)
    options.add_force(parser)
    options.add_device(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from gpuml.data.images.files import check_format_holds, format_of, write_image
    from gpuml.models.image.compressed_image import CompressedImage

    format_of(arguments.output)
    with guarding_files(arguments), options.chosen_device(arguments):
        saved = gpuml.load(arguments.file)
        if not isinstance(saved, CompressedImage):
            raise ValueError(f"{arguments.file} holds a {type(saved).__name__}, not an image.")
        check_format_holds(arguments.output, saved.shape, saved.dtype)
        with replacing(arguments.output) as stream:
            write_image(saved.reconstruct(), arguments.output, stream)
    say(f"Saved {saved.shape[1]} x {saved.shape[0]} pixels to {arguments.output}")
