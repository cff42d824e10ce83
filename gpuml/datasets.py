"""Synthetic data to try gpuml on."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gpuml._docstrings import documented
from gpuml.models._base import params
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_LIMB_PARTS = ("chest", "upper arm", "forearm", "hand", "thigh", "shin", "foot")
PART_NAMES = (
    *("head", "neck", "abdomen", "pelvis"),
    *(f"{side} {part}" for side in ("left", "right") for part in _LIMB_PARTS),
)
_FOCAL_LENGTH_IN_WIDTHS = 0.9
_DROPPED_SHARE = 0.005


class DepthFigures(NamedTuple):
    """Labelled depth images, as `make_depth_figures` returns them.

    Parameters
    ----------
    depth : ndarray of uint16, of shape (n_images, height, width)
        In millimetres, with 0 for no reading.
    labels : ndarray of uint8, of the same shape
        0 where there is no reading, and otherwise 1 plus an index into `part_names`.
    centres : ndarray of shape (n_images, n_parts, 3)
        Each part's centre in millimetres: x to the right, y down, z forward.
    intrinsics : tuple of float
        The pinhole camera's fx, fy, cx and cy, in pixels.
    part_names : tuple of str
        The names of the 18 body parts.

    Examples
    --------
    >>> from gpuml.datasets import make_depth_figures
    >>> make_depth_figures(1, height=24, width=32).part_names[:2]
    ('head', 'neck')
    """

    depth: HostArray
    labels: HostArray
    centres: HostArray
    intrinsics: tuple[float, float, float, float]
    part_names: tuple[str, ...]


@documented()
def make_depth_figures(
    n_images: int = 100,
    *,
    height: int = 240,
    width: int = 320,
    distance: tuple[float, float] = (2500.0, 3500.0),
    noise: float = 0.002,
    random_state: Any = None,
) -> DepthFigures:
    """Render a figure of 18 capsules in random poses and builds, as a depth camera would see it.

    The images are training data for `gpuml.DepthForest`.

    Parameters
    ----------
    n_images : int, default=100
        The number of images, each of one figure.
    height : int, default=240
        In pixels.
    width : int, default=320
        In pixels.
    distance : (float, float), default=(2500.0, 3500.0)
        The figure's nearest and farthest distance from the camera, in millimetres, from 1,500 to
        30,000. A seed gives the same figures at any distance and image size.
    noise : float, default=0.002
        The standard deviation of a reading as a share of its depth, up to 0.1. Unless it is 0,
        one reading in 200 is dropped too.
    $random_state

    Returns
    -------
    DepthFigures
        The images, each pixel's body part, the parts' centres and the camera.

    Examples
    --------
    >>> from gpuml.datasets import make_depth_figures
    >>> figures = make_depth_figures(2, height=60, width=80, random_state=0)
    >>> figures.depth.shape, figures.centres.shape
    ((2, 60, 80), (2, 18, 3))
    """
    for name, side in (("height", height), ("width", width)):
        params.whole_number(name, side, 1, limits.MAX_DEPTH_IMAGE_SIDE)
    if np.shape(distance) != (2,):
        raise ValueError(f"distance must be a pair (nearest, farthest), not {distance!r}.")
    nearest, farthest = (params.real_number("distance", value, 1500, 30_000) for value in distance)
    params.real_number("noise", noise, 0, 0.1)
    shape = params.whole_number("n_images", n_images, 0), height, width
    poses, sensor = np.random.default_rng(params.seed(random_state)).spawn(2)
    focal = _FOCAL_LENGTH_IN_WIDTHS * width
    camera = focal, focal, (width - 1) / 2, (height - 1) / 2
    depth, labels = np.zeros(shape, np.uint16), np.zeros(shape, np.uint8)
    centres = np.empty((n_images, len(PART_NAMES), 3))
    for image in range(n_images):
        ends, radii = _pose(poses)
        ends += (*poses.uniform(-1, 1, 2) * (400, 60), poses.uniform(nearest, farthest))
        centres[image] = ends.mean(axis=1)
        readings = _render(ends, radii, camera, labels[image])
        seen = np.nonzero(labels[image])
        is_kept = sensor.random(len(seen[0])) >= _DROPPED_SHARE * (noise > 0)
        depth[image][seen] = (
            np.rint(readings[seen] * sensor.normal(1, noise, len(is_kept))) * is_kept
        )
        labels[image][seen] *= is_kept
    return DepthFigures(depth, labels, centres, camera, PART_NAMES)


def _pose(random: np.random.Generator) -> tuple[HostArray, HostArray]:
    """Each capsule's two ends and its radius, about the pelvis. The figure faces the camera."""

    def turn(*ranges: tuple[int, ...]) -> Any:
        """About the forward, sideways and upright axes, in degrees."""
        return Rotation.from_euler("ZXY", [random.uniform(*span) for span in ranges], degrees=True)

    def bone(start: HostArray, rotation: Any, step: tuple[float, ...], radius: float) -> HostArray:
        end: HostArray = start + rotation.apply(step)
        capsules.append((start, end, radius))
        return end

    capsules: list[tuple[HostArray, HostArray, float]] = []
    hips = turn((-5, 5), (-5, 5), (-40, 40))
    trunk = hips * turn((-12, 12), (-8, 20), (-20, 20))
    neck_base = trunk.apply((0, -480, 0))
    head = trunk * turn((-15, 15), (-15, 15), (0, 0))
    bone(neck_base + head.apply((0, -150, -15)), head, (0, -50, 0), 92)
    bone(neck_base, head, (0, -80, 0), 52)
    bone(trunk.apply((0, -110, 0)), trunk, (0, -90, 0), 120)
    bone(hips.apply((-55, 0, 0)), hips, (110, 0, 0), 108)
    for side in (1, -1):  # Its left is the image's right.
        bone(trunk.apply((65 * side, -290, 0)), trunk, (20 * side, -110, 0), 98)
        arm = trunk * turn((-8 * side, -150 * side)[::-side], (-80, 25), (-50, 50))
        elbow = bone(trunk.apply((190 * side, -440, 0)), arm, (0, 280, 0), 47)
        arm = arm * turn((0, 0), (-125, 0), (0, 0))
        wrist = bone(elbow, arm, (0, 250, 0), 38)
        bone(wrist + arm.apply((0, 45, 0)), arm, (0, 85, 0), 42)
        leg = hips * turn((0, -28 * side)[::-side], (-45, 15), (-20, 20))
        knee = bone(hips.apply((90 * side, 70, 0)), leg, (0, 380, 0), 74)
        leg = leg * turn((0, 0), (0, 60), (0, 0))
        ankle = bone(knee, leg, (0, 380, 0), 52)
        bone(ankle + leg.apply((0, 50, 10)), leg, (0, 10, -140), 42)
    stature, girth = random.uniform(0.85, 1.1), random.uniform(0.88, 1.2)
    ends = np.array([(start, end) for start, end, _ in capsules]) * stature
    return ends, np.array([radius for *_, radius in capsules]) * stature * girth


def _render(
    ends: HostArray, radii: HostArray, camera: tuple[float, ...], labels: HostArray
) -> HostArray:
    """The depth of the nearest capsule at each pixel, whose label is filled in."""
    focal, middle = camera[0], np.array(camera[2:])
    nearest = np.full(labels.shape, np.inf)
    for part, (own, radius) in enumerate(zip(ends, radii, strict=True), start=1):
        corners = own[:, None] + radius * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
        outline = (focal * corners[..., :2] / corners[..., 2:] + middle).reshape(-1, 2)
        low, high = (
            np.clip(edge, 0, labels.shape[::-1]).astype(int)
            for edge in (outline.min(0), outline.max(0) + 2)
        )
        box = np.s_[low[1] : high[1], low[0] : high[0]]
        rows, columns = np.mgrid[box]
        rays = (
            np.stack([columns - middle[0], rows - middle[1], np.full(rows.shape, focal)], -1)
            / focal
        )
        depth = _capsule_depth(rays, own[0], own[1], radius)
        labels[box][depth < nearest[box]] = part
        nearest[box] = np.minimum(nearest[box], depth)
    return nearest


def _capsule_depth(rays: HostArray, start: HostArray, end: HostArray, radius: float) -> HostArray:
    """Where rays with a z of 1 first meet the cylinder or one of its two spheres."""

    def first_hit(rays: HostArray, centre: HostArray) -> Any:
        squares, toward = np.square(rays).sum(-1), rays @ centre
        with np.errstate(invalid="ignore", divide="ignore"):
            return (toward - np.sqrt(toward**2 - squares * (centre @ centre - radius**2))) / squares

    length = np.linalg.norm(end - start)
    axis = (end - start) / length
    side = first_hit(rays - (rays @ axis)[..., None] * axis, start - (start @ axis) * axis)
    along = side * (rays @ axis) - start @ axis
    side[(along < 0) | (along > length)] = np.nan
    hits = [side, first_hit(rays, start), first_hit(rays, end), np.full(side.shape, np.inf)]
    depth: HostArray = np.fmin.reduce(hits)
    return depth
