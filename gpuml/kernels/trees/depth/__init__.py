"""Walking every pixel of depth images down trees."""

from typing import NamedTuple

from gpuml.kernels.trees.predict import Votes
from gpuml.runtime.backend import Array, Backend

NODE_WORDS = 8
THRESHOLD, DISTANCE = 4, 5


class PixelTrees(NamedTuple):
    nodes: Array
    """int32 (nodes, NODE_WORDS): the two offsets as four float32, the largest response that goes
    left, and the distance to the left child. A leaf has distance 0 and sends every pixel left."""
    roots: Array
    votes: Votes
    """Sparse."""
    n_parts: int


def label_pixels(
    backend: Backend, trees: PixelTrees, images: Array, *, probabilities: bool
) -> Array:
    """For C-contiguous uint16 (images, height, width) with 0 for no reading; at most 255 parts.

    Gives uint8 labels: 0 where there is no reading, and otherwise 1 plus the first of the parts
    with most votes. Or gives float32 (images, height, width, 1 + n_parts) mean votes, where the
    first column is 1 for no reading. Votes are summed in float32, and the bodies agree exactly.
    """
    xp, width = backend.xp, 1 + trees.n_parts
    labels = xp.zeros(images.shape if not probabilities else 0, "u1")
    shares = xp.zeros((*images.shape, width) if probabilities else 0, "f4")
    backend.body(__name__).label_pixels(backend, trees, images, labels.ravel(), shares.ravel())
    return shares if probabilities else labels
