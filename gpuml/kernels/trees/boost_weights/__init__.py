"""Boosting's row weights from round to round. The bodies agree exactly."""

from gpuml.runtime.backend import Array, Backend, HostArray, to_host

SMALLEST, LARGEST = 1e-150, 1e150
N_WEIGHT_BINS = 2048
MANTISSA_BITS = 6
RESPONSE_RANGE = 16


def reweight(
    backend: Backend,
    weights: Array,
    leaves: Array,
    labels: Array,
    factors: HostArray,
    *,
    rescale: bool = True,
) -> None:
    """Multiply each float64 weight in place by `factors[leaf, label]`, for int32 leaves and
    uint16 labels of 0 or 1. With `rescale`, they are first divided by the largest. A weight of 0
    stays 0, and others stay between SMALLEST and LARGEST."""
    body = backend.body(__name__)
    body.reweight(backend, weights, leaves, labels, backend.contiguous(factors), rescale)


def trimmed_units(backend: Backend, weights: Array, rate: float) -> Array:
    """uint32 weights for the grower, with 0 for the lightest rows that `rate` leaves out.

    The weights, in fixed point with the largest at 2**31, go into a logarithmic histogram with
    2**MANTISSA_BITS bins to each doubling. The lightest bins are dropped while the rest keep at
    least `rate` of the total. What is kept is scaled to a sum near 2**30, and at least 1 each.
    """
    return backend.body(__name__).trimmed_units(backend, weights, rate)


def leaf_means(
    backend: Backend, weights: Array, responses: Array, leaves: Array, n_nodes: int
) -> tuple[HostArray, HostArray]:
    """By node, on the host: its share of the weight, and the weighted mean of the float64
    responses, which are at most 16 in magnitude. They come from integer sums."""
    sums = to_host(backend.body(__name__).leaf_sums(backend, weights, responses, leaves, n_nodes))
    totals, products = sums.view("i8").T
    return totals / totals.sum(), RESPONSE_RANGE * (products / totals.clip(1))
