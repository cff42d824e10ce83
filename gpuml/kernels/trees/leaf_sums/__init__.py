"""Weighted sums by leaf, in fixed point. The bodies agree exactly."""

from gpuml.runtime.backend import Array, Backend, HostArray, to_host

RESPONSE_RANGE = 16


def leaf_means(
    backend: Backend, weights: Array, responses: Array, leaves: Array, n_nodes: int
) -> tuple[HostArray, HostArray]:
    """By node, on the host: its share of the weight, and the weighted mean of the float64
    responses, which are at most 16 in magnitude. They come from integer sums."""
    sums = to_host(backend.body(__name__).leaf_sums(backend, weights, responses, leaves, n_nodes))
    totals, products = sums.view("i8").T
    return totals / totals.sum(), RESPONSE_RANGE * (products / totals.clip(1))
