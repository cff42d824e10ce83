"""`gpuml demo`"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import gpuml
from gpuml.cli import compress, image_plots, options, plots
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import say
from gpuml.files.atomic import replacing
from gpuml.runtime.backend import HostArray


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="train a forest, compress and repair a photograph")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw it before and after")
    options.add_force(parser)
    options.add_device(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from sklearn.datasets import load_breast_cancer

    from gpuml.cli import report
    from gpuml.cli.models import build_model
    from gpuml.data.train_data import TrainData

    if arguments.plot:
        plots.require_matplotlib()
    with guarding_files(arguments), options.chosen_device(arguments):
        say("A random forest on the Wisconsin breast cancer table (Wolberg, Street, Mangasarian).")
        table = load_breast_cancer(as_frame=True)
        train, test = TrainData(table.data, table.target_names[table.target]).split(0.25)
        model = build_model("forest", "classification", [], seed=0)
        report.fit_and_measure(model, train, test).show()
        say()
        pictures = _photograph()
        if arguments.plot:
            with replacing(arguments.plot) as stream:
                stream.write(image_plots.comparison_picture(pictures))
    say()
    if not arguments.plot:
        say("To see the photograph before and after: gpuml demo --plot demo.png")
    say("Next, on a table of your own: gpuml train table.csv --test-fraction 0.2 -o model.gpuml")


def _photograph() -> dict[str, HostArray]:
    """Compress and repair it. Returns each stage under its title."""
    from sklearn.datasets import load_sample_image

    say("A photograph of a dahlia (vultilion, CC BY 2.0), compressed by PCA of its patches.")
    image = load_sample_image("flower.jpg")[70:390, 150:470]
    result = gpuml.compress_image(image, psnr=32)
    compress.report(result, result.nbytes, image.nbytes)
    missing = np.random.default_rng(0).random(image.shape[:2]) < 0.5
    damaged = image * ~missing[:, :, None]
    repaired = gpuml.inpaint_image(damaged, missing)
    before, after = (
        10 * np.log10(255**2 / np.mean((pixels - image.astype(float)) ** 2))
        for pixels in (damaged, repaired)
    )
    say(f"With half of its pixels lost it has {before:.1f} dB, and inpainted {after:.1f} dB.")
    return {
        f"Original: {image.nbytes:,} bytes": image,
        f"Compressed: {result.nbytes:,} bytes": result.reconstruct(),
        "Half of the pixels lost": damaged,
        f"Inpainted: {after:.1f} dB": repaired,
    }
