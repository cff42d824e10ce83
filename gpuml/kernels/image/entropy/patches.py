"""The context model: the order in which a plane's patches are coded, and what predicts each part.

A patch has its level, the place of its last coefficient that is not zero, its component, the
magnitudes, the signs and the mean. Magnitudes are predicted from earlier ones of like frequency,
in this patch and in those above and to the left. Signs and the mean are predicted from how well
the patch would then continue its neighbours across their common edges, as in Lepton (Horn et al.,
2017). Whatever a stream holds, every loop is bounded and every index is in range.
"""

from typing import Any, NamedTuple

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    bit_length,
    pointers,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels.image.entropy import features as f
from gpuml.kernels.image.entropy.arithmetic import code_bit, code_plain, code_symbol, is_exhausted
from gpuml.kernels.image.entropy.features import UNARY_LIMIT, log_bin, row
from gpuml.kernels.image.quadtree import (
    CELL_SIDE,
    CELL_SIZE,
    LABELS_PER_LEVEL,
    N_LEVELS,
    SUPERBLOCK_CELLS,
    SUPERBLOCK_SIDE,
)
from gpuml.kernels.image.trellis import LARGEST_VALUE

N_PARENTS = 6
N_EDGE_AXES = 32
"""So many leading axes of a component count towards a patch's edges."""
EDGE_UNIT = 2**10

# A record tells later patches about an earlier one. Its first entries are mean magnitudes in
# bands of frequency, in sixteenths of a step. The last four are its pixels along the edge.
_N_BANDS = 9
_LABEL, _DENSITY, _SURPRISE, _PIXELS = range(_N_BANDS, _N_BANDS + 4)
RECORD_SIZE = _PIXELS + CELL_SIDE
_LONGEST_ESCAPE = 27


class Plane(NamedTuple):
    """All arrays of one call. The first four are those of `arithmetic.Coder`."""

    registers: Any
    stream: Any
    weights: Any
    logistic: Any
    parents: Any
    edges: Any
    starts: Any
    labels: Any
    values: Any
    above: Any
    """A record for each column of cells."""
    left: Any
    """A record for each row of cells in a superblock."""
    magnitudes: Any
    borders: Any
    """The patch's four edges as far as they are known, and then the neighbours' two."""
    around: Any
    """The mean of the neighbours' records."""


@kernel
def code_plane(arrays: Plane, n_across: int) -> None:
    plane, cell = pointers(arrays), 0
    side = SUPERBLOCK_SIDE // CELL_SIDE
    while cell < len(arrays.labels) and not is_exhausted(plane.registers):
        superblock, within = cell // SUPERBLOCK_CELLS, cell % SUPERBLOCK_CELLS
        x, y = superblock % n_across * side + _even_bits(within), _even_bits(within >> 1)
        above, left = advance(plane.above, x * RECORD_SIZE), advance(plane.left, y * RECORD_SIZE)
        sides = superblock >= n_across or y > 0, x > 0
        cell += _code_patch(plane, cell, above, left, sides)


@inlined
def _even_bits(morton: int) -> int:
    return morton & 1 | morton >> 1 & 2 | morton >> 2 & 4


@helper
def _code_patch(plane: Any, cell: int, above: Pointer, left: Pointer, sides: Any) -> int:
    """Returns the number of its cells. `sides` says whether there is a patch above and left."""
    upper, beside = above if sides[0] else left, left if sides[1] else above
    label, values = wide(plane.labels[cell]), advance(plane.values, cell * CELL_SIZE)
    level = _code_level(plane, cell, upper, beside, label // LABELS_PER_LEVEL)
    span, around = 1 << level, plane.around
    for entry in range(_PIXELS):
        total = 0
        for at in range(entry, span * RECORD_SIZE, RECORD_SIZE):
            total += upper[at] + beside[at]
        around[entry] = total >> level + 1
    last = (CELL_SIZE << 2 * level) - 1
    while last and not values[last]:
        last -= 1
    last, component = _code_last(plane, level, last), label % LABELS_PER_LEVEL
    label = level * LABELS_PER_LEVEL
    if last:
        features = (
            row(f.COMPONENT_BY_LAST, level, bit_length(last), 0),
            row(f.COMPONENT_BY_ABOVE, level, upper[_LABEL], 0),
            row(f.COMPONENT_BY_LEFT, level, beside[_LABEL], 0),
        )
        label += code_symbol(plane, features, 4 if 0 < level < N_LEVELS - 1 else 3, component)
        _code_magnitudes(plane, label, last, values)
    side, borders = CELL_SIDE * span, plane.borders
    for i in range(4 * side):
        borders[i] = 0
    for i in range(side):
        at = i // CELL_SIDE * RECORD_SIZE + _PIXELS + i % CELL_SIDE
        borders[4 * side + i], borders[5 * side + i] = above[at], left[at]
    shared = 0 if sides[0] else side, 2 * side if sides[1] else side
    _code_signs(plane, label, last, values, shared)
    around[_SURPRISE] = _code_mean(plane, level, values, shared)
    _record(plane, label, last, above, left)
    for at in range(cell, cell + span * span):
        plane.labels[at] = label
    return span * span


@helper
def _code_level(plane: Any, cell: int, above: Pointer, left: Pointer, wanted: int) -> int:
    level: int = trailing_zeros(cell | SUPERBLOCK_CELLS) // 2
    while level:
        features = (
            row(
                f.SPLIT_BY_LEVELS,
                level,
                above[_LABEL] // LABELS_PER_LEVEL,
                left[_LABEL] // LABELS_PER_LEVEL,
            ),
            row(f.SPLIT_BY_ACTIVITY, level, log_bin(above[5] + left[5]), 0),
            row(f.SPLIT_BY_DENSITY, level, bit_length(above[_DENSITY]), bit_length(left[_DENSITY])),
        )
        if not code_symbol(plane, features, wide(1), wide(wanted < level)):
            break
        level -= 1
    return level


@helper
def _code_last(plane: Any, level: int, last: int) -> int:
    around = plane.around
    features = (
        row(f.LAST_BY_LEVEL, level, 0, 0),
        row(f.LAST_BY_DENSITY, level, log_bin(around[_DENSITY]), 0),
        row(f.LAST_BY_ACTIVITY, level, log_bin(around[4] + around[5] + around[6]), 0),
    )
    found = code_symbol(plane, features, wide(5), log_bin(last))
    if found > 3:
        shift = found // 2 - 1
        found = (2 + found % 2 << shift) + code_plain(plane, shift, last)
    return min(found, (CELL_SIZE << 2 * level) - 1)


@inlined
def _band(k: int, level: int) -> int:
    band: int = bit_length(k << 4 >> 2 * level)
    return band


@helper
def _code_magnitudes(plane: Any, label: int, last: int, values: Pointer) -> None:
    level, magnitudes, around = label // LABELS_PER_LEVEL, plane.magnitudes, plane.around
    parents, state = advance(plane.parents, plane.starts[2 * label]), 0
    run = around[_band(wide(1), level)] + 16
    magnitudes[0] = run >> 4  # It stands in for parents that do not exist.
    for k in range(1, last + 1):
        own = advance(parents, k * N_PARENTS)
        first, second = magnitudes[own[0]], magnitudes[own[1]]
        near = 4 * (first + second)
        for parent in range(2, N_PARENTS):
            near += 2 * magnitudes[own[parent]]
        beside, quantiser = around[_band(k, level)], state >> 1
        shift = max(bit_length(4 * near + 3 * run + beside >> 9) - 1, 0)
        near_bin = log_bin(near >> shift)
        features = (
            row(f.INDEX_BY_PARENTS, quantiser, min(shift, 2), near_bin),
            row(f.INDEX_BY_RUN, 0, log_bin(run >> shift), near_bin // 2),
            row(f.INDEX_BY_NEIGHBOURS, level, wide(k < 6), log_bin(beside >> shift)),
            row(f.INDEX_BY_PLACE, level, bit_length(k), bit_length(last - k)),
            row(
                f.INDEX_BY_NEAREST,
                wide(label % LABELS_PER_LEVEL > 0),
                min(bit_length(first >> shift), 5),
                min(bit_length(second >> shift), 5),
            ),
        )
        index = abs(wide(values[k])) + 1 >> 1
        index = _code_index(plane, features, shift, wide(k == last and not shift), index)
        magnitudes[k] = magnitude = min(max(2 * index - quantiser, 0), LARGEST_VALUE)
        run = (7 * run >> 3) + 2 * magnitude
        state = quantiser + 2 * ((state ^ index) & 1)


@inlined
def _code_index(plane: Any, features: Any, shift: int, least: int, index: int) -> int:
    """A Rice code whose unary part is modelled, with an escape to an Exp-Golomb code."""
    high, found = index >> shift, least
    while found < UNARY_LIMIT and code_bit(plane, features, found, wide(high > found)):
        found += 1
    if found == UNARY_LIMIT:
        rest, n_bits = high - UNARY_LIMIT + 1, wide(0)
        while n_bits < _LONGEST_ESCAPE and code_plain(plane, wide(1), wide(rest >> n_bits > 1)):
            n_bits += 1
        found += (1 << n_bits) + code_plain(plane, n_bits, rest) - 1
    return (found << shift) + code_plain(plane, shift, index) if shift else found


@helper
def _code_signs(plane: Any, label: int, last: int, values: Pointer, shared: Any) -> None:
    """`shared` is the range of the upper and left edges that has neighbours."""
    level, borders = label // LABELS_PER_LEVEL, plane.borders
    side, count = CELL_SIDE << level, shared[1] - shared[0]
    theirs, largest = advance(borders, 4 * side), 0
    for k in range(1, min(last + 1, N_EDGE_AXES)):
        largest |= plane.magnitudes[k] * EDGE_UNIT
    for i in range(shared[0], shared[1]):
        largest |= abs(theirs[i] - theirs[shared[0]])
    shift = max(bit_length(largest) - 16, 0)  # so that no sum of squares overflows
    for k in range(1, last + 1):
        magnitude, is_negative = plane.magnitudes[k], wide(values[k] < 0)
        if not magnitude:
            continue
        if k >= N_EDGE_AXES:
            values[k] = magnitude * (1 - 2 * code_plain(plane, wide(1), is_negative))
            continue
        edge = advance(plane.edges, plane.starts[2 * label + 1] + 4 * side * k)
        gaps = owns = squares = products = 0
        for i in range(shared[0], shared[1]):
            gap = theirs[i] - theirs[shared[0]] - borders[i] >> shift
            own = magnitude * edge[i] >> shift
            gaps, owns = gaps + gap, owns + own
            squares, products = squares + gap * gap + own * own, products + gap * own
        # From 0 to 16: how much of the gap, less its mean, the better sign would close.
        fit = products * count - gaps * owns
        spread = squares * count - gaps * gaps - owns * owns
        trust = min(abs(fit) * 8 // (spread // 4 + 1), 16)
        features = (
            row(f.SIGN_BY_LEVEL, level, trust, 0),
            row(f.SIGN_BY_PLACE, bit_length(k), trust, 0),
        )
        guess = wide(fit < 0)
        is_negative = guess ^ code_bit(plane, features, wide(0), is_negative ^ guess)
        values[k] = value = magnitude * (1 - 2 * is_negative)
        for i in range(4 * side):
            borders[i] += value * edge[i]


@helper
def _code_mean(plane: Any, level: int, values: Pointer, shared: Any) -> int:
    """Returns how far the prediction was off, in sixteenths."""
    side, borders = CELL_SIDE << level, plane.borders
    theirs, count = advance(borders, 4 * side), max(shared[1] - shared[0], 1)
    unit, gap, mismatch = 2 * EDGE_UNIT // side, 0, 0  # what one index adds to a pixel
    for i in range(shared[0], shared[1]):
        gap += theirs[i] - borders[i]
    gap //= count
    for i in range(shared[0], shared[1]):
        mismatch += abs(theirs[i] - borders[i] - gap)
    mismatch, surprise = 8 * mismatch // (count * unit), plane.around[_SURPRISE]
    eighths = min(max(8 * gap // unit + 4, -4 * LARGEST_VALUE), 4 * LARGEST_VALUE)
    predicted, shift = eighths >> 3, min(max(bit_length(mismatch + surprise >> 7) - 1, 0), 26)
    features = (
        row(f.MEAN_BY_MISMATCH, level, min(shift, 2), log_bin(mismatch >> shift)),
        row(f.MEAN_BY_NEIGHBOURS, level, 0, log_bin(surprise >> shift)),
    )
    residual = (wide(values[0]) >> 1) - predicted
    size = min(_code_index(plane, features, shift, wide(0), abs(residual)), LARGEST_VALUE)
    if size:
        sign = (row(f.SIGN_OF_MEAN, eighths & 7, min(size, 3) - 1, 0),)
        predicted += size * (1 - 2 * code_bit(plane, sign, wide(0), wide(residual < 0)))
    values[0] = 2 * predicted
    for i in range(2 * side, 4 * side):
        borders[i] += predicted * unit
    return 16 * size


@helper
def _record(plane: Any, label: int, last: int, above: Pointer, left: Pointer) -> None:
    level, record = label // LABELS_PER_LEVEL, plane.around
    side, lowest = CELL_SIDE << level, _band(wide(1), level)
    start = 1
    for band in range(lowest, _N_BANDS):
        stop, total = 1 << band + 2 * level >> 4, 0
        for k in range(start, min(stop, last + 1)):
            total += plane.magnitudes[k]
        record[band], start = 16 * total // (stop - start), stop
    for band in range(lowest):
        record[band] = record[lowest]
    record[_LABEL], record[_DENSITY] = label, last << 6 >> 2 * level
    for cell in range(1 << level):
        at = cell * RECORD_SIZE
        for entry in range(_PIXELS):
            above[at + entry] = left[at + entry] = record[entry]
        for i in range(CELL_SIDE):
            above[at + _PIXELS + i] = plane.borders[2 * side + cell * CELL_SIDE + i]
            left[at + _PIXELS + i] = plane.borders[3 * side + cell * CELL_SIDE + i]
