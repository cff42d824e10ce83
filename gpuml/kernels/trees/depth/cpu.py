from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers, recast, wide
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels.trees.depth import DISTANCE, NODE_WORDS, THRESHOLD, PixelTrees
from gpuml.kernels.trees.depth_features import probe_depth, probe_place
from gpuml.kernels.trees.predict import Votes
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_PIXELS_PER_TASK = 2**14


def label_pixels(
    backend: Backend, trees: PixelTrees, images: HostArray, labels: HostArray, shares: HostArray
) -> None:
    images, (n_images, height, width) = read_only(images), images.shape

    def label(span: tuple[int, int]) -> None:
        walks, sums = np.empty((3, width), np.int32), np.zeros((width, trees.n_parts), np.float32)
        _label_lines(
            trees.nodes, trees.roots, trees.votes, images, span, walks, sums, labels, shares
        )

    lines = spans(n_images * height, backend.n_threads, 16, max(_PIXELS_PER_TASK // width, 1))
    run_tasks(label, lines, backend.n_threads)


@kernel
def _label_lines(
    node_array: HostArray,
    roots: HostArray,
    vote_arrays: Votes,
    images: HostArray,
    span: tuple[int, int],
    walks: HostArray,
    sum_array: HostArray,
    labels: HostArray,
    shares: HostArray,
) -> None:
    (_, height, width), n_parts = images.shape, sum_array.shape[1]
    votes, sums, columns = pointers(vote_arrays), pointer(sum_array), pointer(walks)
    leaves = advance(columns, width)
    for line in range(span[0], span[1]):
        image, row, count = (
            advance(pointer(images), line // height * height * width),
            line % height,
            0,
        )
        for column in range(width):
            columns[count] = column
            count += image[row * width + column] != 0
        for root in roots:
            _walk_line(pointer(node_array), root, image, (height, width), row, columns, count, sums)
            for i in range(count):
                for entry in range(votes.starts[leaves[i]], votes.starts[leaves[i] + 1]):
                    sums[i * n_parts + votes.columns[entry]] += np.float32(votes.values[entry])
        for column in range(width if len(shares) else 0):
            shares[(line * width + column) * (n_parts + 1)] = image[row * width + column] == 0
        for i in range(count):
            own, place, best = advance(sums, i * n_parts), line * width + columns[i], 0
            for part in range(n_parts):
                if len(shares):
                    shares[place * (n_parts + 1) + 1 + part] = own[part] / np.float32(len(roots))
                best = part if own[part] > own[best] else best
            if len(labels):
                labels[place] = 1 + best
        for i in range(count * n_parts):
            sums[i] = 0


@inlined
def _walk_line(
    nodes: Pointer,
    root: int,
    image: Pointer,
    shape: tuple[int, int],
    row: int,
    columns: Pointer,
    count: int,
    like_floats: Any,
) -> None:
    """The pixels step together, so that their loads overlap. Their leaves follow `columns`."""
    height, width = shape
    leaves, walking = advance(columns, width), advance(columns, 2 * width)
    for i in range(count):
        leaves[i], walking[i] = root, i
    y = np.float32(row) + np.float32(0.5)
    while count:
        n_walking, count = count, 0
        for turn in range(n_walking):
            i = walking[turn]
            node = advance(nodes, wide(leaves[i]) * NODE_WORDS)
            offsets, x = recast(node, like_floats), np.float32(columns[i]) + np.float32(0.5)
            reach = np.float32(1) / np.float32(image[row * width + columns[i]])
            first = probe_place(x, y, offsets[0], offsets[1], reach, width, height)
            second = probe_place(x, y, offsets[2], offsets[3], reach, width, height)
            response = probe_depth(image, first) - probe_depth(image, second)
            leaves[i] += node[DISTANCE] + (response > node[THRESHOLD])
            walking[count] = i
            count += node[DISTANCE] != 0
