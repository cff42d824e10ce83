"""Fits the mixture of patch PCAs that `compress_image` uses, and its entropy coder's first weights.

    python tools/fit_patch_mixture.py /usr/share/libjxl-testdata/external/wesaturate/500px OUT.npz

The photographs are scikit-image's `astronaut` (NASA), `brick` (CC0Textures), `camera` (Lav
Varshney) and `coins` (Brooklyn Museum), and three by Wesaturate's photographers from Debian's
libjxl-testdata. All are CC0 or have no known copyright restrictions.

Saved images can be read only with the tables that wrote them. So a new fit is a new method in
`CompressedImage`, beside the old one.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from gpuml import VariationalPCA
from gpuml.kernels.image import entropy
from gpuml.kernels.image.entropy.features import N_WEIGHTS
from gpuml.kernels.image.entropy.patches import N_PARENTS
from gpuml.kernels.image.quadtree import CELL_SIDE, LABELS_PER_LEVEL, N_LEVELS
from gpuml.kernels.image.trellis import quantise
from gpuml.models.image.patch_codec import mixture, transform
from gpuml.runtime.backend import resolve

N_COMPONENTS, N_ROTATED = (8, 16, 16, 8), (15, 63, 127, 63)
N_PATCHES, N_ITERATIONS, N_REFINEMENTS = 60_000, 8, 8
CPU, RANDOM = resolve("cpu"), np.random.default_rng(0)


def photographs(folder):
    """Their planes of brightness and of colour, at full and at half size."""
    pictures = [Image.fromarray(p()) for p in (data.astronaut, data.brick, data.camera, data.coins)]
    pictures += [Image.open(path) for path in sorted(folder.glob("*_srgb8.png"))]
    lumas, chromas = [], []
    for picture in pictures + [picture.reduce(2) for picture in pictures]:
        pixels = np.asarray(picture.convert("RGB"), np.float32) - 128
        lumas.append(pixels.mean(axis=2))
        if picture.mode != "L":
            chromas += [pixels @ np.float32(axis) for axis in ([0.4, 0, -0.4], [0.2, -0.4, 0.2])]
    return lumas, chromas


def random_views(planes, count, steps):
    """Shifted, turned and negated planes, each with a step and its number of superblocks across."""
    sizes = np.array([plane.size for plane in planes]) ** -0.25
    for index in RANDOM.choice(len(planes), count, p=sizes / sizes.sum()):
        plane = np.rot90(planes[index], RANDOM.integers(4))[:: RANDOM.choice([-1, 1])]
        plane = plane[RANDOM.integers(32) :, RANDOM.integers(32) :] * int(RANDOM.choice([-1, 1]))
        plane = plane[: len(plane) // 32 * 32, : plane.shape[1] // 32 * 32]
        step = float(np.exp(RANDOM.uniform(*np.log(steps))))
        yield transform.to_superblocks(CPU, plane), step, plane.shape[1] // 32


def chosen_spectra(tables, planes):
    """For each level, the low frequencies of the patches to which the quadtree gives that size."""
    model, found = mixture.from_tables(tables)[0], [[] for _ in range(N_LEVELS)]
    for pixels, step, _ in random_views(planes, 240, (3, 25)):
        levels = transform.choose_labels(CPU, model, pixels, step) // LABELS_PER_LEVEL
        for level, cosines in enumerate(model.cosines):
            patches = pixels.reshape(-1, len(cosines))[levels[:: 4**level] == level]
            spectra = patches @ cosines[1 : N_ROTATED[level] + 1].T / (transform.KNEE * step)
            found[level].append(spectra[np.abs(spectra).max(axis=1, initial=0) > 3])
    return [RANDOM.permutation(np.concatenate(parts))[:N_PATCHES] for parts in found]


def orientations(spectra, level):
    """The first components: by the direction of the structure tensor."""
    side = CELL_SIDE << level
    patches = spectra @ mixture.cosine_basis(side)[1 : N_ROTATED[level] + 1].astype(np.float32)
    down, across = np.gradient(patches.reshape(-1, side, side), axis=(1, 2))
    angles = np.angle(((across + 1j * down) ** 2).sum(axis=(1, 2))) / (2 * np.pi)
    count = N_COMPONENTS[level] - 1
    return 1 + np.rint(angles * count).astype(int) % count


def likeliest(spectra, rotations):
    costs = [transform.cost_of(CPU, spectra @ axes.T.astype(np.float32)) for axes in rotations]
    return np.argmin(costs, axis=0)


def sparser(axes, spectra):
    """Sparse PCA: turn the axes towards scores whose small values are shrunk (Procrustes), and sort
    them by cost."""
    for _ in range(6):
        scores = spectra @ axes.T.astype(np.float32)
        left, _, right = np.linalg.svd((scores - scores / (1 + (scores / 2) ** 2)).T @ spectra)
        axes = left @ right
    return axes[np.argsort(-np.log1p((spectra @ axes.T) ** 2).sum(axis=0))]


def fitted_rotations(spectra, components, count):
    """Classification EM. Patches are scaled alike, so that strong edges do not decide alone."""
    size = spectra.shape[1]
    scaled = spectra / (np.square(spectra).mean(axis=1, keepdims=True) + 1) ** 0.5
    # Faint patches of one frequency each keep the axes that no patch needs in order.
    prior = np.diag(3 * np.linspace(1, 0.5, size)).astype(np.float32)
    for _ in range(N_ITERATIONS):
        rotations = [np.eye(size)]
        for component in range(1, count):
            own = np.vstack([scaled[components == component], prior])
            pca = VariationalPCA(size, noise_std=1e-3, device="cpu").fit(np.vstack([own, -own]))
            rotations.append(pca.components_ / np.linalg.norm(pca.components_, axis=1)[:, None])
        components = likeliest(spectra, rotations)
    for _ in range(N_REFINEMENTS):
        rotations[1:] = [
            sparser(rotations[component], np.vstack([spectra[components == component], prior]))
            for component in range(1, count)
        ]
        components = likeliest(spectra, rotations)
    rotations = np.array(rotations)
    return np.rint(127 * rotations / np.abs(rotations).max(axis=2, keepdims=True)).astype(np.int8)


def nearest_parents(rotations, level):
    places = mixture.frequencies(CELL_SIDE << level).astype(np.float64)
    parents = np.zeros((len(rotations), len(places), N_PARENTS), np.int16)
    for own, axes in zip(parents, mixture.orthonormal(rotations), strict=True):
        centres = places.copy()
        centres[1 : len(axes) + 1] = axes**2 @ places[1 : len(axes) + 1]
        for k in range(2, len(places)):
            distances = np.square(centres[1:k] - centres[k]).sum(axis=1)
            nearest = 1 + np.argsort(distances, kind="stable")[:N_PARENTS]
            own[k, : len(nearest)] = nearest
    return parents


def fitted_weights(tables, lumas, chromas):
    """The coder's own online learning, over many planes and at a falling rate."""
    model, contexts = mixture.from_tables(tables)
    for rate in (120, 60, 30, 15, 8, 4, 2):
        views = [*random_views(lumas, 24, (2, 40)), *random_views(chromas, 16, (2, 40))]
        views += random_views(lumas, 3, (0.02, 2))
        pieces = []
        for pixels, step, n_across in views:
            labels = transform.choose_labels(CPU, model, pixels, step)
            values = quantise(CPU, transform.to_scores(CPU, model, pixels, labels), labels, step)
            pieces.append((labels, values, n_across))
        for index in RANDOM.permutation(len(pieces)):
            weights = entropy.encode(contexts._replace(learning_rate=rate), *pieces[index])[1]
            contexts = contexts._replace(weights=weights)
    return np.rint(contexts.weights / 2**mixture.WEIGHT_SHIFT).astype(np.int16)


def main(folder, output):
    lumas, chromas = photographs(Path(folder))
    tables = {"weights": np.zeros(N_WEIGHTS, np.int16)}
    for level in range(N_LEVELS):
        tables[f"rotations{level}"] = np.eye(N_ROTATED[level])[None]
        tables[f"parents{level}"] = np.zeros((1, 0), np.int16)
    for is_first in (True, False):
        for level, spectra in enumerate(chosen_spectra(tables, lumas)):
            name = f"rotations{level}"
            earlier = mixture.orthonormal(tables[name])
            components = orientations(spectra, level) if is_first else likeliest(spectra, earlier)
            tables[name] = fitted_rotations(spectra, components, N_COMPONENTS[level])
    for level in range(N_LEVELS):
        tables[f"parents{level}"] = nearest_parents(tables[f"rotations{level}"], level)
    tables["weights"] = fitted_weights(tables, lumas, chromas)
    np.savez_compressed(output, **tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
