"""`gpuml info`"""

import argparse
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import gpuml
from gpuml.cli.terminal import say
from gpuml.runtime.backend import describe, resolve
from gpuml.runtime.cards import gpu_problem

_LIBRARIES = re.compile(r"numpy|scipy|numba|scikit-learn|cupy.*|nvidia-cublas.*|torch")
_MOST_LISTED = 12
_CHANNELS = {1: "grey", 2: "grey and alpha", 3: "colour", 4: "colour and alpha"}


def register(commands: Any) -> None:
    parser = commands.add_parser("info", help="describe a model file, or the devices")
    parser.add_argument("model", type=Path, nargs="?", metavar="MODEL")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.model:
        _describe_model(arguments.model)
    else:
        _describe_devices()


def _describe_model(path: Path) -> None:
    from gpuml.files import is_opencv_file
    from gpuml.models.image.compressed_image import CompressedImage

    model = gpuml.load(path)
    inner = getattr(model, "estimator_", model)
    say(f"format:     {'OpenCV' if is_opencv_file(path) else 'gpuml'}")
    name = repr(inner) if hasattr(inner, "get_params") else type(inner).__name__
    say(f"model:      {' '.join(name.split())}")
    if columns := getattr(model, "columns_", None):
        say(f"columns:    {_listed(columns.names or [], columns.count)}")
        if columns.categories:
            names = [columns.names[at] if columns.names else at for at in columns.categories]
            say(f"categories: in {_listed(names, len(names))}")
    if hasattr(inner, "classes_"):
        say(f"classes:    {_listed(inner.classes_.tolist(), len(inner.classes_))}")
    if forest := getattr(inner, "forest_", None):
        say(f"trees:      {forest.n_trees:,}, with {len(forest.feature):,} nodes")
    if isinstance(model, CompressedImage):
        _describe_image(model)


def _describe_image(image: Any) -> None:
    height, width, *channels = image.shape
    say(f"image:      {width} x {height}, {_CHANNELS[sum(channels) or 1]}, {image.dtype}")
    say(f"method:     {image.method}, of rank {image.rank}")
    say(f"PSNR:       {image.psnr:.2f} dB")


def _listed(items: list[Any], count: int) -> str:
    shown = ", ".join(map(str, items[:_MOST_LISTED])) + ", ..." * (len(items) > _MOST_LISTED)
    return f"{count:,}" + f" ({shown})" * bool(items)


def versions() -> dict[str, str]:
    """What a bug report needs, found without importing any of it."""
    installed = {(item.name or "").lower(): item for item in metadata.distributions()}
    names = sorted(filter(_LIBRARIES.fullmatch, installed))
    return {
        "gpuml": gpuml.__version__,
        "python": f"{platform.python_version()} ({platform.platform()})",
        "libraries": ", ".join(f"{name} {installed[name].version}" for name in names),
    }


def _describe_devices() -> None:
    say("gpuml {gpuml} on Python {python} with {libraries}".format_map(versions()))
    say(f"usable:     {describe(resolve('cpu'))}")
    index = 0
    while (problem := gpu_problem(index)) is None:
        say(f"usable:     {describe(resolve(f'cuda:{index}'))}")
        index += 1
    if index == 0:
        say(f"not usable: cuda, because {problem}")
    say(f"default:    {resolve(strict=False).name}")
